"""Text in exported C++: faults, printing, and the user's own names."""

import re
import shutil

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.cpp_runner import call, run_dispatch
from tests.support.edge_values import FLOATS, edges

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


class Überlauf(Exception):
    pass


AWKWARD = 'a "b" \\ %d {} ??/ */ \0 é😀\n#include <x>\t7'


def _raises(x):
    if x > 0:
        raise Überlauf(f"{AWKWARD.replace(chr(0), '')} {x} {x / 8:.2f}")


def _asserts(x):
    assert x < 0, "not negative"


@pytest.mark.parametrize(
    "fault", [lambda x: 1 // (x - 3), lambda x: lc.int3(x)[x], lambda x: 1 << -x, _raises, _asserts]
)
def test_faults_are_pythons(fault):
    inner = lc.func(fault)

    @lc.kernel
    def faulty(values):
        x, y, z = lc.dispatch_id()
        if (x, y, z) == (1, 2, 0):
            inner(values[0])

    values = np.array([3], "i4")
    with pytest.raises(Exception) as wanted:
        lc.Device("cpu").run(faulty(values).dispatch(2, 3, 2))
    with pytest.raises(wanted.type):
        fault(lc.i32(3))
    with pytest.raises(wanted.type) as found:
        run_dispatch(faulty, (values,), (2, 3, 2))
    assert str(wanted.value).startswith(str(found.value).removesuffix("\n  In thread (1, 2, 0)."))


def test_a_long_message_is_cut():
    def complain(x):
        if x:
            raise ValueError(f"{x:>3000}")

    with pytest.raises(ValueError, match=r"^ {1023}\n"):
        call(complain, lc.i32(1))


def printed_alike(show, values, capsys):
    @lc.kernel
    def printer(values):
        show(values[lc.dispatch_id().x])

    lc.Device("python").run(printer(values).dispatch(len(values)))
    wanted = capsys.readouterr().out
    run_dispatch(printer, (values,), len(values))
    assert wanted.count("\n") >= len(values)
    assert capsys.readouterr().out.splitlines() == wanted.splitlines()


@pytest.mark.parametrize("dtype", FLOATS)
def test_printed_floats(dtype, capsys):
    specs = [
        "",
        ">9",
        "f",
        ".0f",
        "+.2f",
        "z.1f",
        "F",
        "e",
        ".0e",
        " .3E",
        "g",
        ".0g",
        ".12G",
        ".1",
        ".3",
        ".17",
    ]
    specs += [".1%", "é^+14.2f", "012.3f", "<08.1f", "=+12g", "_.2f", ".100f", ".100", ",", "20,.1f"]
    random = np.random.default_rng(0)
    sampled = random.standard_normal(60) * 10.0 ** random.integers(-8, 20, 60)
    values = np.concatenate([edges(dtype), [1e-4, 1e-5, 1e15, 1e16, 99.95, 100, -0.04], sampled]).astype(
        dtype
    )
    printed_alike(lambda x: print(*[format(x, spec) for spec in specs], sep="|"), values, capsys)


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_printed_integers(dtype, capsys):
    specs = [
        "",
        "d",
        "+5",
        "05d",
        "*<7",
        "^8",
        ",",
        "_b",
        "#x",
        "#012X",
        "#o",
        " d",
        "#_x",
        ".2f",
        "e",
        ".0%",
    ]

    def show(x):
        print(*[format(x, spec) for spec in specs], x > 0, f"{x > 0:3}", "odd" if x % 2 else "é", sep="|")
        print(lc.float2(x, 0.1), AWKWARD)

    printed_alike(show, edges(dtype), capsys)


@pytest.mark.parametrize("spec", ["c", "n", "#.0f", "08,d", ".101f"])
def test_other_formats_are_refused_at_their_line(spec):
    def show(x):
        print(format(x, spec))

    with pytest.raises(lc.CompileError, match=re.escape(repr(spec))) as caught:
        lc.Compiler().compile(show, (lc.i32(),))
    assert caught.value.lineno == show.__code__.co_firstlineno + 1


def test_users_names_cannot_break_the_code():
    def make(kind):
        annotations = {"new": kind, "größe": lc.u8, "gr_e": lc.f64, "NAN": lc.i16, "FILE": lc.int2}
        return lc.struct(type("FILE", (), {"__annotations__": annotations}))

    text = "def f(int, v0, lc_last_fault, errno, 数, size_x, std):\n"
    text += "    int.new = v0.new // errno + 数 + size_x + std"
    scope = {}
    exec(compile(text, 'odd "file" \\ ??/\n*/.py', "exec"), scope)
    first, second = make(lc.i32)(), make(lc.i8)(new=9)
    call(scope["f"], first, second, 0, 2, 1, 10, 100)
    assert first.new == 115
    with pytest.raises(ZeroDivisionError, match=re.escape('File "odd "file" \\ ??/\n*/.py", line 2')):
        call(scope["f"], first, second, 0, 0, 1, 10, 100)
