"""Printing while a kernel is instantiated, and in its threads."""

import contextlib
import enum
import io

import numpy as np
import pytest

import luisa_lang as lc


class Mode(enum.Enum):
    FAST = 1


@lc.struct
class Hit:
    distance: lc.f32
    normal: lc.float3


@lc.struct
class Money:
    cents: lc.i32

    def __str__(self):
        return f"${self.cents // 100}.{self.cents % 100:02d}"


@pytest.fixture
def printed(device, capsys):
    """What the threads print, one for each value."""

    def run(function, values):
        buffer = device.from_numpy(np.asarray(values))
        bound = lc.kernel(lambda source: function(source[lc.dispatch_id().x]))(buffer)
        assert capsys.readouterr().out == ""
        device.run(bound.dispatch(len(buffer)))
        return capsys.readouterr().out

    return run


def test_compile_time_print_runs_once_for_each_instantiation(compiled_device, capsys):
    @lc.kernel
    def greet(out, mode):
        print("compiling", mode, 1 + 2, sep="|")
        out[lc.dispatch_id().x] = 1

    out = compiled_device.create_buffer(lc.i32, 4)
    bound = [greet(out, mode) for mode in "aab"]
    assert capsys.readouterr().out == "compiling|a|3\ncompiling|b|3\n"
    compiled_device.run([kernel.dispatch(4) for kernel in bound])
    assert capsys.readouterr().out == ""


def test_compile_time_print_is_not_repeated_when_a_loop_widens(capsys):
    @lc.kernel
    def total(values):
        print("before")
        s = 0
        for value in values:
            s += value
        for j in lc.comptime(range(2)):
            print("after", j)
        values[0] = s

    total(np.zeros(3))
    assert capsys.readouterr().out == "before\nafter 0\nafter 1\n"


def test_what_was_printed_before_an_error_is_shown(capsys):
    with pytest.raises(NameError):
        lc.kernel(lambda: print("reached") or missing)()
    assert capsys.readouterr().out == "reached\n"


def in_a_branch(n):
    if n % 2:
        print("odd")


def in_a_loop(n):
    for j in range(abs(n) % 3):
        print("pass", j)


def after_an_early_return(n):
    if n < 0:
        return
    print("kept")


@lc.func
def announce():
    print("called")


def in_a_function_under_a_branch(n):
    if n > 0:
        announce()


TEXTS = {
    "constant": lambda n: lc.print("hello", 1.5, None, Mode.FAST),
    "nothing": lambda n: lc.print(),
    "separators": lambda n: print(n, n + 1, sep=", ", end=";"),
    "default separators": lambda n: print(n, n, sep=None, end=None, flush=True),
    "bool": lambda n: print(n > 0, f"{n > 0}", f"{n > 0:d}"),
    "padded text": lambda n: print(f"{n > 0!s:>6}|{n!r:<8}|"),
    "vectors": lambda n: print(lc.float3(4, 5, n), lc.int2(n), lc.int2(n, 0) > 0),
    "matrix": lambda n: print(lc.float2x2(n)),
    "struct": lambda n: print(Hit(n, lc.float3(0, 1, n))),
    "own __str__": lambda n: print(Money(n), f"{Money(n)}", str(Money(n))),
    "array": lambda n: print(lc.Array[lc.i32, 2]([n, 1])),
    "containers": lambda n: print((n,), [n, 0.5, "a"], {"key": lc.float2(n)}),
    "integer specs": lambda n: print(f"{n:5d}|{n:<+6}|{n:#x}|{n:08b}|{n * 1000:,}|{n=}|{n!r}"),
    "float specs": lambda n: print(f"{n / 8:.2f} {n / 8:10.3e} {n / 8:g} {n / 8:.1%} {n / 8:*^9}"),
    "computed spec": lambda n: print(f"{n / 8:{4 + 4}.{1}f}"),
    "vector spec": lambda n: print(f"{lc.float2(n, 0.5):.2f}"),
    "format": lambda n: print("{} and {x:03d}".format(n, x=n), format(n, "x")),  # noqa: UP032
    "percent": lambda n: print("%d%% %5.1f %-4s| %x" % (n, n / 8, n, 255)),  # noqa: UP031
    "joined": lambda n: print("n=" + str(n), ", ".join(str(n + j) for j in (1, 2))),
    "awkward text": lambda n: print('100% {} %s \\ "é✓" \0', n),
    "chosen string": lambda n: print("up" if n > 0 else "down", f"[{'a' if n else 'bc':>3}]"),
    "forty numbers": lambda n: lc.print(*[n + j for j in lc.comptime(range(40))]),
    "branch": in_a_branch,
    "loop": in_a_loop,
    "early return": after_an_early_return,
    "function": in_a_function_under_a_branch,
}


@pytest.mark.parametrize("function", TEXTS.values(), ids=TEXTS)
def test_threads_print_what_the_host_prints(printed, capsys, function):
    values = np.array([0, 7, -13, 1250], "i4")
    for value in values:
        function(lc.i32(value))
    expected = capsys.readouterr().out
    assert expected and printed(function, values) == expected


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_the_extremes_of_integers(printed, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert printed(print, np.array([low, high], dtype)) == f"{low}\n{high}\n"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_print_their_shortest_digits(printed, dtype):
    words = ["0.1", "-0.0", "1e+20", "1e-07", "123456.0", "inf", "-inf", "nan"]
    assert printed(print, np.array(words, dtype)).split() == words


def test_a_vector_prints_as_a_tuple(printed):
    assert printed(lambda x: lc.print(lc.float3(x, 5, 6)), [4.0]) == "(4.0, 5.0, 6.0)\n"


def test_a_changing_python_number_prints_its_current_value(device, capsys):
    kernel = lc.kernel(lambda step: lc.print("step", step, step / 4))
    for step in (1, 2, 3):
        device.run(kernel(step).dispatch(1))
    assert capsys.readouterr().out == "step 1 0.25\nstep 2 0.5\nstep 3 0.75\n"


@lc.kernel
def count(label):
    print(label, lc.dispatch_id().x)


def test_no_line_is_lost_or_torn_among_many_threads(compiled_device, capsys):
    compiled_device.run(count("a").dispatch(20_000), count("b").dispatch(3))
    assert capsys.readouterr().out.splitlines() == [*(f"a {i}" for i in range(20_000)), "b 0", "b 1", "b 2"]


def test_text_goes_through_sys_stdout_once(device):
    stream, command = device.create_stream(), count("x").dispatch(1)
    with contextlib.redirect_stdout(io.StringIO()) as text:
        stream.submit([command, command]).synchronize().synchronize()
    assert text.getvalue() == "x 0\nx 0\n"


def test_overflow_is_an_error_that_names_the_room_needed(compiled_device, settings, capsys):
    settings(print_buffer_bytes=1000)
    with pytest.raises(MemoryError, match=r"24,000 bytes.*print_buffer_bytes"):
        compiled_device.run(count("n").dispatch(500))
    lines = capsys.readouterr().out.splitlines()
    assert lines and set(lines) < {f"n {i}" for i in range(500)}
    compiled_device.run(count("m").dispatch(2))
    assert capsys.readouterr().out == "m 0\nm 1\n"
    settings(print_buffer_bytes=24_000)
    compiled_device.run(count("n").dispatch(500))
    assert capsys.readouterr().out.splitlines() == [f"n {i}" for i in range(500)]


def test_overflow_leaves_no_stale_lines(compiled_device, settings, capsys):
    settings(print_buffer_bytes=1000)
    compiled_device.run(count("old").dispatch(20))
    capsys.readouterr()
    with pytest.raises(MemoryError):
        compiled_device.run(lc.kernel(lambda: print(*[lc.dispatch_id().x] * 40))().dispatch(9))
    assert set(capsys.readouterr().out.splitlines()) < {" ".join([str(i)] * 40) for i in range(9)}


def test_a_fault_goes_before_an_overflow(compiled_device, settings):
    @lc.kernel
    def chatter(n):
        for i in range(100):
            print(i // (n - i))

    settings(print_buffer_bytes=1000)
    with pytest.raises(ZeroDivisionError):
        compiled_device.run(chatter(lc.i32(99)).dispatch(1))


def test_a_thread_prints_up_to_its_fault(printed, capsys):
    def divide(n):
        print("before", n)
        print("after", 1 // n)

    with pytest.raises(ZeroDivisionError):
        printed(divide, [0])
    assert capsys.readouterr().out == "before 0\n"
