"""Pickles outlive the layout of the source: old ones load, and new ones name only public paths."""

import functools
import io
import pickle
import pickletools
import re
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import dispatch_id, sqrt
from tests.support import pickled_values
from tests.support.scripts import ROOT

pytestmark = pytest.mark.every_python

RELEASED = pickle.loads((ROOT / "tests/stored/release_values.pickle").read_bytes())
PACKAGES = ("luisa_lang", "bytecode_frontend", "lowering")
PUBLIC_MODULES = [lc, lc.algorithms, lc.autodiff, lc.fields, lc.fields.quant, lc.io, lc.patterns, lc.pickles]


@functools.cache
def values():
    return pickled_values.values() | {"copied structs": pickled_values.copied_structs()}


def described(value):
    """What must survive, in a form that `==` compares."""
    if type(value) is list:
        return [described(item) for item in value]
    if isinstance(value, type):
        return value.__name__, getattr(value, "dtype", None)
    if isinstance(value, lc.Buffer):
        return value.element.__name__, [described(item) for item in value], value.numpy().tobytes()
    if isinstance(value, lc.SharedDict):
        return value.to_dict(), value.capacity
    if isinstance(value, lc.CompileError):
        return value.cause, value.filename, value.lineno, value.site.caller.position.function
    if isinstance(value, Exception):
        return type(value), 'File "<example>", line 1' in str(value)
    return type(value).__name__, repr(value), getattr(value, "dtype", None)


@pytest.mark.parametrize("kind", RELEASED)
def test_the_releases_pickles_load(kind):
    for data in RELEASED[kind]:
        assert described(pickle.loads(data)) == described(values()[kind])


def test_the_releases_types_are_todays():
    for kind in "types", "generic types":
        for data in RELEASED[kind]:
            loaded, expected = pickle.loads(data), values()[kind]
            assert [a for a, b in zip(loaded, expected, strict=True) if a is not b] == []


def test_a_struct_class_that_the_release_copied_works_in_kernels(device):
    @lc.kernel
    def read(out, bodies):
        out[0] = bodies[1].history[1][0, 2] + bodies[1].turn[0, 1] + type(bodies[0])().mass

    bodies, out = pickle.loads(RELEASED["copied structs"][0])[3], device.create_buffer(lc.f64, 1)
    device.run(read(out, device.from_numpy(bodies.numpy(), bodies.element)).dispatch(1))
    assert out[0] == 3 + 2 + 1.5


def test_a_copied_struct_with_the_copied_types_of_f16_vectors():
    vertex = pickle.loads((ROOT / "tests/stored/first_release_halves.pickle").read_bytes())
    assert [*vertex.normal, *vertex.colours[1]] == [1, 2, 3, 4, 5, 6]
    assert (vertex.normal * 2).z == 6 and lc.sizeof(type(vertex)) == 18


@pytest.mark.parametrize("kind", ["buffers", "random", "copied structs"])
def test_they_load_in_a_process_that_has_imported_nothing(kind):
    script = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", script], input=RELEASED[kind][0], cwd=ROOT, check=True)


def names_in(data):
    """Each module and name of ours that a pickle imports."""
    found = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.append((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return {(module, name) for module, name in found if module.partition(".")[0] in PACKAGES}


def private_paths(value, pickler):
    """Protocol 2 spells out each import. Other strings may be modules that cloudpickle imports."""
    steps = [(step.name, arg) for step, arg, _ in pickletools.genops(pickler.dumps(value, 2))]
    paths = {tuple(arg.split()) for step, arg in steps if step == "GLOBAL"}
    paths |= {path for protocol in (4, 5) for path in names_in(pickler.dumps(value, protocol))}
    public = {(module.__name__, name) for module in PUBLIC_MODULES for name in module.__all__}
    ours = {(module, name.partition(".")[0]) for module, name in paths if module.split(".")[0] in PACKAGES}
    return ours - public


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_new_pickles_of_values(pickler):
    records = lc.view(np.ones(1, [("table", "f4", (2, 3))]))
    unencodable = pickled_values.error_of("chr(200 + lc.dispatch_id().x).encode('ascii')")
    assert isinstance(unencodable, UnicodeEncodeError)
    more = {"table": [records, records[0].table], "unicode": unencodable, "settings": lc.settings}
    for kind, value in (values() | more).items():
        if kind != "copied structs" or pickler is cloudpickle:
            assert private_paths(value, pickler) == set(), kind
            loaded = pickle.loads(pickler.dumps(value))
            assert kind == "unicode" or described(loaded) == described(value)
    loaded = pickle.loads(pickler.dumps(unencodable))
    assert (type(loaded), str(loaded)) == (type(unencodable), str(unencodable))


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_public_classes_and_functions_go_by_their_public_names(pickler):
    for module in PUBLIC_MODULES:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                assert private_paths(value, pickler) == set(), name
                assert pickle.loads(pickler.dumps(value)) is value


def test_new_pickles_of_kernels_functions_and_classes():
    def plain(x):
        return sqrt(x) + dispatch_id().x

    @lc.pytree
    class Tree:
        required: object
        body: pickled_values.Body
        offset: lc.float2 = lc.float2(1, 2)

    custom = lc.custom_vjp(plain)
    custom.defvjp(lambda x, cotangent: cotangent)
    made = [lc.kernel(block_size=4, fast_math=True)(plain), lc.func(plain), lc.trace(plain), custom, Tree]
    made += [lc.jit(fastmath=True)(plain), lc.vectorize(["f8(f8)"])(plain), lc.grad(plain), lc.ndrange(2, 3)]
    p, xs = lc.patterns, np.arange(4)
    rows = p.transpose(p.split(2, p.pad(1, 1, p.scan(max, 0, p.map(abs, xs)))))
    made += [rows, rows[0], p.split(2, xs)[0], p.zip(p.join(rows), p.generate(6, abs)), p.literal([1, 2])]
    made += [p.reduce(max, 0, xs), lc.value_and_grad(plain)]
    for value in made:
        assert private_paths(value, cloudpickle) == set(), value


def test_the_names_for_pickles_stay_and_are_documented():
    page = (ROOT / "docs/guide/distributed.md").read_text()
    section = page.partition("## Stored pickles")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*\|(.*)\|$", section, re.MULTILINE)))
    assert sorted(listed) == sorted(lc.pickles.__all__)
