"""`@lc.func` against `@lc.trace`, generic functions and pytrees, and code without source."""

import marshal
import sys

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.oracle import agrees, compare

INTRODUCTION = """
@lc.struct
class AABB:
    min: lc.float3
    max: lc.float3

    @lc.trace
    def __init__(self, min: lc.float3, max: lc.float3):
        self.min = min
        self.max = max

    @lc.trace
    def size(self) -> lc.float3:
        return self.max - self.min

aabb = AABB(lc.float3(0.0, 0.0, 0.0), lc.float3(1.0, 1.0, 1.0))
size = aabb.size()
buf_aabb = device.create_buffer(AABB, 1)
buf_aabb[0] = aabb
buf_size = device.create_buffer(lc.float3, 1)

@lc.kernel
def compute_aabb_size(aabb_buf: lc.Buffer[AABB], size_buf: lc.Buffer[lc.float3]):
    i = lc.dispatch_id().x
    aabb = aabb_buf[i]
    size_buf[i] = aabb.size()

stream = device.create_stream()
stream.submit([compute_aabb_size(buf_aabb, buf_size).dispatch(1)]).synchronize()
print(f"AABB size: {buf_size[0]}")
"""

VECOP = """
@lc.kernel
def vecop(a: lc.Buffer[lc.float3], b: lc.Buffer[lc.float3], c: lc.Buffer[lc.float3], op: Op):
    i = lc.dispatch_id().x
    va = a[i]
    vb = b[i]
    if lc.comptime(op == '+'):
        print('Adding vectors')
        c[i] = va + vb
    elif lc.comptime(op == '-'):
        c[i] = va - vb
    elif lc.comptime(op == '*'):
        c[i] = va * vb
    elif lc.comptime(op == '/'):
        c[i] = va / vb
    else:
        raise ValueError(f"Unsupported operation: {op}")
"""


def test_a_program_without_source(device, capsys):
    bytecode_only = marshal.loads(marshal.dumps(compile(INTRODUCTION, "<no such file>", "exec")))
    exec(bytecode_only, {"lc": lc, "device": device})
    assert capsys.readouterr().out == "AABB size: (1.0, 1.0, 1.0)\n"


def test_a_kernel_specialised_by_a_string(compiled_device, capsys):
    alias = "type Op" if sys.version_info >= (3, 12) else "Op"
    names = {"lc": lc}
    exec(f"from typing import Literal\n{alias} = Literal['+', '-', '*', '/']\n{VECOP}", names)
    x, y = np.random.default_rng(1).uniform(1, 2, (2, 1024, 3)).astype("f4")
    a, b, c = (compiled_device.from_numpy(array, lc.float3) for array in (x, y, x))
    for op, expected in [("+", x + y), ("-", x - y), ("*", x * y), ("/", x / y), ("+", x + y)]:
        compiled_device.create_stream().submit([names["vecop"](a, b, c, op=op).dispatch(1024)]).synchronize()
        assert np.array_equal(c.numpy(), expected)
    assert capsys.readouterr().out == "Adding vectors\n"
    with pytest.raises(ValueError, match="Unsupported operation: %"):
        names["vecop"](a, b, c, "%")


@lc.func
def _first_by_value(pair):
    return pair[0]


@lc.trace
def _first_by_reference(pair):
    return pair[0]


@agrees
def test_func_returns_a_value_and_trace_a_reference(n):
    m = lc.Array[lc.int2, 2]()
    _first_by_value(m).x = n
    _first_by_reference(m).y = n
    return m[0]


@lc.func
def _nearer(a, b):
    if abs(a.x) < abs(b.x):
        return a
    return b


@agrees
def test_func_chooses_between_its_arguments(n):
    a, b = lc.int2(n, 1), lc.int2(4, 2)
    chosen = _nearer(a, b)
    chosen.y = 9
    return chosen, a, b


@lc.func
def _apply_twice(function, x):
    return function(function(x))


@lc.func
def _push(items, x):
    items.append(x)
    return items


@agrees
def test_func_takes_closures_and_changes_containers(n):
    items = []
    _push(items, n).append(2)
    return _apply_twice(lambda x: x * n + 1, 2), _apply_twice(abs, n), items


def test_trace_allows_one_run_time_return(compiled_device):
    @lc.trace
    def single(x, mode):
        if lc.comptime(mode == "keep"):
            return x
        y = -x if x < 0 else x
        return y

    @lc.trace
    def double(x):
        if x < 0:
            return -x
        else:
            return x

    @lc.trace
    def looping(x):
        for k in range(x):
            return k
        raise ValueError

    compare(compiled_device, lambda n: (single(n, "keep"), single(n, "abs"), double(-3)))
    with pytest.raises(lc.CompileError, match="cannot choose between its returns"):
        compare(compiled_device, double)
    with pytest.raises(lc.CompileError, match="inside a run-time loop"):
        compare(compiled_device, looping)


def test_one_device_function_for_each_signature(compiled_device):
    @lc.func
    def accumulate(v, x):
        v.x += x
        return v.x * 2

    @lc.kernel
    def many(a, b, out):
        local = lc.float2()
        for k in lc.comptime(range(10)):
            out[0] += accumulate(a[k], lc.f32(k)) + accumulate(b[k], out[1])
            out[1] += accumulate(local, lc.f32(1)) + accumulate(local, lc.i32(k))

    a, b = (compiled_device.create_buffer(lc.float2, 10) for _ in range(2))
    bound = many(a, b, compiled_device.create_buffer(lc.f32, 2))
    assert bound.ir().count("func accumulate") == 3  # an element, a local, and a local with an i32
    compiled_device.run(bound.dispatch(1))
    assert a.numpy()[:, 0].tolist() == list(range(10))


def test_a_large_function_stays_a_function(compiled_device):
    @lc.func
    def stir(v, table, n):
        for k in lc.comptime(range(150)):
            v.x = (v.x * 3 + v.y + k) % 1009
            v.y ^= table[k % 20]
        assert n != 99
        if n > 4:
            return v.x
        return v.y

    def function(n):
        v, table = lc.int2(n, 1), lc.Array[lc.i32, 20]()
        table[n % 20] = n
        first = stir(v, table, n)
        return first, stir(v, table, n + 1) if n % 2 else 0, v

    compare(compiled_device, function)
    with pytest.raises(AssertionError):
        compare(compiled_device, function, [1, 99])


@lc.pytree
class Tree:
    v: lc.float3
    arr: list[lc.int32]


@lc.func
def _weigh(tree):
    s = lc.float3(0.0, 0.0, 0.0)
    for i in lc.comptime(range(len(tree.arr))):
        s += tree.v * lc.float32(tree.arr[i])
    return s


def test_pytrees_select_by_shape_and_pass_their_leaves(device, capsys):
    @lc.kernel
    def weigh(tree, outputs):
        lc.comptime(print("compiled for", len(tree.arr)))
        outputs["first"][0] = _weigh(tree)

    out = device.create_buffer(lc.float3, 1)
    for scale, items in [(1, [1, 2, 3]), (2, [4, 5]), (3, [6, 7])]:
        tree = Tree(lc.float3(1, 2, 3) * scale, [lc.int32(item) for item in items])
        bound = weigh(tree, {"first": out})
        printed = capsys.readouterr().out
        assert printed == ("" if scale == 3 else f"compiled for {len(items)}\n")
        device.run(bound.dispatch(1))
        capsys.readouterr()
        assert list(out[0]) == list(_weigh(tree)) == [scale * k * sum(items) for k in (1, 2, 3)]


@agrees
def test_a_pytree_made_in_a_kernel(n):
    return _weigh(Tree(lc.float3(n), [n, 2])), Tree(arr=[]).v


def test_generic_functions_keep_their_types_on_the_host():
    add = lc.func(lambda a, b: a + b)
    assert type(add(lc.f32(1), lc.f32(2))) is lc.f32
    assert (
        repr(add(np.uint8(200), np.uint8(100))) == "44" and type(add(np.int16(1), b=np.uint16(1))) is lc.i32
    )


def test_kernels_are_methods_too(device):
    class Simulation:
        def __init__(self):
            self.state, self.rate = device.create_buffer(lc.f32, 3), 0.5

        @lc.kernel
        def step(self):
            self.state[lc.dispatch_id().x] += self.rate

    simulation = Simulation()
    for simulation.rate in (0.5, 1.0, 2.0):
        device.run(simulation.step().dispatch(3))
    assert simulation.state.numpy().tolist() == [3.5] * 3


def test_an_array_first_read_on_one_path_serves_all(device):
    table = device.from_numpy(np.arange(10, 15, dtype="i4"))

    @lc.func
    def wrapped(i):
        return table[i % len(table)]

    @lc.kernel
    def gather(out):
        i = lc.dispatch_id().x
        if i == 0:
            out[i] = wrapped(i + 1) + len(other)
        out[i] += table[i] + len(other)

    other, out = device.create_buffer(lc.u8, 100), device.create_buffer(lc.i32, 2)
    device.run(gather(out).dispatch(2))
    assert out.numpy().tolist() == [221, 111]


@lc.trace
def _halved(n):
    while n > 4 and n % 2 == 0:
        n //= 2
    else:
        n += 1
    return n


@lc.trace
def _doubled(n):
    while 0 < n < 20:
        n *= 2
    return n + 1


@agrees
def test_trace_may_return_after_a_while_loop(n):
    return _halved(n), _doubled(n)
