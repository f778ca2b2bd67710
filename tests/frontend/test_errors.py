"""Mistakes that a newcomer makes, and what each message must say.

A row holds the exception's type, a kernel's body, and the words that help. The mistake is on the body's
last line, or on the line that ends in `#!`.
"""

import importlib.util
import pickle
import re
import textwrap
import traceback

import pytest

import luisa_lang as lc
from luisa_lang import CompileError
from tests.support.messages import advice, shown

MODULE = """\
import math, random, time, types
import numba, numpy as np
import luisa_lang as lc

COUNT, LOG, CONFIG, DEVICE = 0, [], types.SimpleNamespace(count=0), lc.Device("cpu")
scale = lambda value, factor: value * factor
no_result = lambda value: None
other = lc.kernel(lambda out: None)

@lc.struct
class Ball:
    center: lc.float3
    radius: lc.f32

{helpers}

@lc.kernel
def mistaken(out, x, grid, points, origin, step):
    i = lc.dispatch_id().x
{body}
"""

INTERNALS = re.compile(
    r"\b(Number|Deferred|KernelView|KernelArray|KernelPlace|Strided|Symbolic|Text|Closure|Storage|Reference"
    r"|_count|llvm|LLVM|bytecode_frontend|lowering)\b|<[0-9a-f]{16}:|object at 0x"
)
KNOWN = "needed at compile time"
IN_CONTROL = "under a run-time branch or loop"

TYPES = [
    (TypeError, "out[i / 2] = 1", "index must be an integer", "f32"),
    (TypeError, "out[i] = points[i]", "expected a number", "float3"),
    (TypeError, "out[i] = x[i][0]", "f32", "not subscriptable"),
    (TypeError, "out[i] = step[0]", "float", "not subscriptable"),
    (TypeError, "out[i] = x(i)", "an array cannot be called"),
    (TypeError, "out[i] = len(x[i])", "f32", "len()"),
    (TypeError, "out[i] = str(i)", "str"),
    (TypeError, "for j in len(x): pass", "int", "range("),
    (TypeError, "for j in range(x[i]): pass", "range() takes integers", "int(...)"),
    (TypeError, "out[i] = x[i] + '1'", "f32", "str"),
    (TypeError, "out[i] = no_result(x[i])", "expected a number, not None"),
    (TypeError, "out[i] = x[i] ^ 2", "`^` needs integers", "**"),
    (TypeError, "out[i] = lc.u64(i) + i", "u64", "i32", "lc.i64(...)"),
    (OverflowError, "out[i] = lc.u8(i) + 300", "300", "u8"),
    (TypeError, "if points[i] > 0: out[i] = 1", "bool3", "lc.any", "lc.all"),
    (CompileError, "out[i] = math.sqrt(points[i])", "float3", "each component"),
    (CompileError, "out[i] = x[i] is x[0]", "`is`", "`==`"),
    (ValueError, "print(f'{x[i]:d}')", "format code 'd'", "float"),
    (TypeError, "ball = Ball() + Ball()", "+", "Ball"),
]
SHAPES = [
    (IndexError, "out[i, 0] = 1", "2 indices", "1 dimension"),
    (IndexError, "out[lc.dispatch_id()] = 1", "int3", ".x"),
    (TypeError, "out[i] = grid[i] + 1", "array", "element"),
    (TypeError, "grid[i] = 1.0", "index for each of the 2"),
    (IndexError, "out[i] = x.shape[1]", "out of range"),
    (TypeError, "points[i] += lc.float2(1, 2)", "float2", "3 components"),
    (TypeError, "points[i] = lc.float3(x[i], 2)", "3 components", "2 were given"),
    (AttributeError, "out[i] = points[i].w", "float3", "`w`"),
    (TypeError, "points[i] = lc.float2x2(1) @ points[i]", "float2x2", "float3"),
    (TypeError, "points[i] = lc.cross(points[i], lc.float2(1))", "lc.cross", "float3", "float2"),
    (ValueError, "a, b = points[i]", "3 values", "2 names"),
    (TypeError, "a, b = x[i]", "cannot unpack a number"),
]
NAMES = [
    (NameError, "out[i] = valeu", "`valeu` is not defined"),
    (AttributeError, "out[i] = lc.lenght(points[i])", "lenght"),
    (AttributeError, "out[lc.dispatch_id.x] = 1", "dispatch_id()"),
    (AttributeError, "out[i] = Ball().radus", "Ball", "radus", "radius"),
    (AttributeError, "Ball().radus = 1", "Ball", "radus", "radius"),
    (CompileError, "total += x[i]", "`total`", "before it is assigned"),
    (CompileError, "if x[i] > 0: sign = 1\nout[i] = sign", "`sign`", "only some", "before the branch"),
    (CompileError, "while x[i] > 0:\n last = x[i]\n x[i] -= 1\nout[i] = last", "`last`", "only some"),
]
CONTAINERS = [
    (CompileError, "out[i] = len({v for v in range(i)})", "only at run time", "`for` loop"),
    (CompileError, "out[i] = len(tuple(v for v in (x[0], x[1]) if v > 0))", "how many items", "`for` loop"),
    (CompileError, "seen = {}\nif x[i] > 0: seen['a'] = 1 #!\nout[i] = len(seen)", "dict", IN_CONTROL),
    (CompileError, "out[i] = len({v for v in range(i)})", "only at run time", "`for` loop"),
    (CompileError, "out[i] = len(tuple(v for v in (x[0], x[1]) if v > 0))", "how many items", "`for` loop"),
    (CompileError, "seen = {}\nseen[i] = 1.0", "run-time i32", KNOWN),
    (CompileError, "stack = lc.Array[lc.f32, i]()", "run-time i32", KNOWN),
    (CompileError, "LOG.append(i)", "cannot change a list", "buffer"),
    (CompileError, "CONFIG.count = i", "cannot change", "buffer"),
    (TypeError, "pair = (1, 2)\npair[0] = x[i]", "tuple", "assignment"),
    (CompileError, "origin.x = 1", "`origin`", "copied at the call", "lc.copy"),
]
STATEMENTS = [
    (CompileError, "with np.errstate(all='ignore'): out[i] = 1", "`with`"),
    (CompileError, "global COUNT\nCOUNT = i", "global", "buffer"),
    (CompileError, "class Local: pass", "class"),
    (CompileError, "del out[i]", "array"),
    (CompileError, "yield i", "generator", "buffer"),
    (CompileError, "return x[i]", "cannot return a value", "buffer"),
    (CompileError, "if lc.comptime(x[i] > 0): pass", "lc.comptime", "run-time bool"),
    (CompileError, "for j in lc.comptime(range(len(x))): pass", "run-time int", KNOWN),
    (TypeError, "if x[i] > 0: raise 'bad'", "BaseException"),
]
CALLS = [
    (CompileError, "out[i] = random.random()", "random", "lc.comptime", "lc.Random"),
    (CompileError, "out[i] = np.random.rand()", "rand", "lc.comptime", "lc.Random"),
    (CompileError, "out[i] = time.time()", "`time", "lc.comptime"),
    (CompileError, "open('log.txt')", "`open`", "lc.comptime"),
    (TypeError, "out[i] = scale(x[i])", "missing", "factor"),
    (TypeError, "out[i] = scale(x[i], 1, 2)", "positional arguments"),
    (TypeError, "out[i] = scale(x[i], factr=2)", "factr"),
    (TypeError, "ball = Ball(1, 2, 3)", "2 fields", "3 values"),
    (CompileError, "other(out)", "kernel", "@lc.func"),
    (CompileError, "scratch = DEVICE.create_buffer(lc.f32, 4)", "host", "lc.Array"),
    (Exception, "out[i] = x.numpy()[i]", "array", "numpy"),
    (Exception, "out.fill(0)", "array", "fill"),
]
NUMPY_HABITS = [
    (TypeError, "out[i] = (x * 2)[i]", "array", "element"),
    (TypeError, "out += x", "array", "element"),
    (TypeError, "out[i] = -x", "array", "element"),
    (TypeError, "out[x > 0] = 1", "array", "element"),
    (CompileError, "if x == 0: out[i] = 1", "array", "element"),
    (TypeError, "if x: out[i] = 1", "array", "element"),
    (TypeError, "out[:] = 0", "one element"),
    (TypeError, "out[i] = x[[0, 1]][0]", "index must be an integer", "list"),
    (TypeError, "print(x)", "whole array", "elements"),
    (TypeError, "out[i] = lc.sin(x)", "number", "not an array"),
    (AttributeError, "out[i] = x.sum()", "array", "sum", "loop"),
    (AttributeError, "out[i] = grid.T[0, 0]", "array", "T"),
    (AttributeError, "out[i] = x[i].astype(np.int32)", "astype", "lc.i32("),
    (CompileError, "out[i] = np.sum(x)", "numpy.sum", "loop"),
    (CompileError, "v = np.array([x[i], 1.0])", "numpy.array", "vectors"),
    (CompileError, "out[i] = np.median(points[i])", "numpy.median", "`lc`"),
    (CompileError, "scratch = np.zeros(3)\nscratch[0] = x[i]", "made at compile time", "lc.Array"),
]
TAICHI_AND_NUMBA_HABITS = [
    (TypeError, "for j in x: out[j] = 1", "index must be an integer", "f32"),
    (TypeError, "out[None] = 1", "index must be an integer", "None"),
    (AttributeError, "out[i] = points[i].norm()", "float3", "norm", "lc.length"),
    (TypeError, "v = lc.Vector([x[i], 1.0])", "lc.Vector["),
    (TypeError, "lc.atomic_add(out[0], x[i])", "atomic_add", "key"),
    (TypeError, "lc.atomic_add(out[0], 0, x[i])", "array or struct", "key"),
]
MISTAKES = [
    *(*TYPES, *SHAPES, *NAMES, *CONTAINERS, *STATEMENTS),
    *(*CALLS, *NUMPY_HABITS, *TAICHI_AND_NUMBA_HABITS),
]


@pytest.fixture
def refusal(tmp_path):
    """The error that a kernel with this body gives, after checking what all errors share."""

    def instantiate(body, helpers=""):
        source = MODULE.format(helpers=textwrap.dedent(helpers), body=textwrap.indent(body, "    "))
        path, lines = tmp_path / "user.py", source.splitlines()
        path.write_text(source, encoding="utf-8")
        spec = importlib.util.spec_from_file_location("user", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        forms = [(lc.f32, 4), (lc.f32, 4), (lc.f32, (4, 4)), (lc.float3, 4)]
        arrays = [module.DEVICE.create_buffer(*form) for form in forms]
        line = next((n for n, text in enumerate(lines, 1) if text.endswith("#!")), len(lines))
        for step in (1.0, 2.0):  # the second is passed at run time, and must find no half-built kernel
            with pytest.raises(Exception) as caught:
                module.mistaken(*arrays, lc.float3(0), step)
            text = shown(caught.value)
            assert f'File "{path}", line {line}, in ' in text
            assert lines[line - 1].strip() in text
            assert not INTERNALS.search(advice(caught.value))
            assert caught.value.__cause__ is None
            assert caught.value.__context__ is None or caught.value.__suppress_context__
        return caught.value

    return instantiate


@pytest.mark.parametrize("row", MISTAKES, ids=[row[1].replace("\n", "; ") for row in MISTAKES])
def test_mistake(refusal, row):
    kind, body, *words = row
    error = refusal(body)
    assert isinstance(error, kind)
    assert [word for word in words if word not in advice(error)] == [], advice(error)


def test_an_error_has_its_cause_place_columns_callers_and_fix(refusal):
    helpers = """
        def closest(hit, normal, tangent):
            if hit > 0:
                nearest = tangent
            else:
                nearest = normal #!
            nearest.x = 0
        def shade(hit):
            closest(hit, lc.float3(1), lc.float3(2))
    """
    error = refusal("shade(x[i])", helpers)
    cause, place, quoted, marks, other, inner, outer, fix = str(error).splitlines()
    assert cause == "`nearest` would refer to a different vector depending on a run-time condition"
    assert place == f'  File "{error.filename}", line {error.lineno}, in closest'
    assert (marks.index("^"), marks.count("^")) == (quoted.index("normal"), len("normal"))
    assert f"line {error.lineno - 2}" in other
    assert inner == f"  Called from user.py:{error.lineno + 3}, in shade."
    assert outer.endswith("in mistaken.")
    assert "nearest = lc.copy(normal)" in fix


@pytest.mark.parametrize("body", ["out[i] = valeu", "out[i] = scale(1)", "lc.comptime(scale(1, None))"])
def test_a_traceback_has_no_frames_of_the_compiler(refusal, body):
    files = [frame.filename for frame in traceback.extract_tb(refusal(body).__traceback__)]
    assert [file for file in files if re.search("bytecode_frontend|lowering", file)] == []


def test_columns_count_characters_not_bytes(refusal):
    quoted, marks = str(refusal("größe = 'é'; out[i] = valeu + 1")).splitlines()[2:4]
    assert (marks.index("^"), marks.count("^")) == (quoted.index("valeu"), len("valeu"))


def test_trace_with_two_run_time_returns(refusal):
    helpers = "@lc.trace\ndef size(v):\n if v < 0: return -v\n return v #!"
    error = refusal("out[i] = size(x[i])", helpers)
    assert all(word in advice(error) for word in ("`size`", "@lc.trace", "@lc.func", f":{error.lineno - 1}"))


def test_compile_time_code_keeps_its_exception_and_its_frames(refusal):
    helpers = "class BadMode(Exception): pass\ndef check(mode):\n raise BadMode(f'no {mode}')"
    error = refusal("lc.comptime(check('fast'))", helpers)
    assert (type(error).__name__, error.args) == ("BadMode", ("no fast",))
    assert traceback.extract_tb(error.__traceback__)[-1].name == "check"


def test_raise_outside_run_time_control_is_raised_at_the_call(refusal):
    error = refusal("if step > 0: raise ValueError(f'unsupported: {step}')")
    assert (type(error), error.args) == (ValueError, ("unsupported: 2.0",))


def test_an_error_survives_pickling(refusal):
    error = refusal("out[i] = points[i]")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_without_source_an_error_names_line_and_columns():
    names = {}
    exec(compile("def k(out):\n    out[0] = valeu", "<typed>", "exec"), names)
    with pytest.raises(CompileError, match='"<typed>", line 2, in k, columns 14-18'):
        lc.kernel(names["k"])(lc.Device("cpu").create_buffer(lc.f32, 1))


def test_a_kernel_works_once_its_missing_name_exists(device):
    @lc.kernel
    def store(out):
        out[0] = late

    out, errors = device.create_buffer(lc.i32, 1), []
    for _ in range(2):
        with pytest.raises(NameError, match="late") as caught:
            store(out)
        errors.append(str(caught.value))
    late = 7
    device.run(store(out).dispatch(1))
    assert errors[0] == errors[1]
    assert out[0] == 7


@lc.kernel
def double(values):
    values[lc.dispatch_id().x] *= 2


ON_THE_HOST = {
    "no argument": (TypeError, lambda d, a: double(), "double.*missing.*values"),
    "extra argument": (TypeError, lambda d, a: double(a, 1), "double.*positional"),
    "list for an array": (CompileError, lambda d, a: double([1.0, 2.0]), "(?s)list.*buffer"),
    "CUDA's launch syntax": (TypeError, lambda d, a: double[1, 4](a), r"\.dispatch\("),
    "dispatch before the call": (AttributeError, lambda d, a: double.dispatch(4), r"\)\.dispatch\("),
    "run a kernel": (TypeError, lambda d, a: d.run(double), r"arguments.*\.dispatch\("),
    "run without a size": (TypeError, lambda d, a: d.run(double(a)), r"\.dispatch\("),
    "fractional size": (TypeError, lambda d, a: double(a).dispatch(8 / 2), "(?s)dispatch.*integer"),
    "array as the size": (Exception, lambda d, a: double(a).dispatch(a), r"len\(|shape"),
    "swapped type and size": (TypeError, lambda d, a: d.create_buffer(4, lc.f32), "type"),
    "buffer arithmetic": (TypeError, lambda d, a: a * 2, "Buffer|buffer"),
    "id on the host": (RuntimeError, lambda d, a: lc.dispatch_id(), "only while a kernel runs"),
    "decorated class": (TypeError, lambda d, a: lc.kernel(int), "@lc.kernel takes a Python function"),
    "unknown device": (ValueError, lambda d, a: lc.Device("opencl"), "opencl.*cpu.*cuda.*python"),
}


@pytest.mark.parametrize(("kind", "mistake", "pattern"), ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_mistake_on_the_host(kind, mistake, pattern):
    device = lc.Device("cpu")
    with pytest.raises(kind) as caught:
        mistake(device, device.create_buffer(lc.f32, 4))
    assert re.search(pattern, advice(caught.value))
    assert not INTERNALS.search(advice(caught.value))
