"""What a kernel reads from the host may change, and Python numbers change without recompiling."""

import collections
import dataclasses
import gc
import math
import sys
import types
import weakref

import numpy as np
import pytest

import luisa_lang as lc

GAIN = 1


@pytest.fixture
def watch(device):
    """`watch(function)` gives a way to call it through one kernel, which counts its instantiations."""

    def make(function, type=lc.f64):
        out = device.create_buffer(type, 1)

        def call(*args):
            device.run(kernel(out, *args).dispatch(1))
            return out[0]

        @lc.kernel
        def kernel(out, *args):
            print("instantiated")
            out[0] = function(*args)

        return call

    return make


@pytest.fixture
def instantiations(device, capsys):
    """How many `watch` has caused. The "python" device prints at each launch too, so it cannot tell."""
    if device.name == "python":
        return None
    return lambda: capsys.readouterr().out.count("instantiated")


def test_a_global(watch, monkeypatch):
    call = watch(lambda: GAIN * 2)
    for value in (1, 2, 2.5, True, lc.f32(4), np.int8(5), 1):
        monkeypatch.setattr(sys.modules[__name__], "GAIN", value)
        assert call() == value * 2


WORLD = """
import functools, types
import numpy as np
import luisa_lang as lc

class Base:
    shared = 1
    def method(self): return 1
    @property
    def doubled(self): return self.own * 2
class Thing(Base):
    def __init__(self): self.own = 1
class Slotted:
    __slots__ = ("own",)
class Lazy:
    def __getattr__(self, name): return table[name]
@lc.struct
class Body:
    mass: lc.f32
    def weight(self): return self.mass * 10
def plain(a=1, *, b=1): return a * 10 + b
@lc.func
def device_function(): return number
def make():
    cell = 1
    def get(): return cell
    def put(value):
        nonlocal cell
        cell = value
    return get, put

number, mode, nothing, items, table, tags = 1, "a", None, [1, 2], {"a": 1}, {"a"}
nested, long, vector, body = {"rows": [[1], [2]]}, list(range(100)), lc.float3(1), Body(1)
thing, slotted, lazy, module = Thing(), Slotted(), Lazy(), types.ModuleType("module")
slotted.own = module.value = 1
things, array, bound = [Thing()], np.array([1, 2]), functools.partial(plain, b=2)
get, put = make()
"""
CHANGES = [
    ("get()", "put(5)"),
    ("mode == 'a'", "mode = 'b'"),
    ("nothing or 3", "nothing = 4"),
    ("abs(-number)", "abs = lambda x: 9"),
    ("module.value", "module.value = 2"),
    ("thing.own", "thing.own = 2"),
    ("thing.own", "thing = Thing(); thing.own = 2"),
    ("thing.doubled", "thing.own = 2"),
    ("thing.doubled", "Base.doubled = property(lambda self: 7)"),
    ("slotted.own", "slotted.own = 2"),
    ("lazy.a", "table['a'] = 2"),
    ("things[0].own", "things[0].own = 2"),
    ("Thing.shared", "Base.shared = 2"),
    ("thing.shared", "Thing.shared = 2"),
    ("thing.shared", "thing.shared = 2"),
    ("Thing().shared", "Base.shared = 2"),
    ("Thing().own", "Thing.__init__ = lambda self: setattr(self, 'own', 2)"),
    ("getattr(thing, 'late', 0)", "thing.late = 2"),
    ("hasattr(thing, 'own')", "del thing.own"),
    ("thing.method()", "Base.method = lambda self: 2"),
    ("thing.method()", "Thing.method = lambda self: 2"),
    ("thing.method()", "thing.method = lambda: 2"),
    ("Body(1).weight()", "Body.weight = lambda self: 2"),
    ("items[1]", "items[1] = 5"),
    ("len(items)", "items.append(3)"),
    ("sum(items)", "items.append(3)"),
    ("items[lc.dispatch_id().x]", "items.reverse()"),
    ("long[lc.dispatch_id().x + 70]", "long[70] = 0"),
    ("table['a']", "table['a'] = 2"),
    ("table.get('b', 0)", "table['b'] = 2"),
    ("'b' in tags", "tags.add('b')"),
    ("nested['rows'][1][0]", "nested['rows'][1][0] = 5"),
    ("vector.y", "vector.y = 2"),
    ("body.weight()", "body.mass = 2"),
    ("plain()", "plain.__defaults__ = (2,)"),
    ("plain()", "plain.__kwdefaults__['b'] = 2"),
    ("plain()", "plain = lambda: 2"),
    ("plain()", "plain.__code__ = (lambda a, *, b: 2).__code__"),
    ("bound()", "bound.keywords['b'] = 3"),
    ("device_function()", "number = 2"),
    ("device_function()", "device_function = lc.func(lambda: 2)"),
    ("lc.comptime(number + 1)", "number = 2"),
    ("lc.comptime(plain(thing.own))", "thing.own = 2"),
    ("lc.comptime(array.sum())", "array[0] = 5"),
]


@pytest.mark.parametrize(("expression", "change"), CHANGES)
def test_the_next_call_sees_a_change(watch, instantiations, expression, change):
    exec(WORLD, names := {"__name__": "world"})
    function = eval(f"lambda: {expression}", names)
    call = watch(function)
    on_host = lambda: float(eval(expression.replace("lc.dispatch_id().x", "0"), names))
    assert call() == call() == (before := on_host())
    assert not instantiations or instantiations() == 1
    exec(change, names)
    assert call() == on_host() != before


def test_a_defaultdict_may_fill_in_its_key(watch):
    counts = collections.defaultdict(int)
    call = watch(lambda: counts["a"])
    assert call() == 0
    counts["a"] += 2
    assert call() == 2


def test_a_deleted_global_is_an_error(watch, monkeypatch):
    call = watch(lambda: GAIN)
    call()
    monkeypatch.delattr(sys.modules[__name__], "GAIN")
    with pytest.raises(NameError, match="GAIN"):
        call()


def test_an_argument_s_attributes_are_guarded(watch):
    call, options = watch(lambda o: o.gain if o.mode == "on" else -1), types.SimpleNamespace(mode="on")
    for options.mode, options.gain, expected in [("on", 2, 2), ("on", 3, 3), ("off", 3, -1), ("on", 4, 4)]:
        assert call(options) == expected


def test_captured_arrays_are_passed_by_reference(device, watch, instantiations):
    def bump():
        state.values[-1] += 1
        return len(state.values)

    call, state = watch(bump), types.SimpleNamespace(values=device.from_numpy([1, 2]))
    first = state.values
    assert call() == 2
    first[1] *= 10
    call()
    state.values = device.from_numpy([1, 2, 3])
    assert (call(), list(first), list(state.values)) == (3, [1, 31], [1, 2, 4])
    assert not instantiations or instantiations() == 1


def test_a_replaced_array_is_let_go(device, watch):
    call, values = watch(lambda: values[0]), device.from_numpy([1])
    call()
    alive, values = weakref.ref(values), device.from_numpy([2])
    assert call() == 2
    gc.collect()
    assert alive() is None


def test_what_was_not_read_may_change_freely(watch, instantiations):
    state = types.SimpleNamespace(gain=2, log=[])
    call = watch(lambda: state.gain)
    for frame in range(4):
        state.title = f"frame {frame}"
        state.log.append(frame)
        assert call() == 2
    assert not instantiations or instantiations() == 1


def test_equal_values_of_other_types_select_other_instantiations(watch):
    call = watch(lambda v: isinstance(v, bool) + 2 * isinstance(v, float) + 4 * math.copysign(1, v))
    assert [call(v) for v in (1, 1.0, True, 0.0, -0.0, 0, False)] == [4, 6, 5, 6, -2, 4, 5]


def test_typed_arguments_and_array_sizes_never_recompile(device, watch, instantiations):
    call = watch(lambda a, b, v, values: a + b + v.y + len(values))
    for n in range(1, 6):
        assert call(lc.f32(n), np.int16(n), lc.int2(n), device.create_buffer(lc.u8, n)) == 4 * n
    assert not instantiations or instantiations() == 1


def _triangle(n):
    total = 0
    for j in range(n):
        total += j
    return total


FLOATS = [0.1, 0.7, -2.5, 1e-300, 3.0, 1e300]
INTEGERS = [3, 4, -7, 0, 1000, 12]
ARITHMETIC = {
    "ratio": (FLOATS, lambda dt: 4 * dt / 0.3 + dt * 0.1),
    "math": (FLOATS, lambda x: math.sin(x) + math.sqrt(abs(x)) + x % 0.3),
    "extremes": (FLOATS, lambda x: max(x, 0.5) + min(x, 2.0)),
    "specials": ([0.0, -0.0, math.inf, math.nan, math.nan, 1.0], lambda x: math.copysign(1, x)),
    "rounding": (FLOATS[:-1], lambda x: round(x) + int(x * 10) + math.floor(x)),
    "floors": (INTEGERS, lambda n: n // 2 * 100 + n % 3 + divmod(n, -5)[1]),
    "beyond 64 bits": (INTEGERS, lambda n: (n + 2**70) ** 2 % 1009),
    "loop bound": (INTEGERS, _triangle),
}


@pytest.mark.parametrize(("values", "function"), ARITHMETIC.values(), ids=ARITHMETIC)
def test_changing_numbers_give_cpython_s_results_and_compile_twice(watch, instantiations, values, function):
    call = watch(function)
    assert [call(value) for value in values] == [function(value) for value in values]
    assert not instantiations or instantiations() <= 2


def test_numbers_change_freely_wherever_they_are_kept(watch, instantiations, monkeypatch):
    @dataclasses.dataclass
    class Options:
        rate: float

    call, state = watch(lambda o, t: GAIN + cell + state.time + o.rate + t[1]), types.SimpleNamespace()
    for cell in FLOATS:
        state.time = cell
        monkeypatch.setattr(sys.modules[__name__], "GAIN", cell)
        assert call(Options(cell), ("a", cell)) == cell + cell + cell + cell + cell
    assert not instantiations or instantiations() == 2


def test_a_changing_number_stays_weak(watch):
    single, byte = watch(lambda x, y: x + y - x), watch(lambda x, y: lc.u8(x + y))
    assert [single(lc.f32(2**24), y) for y in (1.0, 0.5, 1.0, 2.0)] == [0, 0, 0, 2]
    assert [byte(lc.u8(200), y) for y in (100, 101, 255)] == [44, 45, 199]
    with pytest.raises(OverflowError):
        byte(lc.u8(200), 256)


def test_a_changing_integer_may_grow(watch):
    call, values = watch(lambda zero, n: zero + n * 3, lc.i64), [1, 2, 2**30, 2**31, -(2**40), 2**61, 5]
    assert [call(lc.i64(0), n) for n in values] == [n * 3 for n in values]


def test_a_changing_number_raises_where_cpython_does(watch):
    call, careful = watch(lambda x: 1 / x), watch(lambda x: 1 / x if x else -1)
    assert [call(x) for x in (1.0, 2.0, 4.0)] == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        call(0.0)
    assert call(8.0) == 0.125
    assert [careful(x) for x in (1.0, 2.0, 0.0, 4.0, 0.0)] == [1, 0.5, -1, 0.25, -1]


def test_a_number_needed_at_compile_time_compiles_once_for_each_value(watch, instantiations):
    call = watch(lambda n: len([0] * n))
    assert [call(n) for n in (1, 2, 3) * 3] == [1, 2, 3] * 3
    assert not instantiations or instantiations() == 3


def test_a_branch_on_a_changing_number_compiles_once_for_each_arm(watch, instantiations):
    call = watch(lambda t: t if t < 5 else -t)
    assert [call(t) for t in range(10)] == [0, 1, 2, 3, 4, -5, -6, -7, -8, -9]
    assert not instantiations or instantiations() <= 3


@pytest.mark.parametrize(
    ("cause", "launch"),
    [
        ("count", lambda kernel, state, n: kernel(n, "", abs)),
        ("label", lambda kernel, state, n: kernel(1, str(n), abs)),
        ("callback", lambda kernel, state, n: kernel(1, "", eval(f"lambda x: x + {n}"))),
        ("mode", lambda kernel, state, n: (setattr(state, "mode", str(n)), kernel(1, "", abs))),
    ],
)
def test_a_kernel_that_keeps_recompiling_warns_once_and_names_the_cause(cause, launch):
    state = types.SimpleNamespace(mode="")

    @lc.kernel
    def restless(count, label, callback):
        lc.print([0] * count, label, callback(1), state.mode)

    with pytest.warns(lc.KernelWarning, match=f"restless.*recompiled.*{cause}") as caught:
        for n in range(40):
            launch(restless, state, n)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_changing_integer_is_compared_exactly_beyond_64_bits(watch):
    call = watch(lambda n: n > lc.dispatch_id().x)
    assert [call(n) for n in (2, -1, 2**70, -(2**70), 5)] == [1, 0, 1, 0, 1]


def test_a_view_of_a_dict_is_guarded(watch):
    table = {"a": 1}
    values = table.values()
    call = watch(lambda: sum(values))
    before, table["a"] = call(), 7
    assert (before, call()) == (1, 7)


def test_a_new_lambda_at_each_call_does_not_recompile(watch, instantiations, device):
    def scaled(factor, table):
        def inner(x, offset=factor):
            return x * factor + offset + table[0]

        return lambda x: inner(x) + 1

    call = watch(lambda function: function(lc.dispatch_id().x + 2))
    for factor in range(1, 30):
        assert call(scaled(factor, device.from_numpy([factor * 100]))) == 103 * factor + 1
    assert not instantiations or instantiations() == 2


def test_a_lambda_that_is_more_than_called_selects_its_own_instantiation(watch):
    def constant(value):
        return lambda: value

    first, second = constant(1), constant(2)
    for use in (lambda f: f is first, lambda f: {first: 1, second: 0}[f], lambda f: 2 - lc.comptime(f())):
        call = watch(use)
        assert [call(first), call(second), call(first)] == [1, 0, 1]


def test_a_parents_method_behind_super(monkeypatch):
    class Parent:
        def value(self, x):
            return x + 1

    class Child(Parent):
        def value(self, x):
            return super().value(x) * 2

    @lc.kernel
    def apply(out):
        out[0] = Child().value(out[0])

    out = np.zeros(1)
    lc.Device("cpu").run(apply(out).dispatch(1))
    monkeypatch.setattr(Parent, "value", lambda self, x: x + 10)
    lc.Device("cpu").run(apply(out).dispatch(1))
    assert out[0] == 24


@pytest.mark.parametrize("start", [0, 1, 0.0, np.int32(0)])
@pytest.mark.no_ptx
def test_a_frame_counter_does_not_compile_a_large_kernel_twice(compiled_device, capsys, start):
    state = types.SimpleNamespace(frame=start)

    def noise(x, frame):
        for k in lc.comptime(range(200)):
            x = (x * 3 + k + frame) % 1009
        return x

    @lc.kernel
    def draw(out, frame):
        print("compiling")
        out[0] = noise(float(out[0]), frame) + state.frame

    out, expected = compiled_device.create_buffer(lc.f64, 1), 0.0
    for step in range(3):
        state.frame = start + step
        compiled_device.run(draw(out, step).dispatch(1))
        expected = noise(expected, step) + state.frame
    assert out[0] == expected
    assert capsys.readouterr().out == "compiling\n"
