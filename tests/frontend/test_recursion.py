"""Recursion whose depth is known only at run time. Each function is run by CPython and compiled."""

from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees, compare

pytestmark = USES_HOST_ARRAYS


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def is_even(n):
    return n <= 0 or is_odd(n - 1)


def is_odd(n):
    return n > 0 and is_even(n - 1)


@lc.func
def gcd(a, b):
    return gcd(b, a % b) if b else a


@agrees
def test_calls_of_itself(n):
    return fibonacci(n % 14), ackermann(2, n % 5), gcd(n * 6, 84), fibonacci(5)


@pytest.mark.parametrize("decorator", [lambda f: f, lc.func, lc.trace])
def test_with_each_decorator(each, decorator):
    @decorator
    def factorial(n):
        result = 1 if n <= 1 else n * factorial(n - 1)
        return result

    assert each(factorial, [0, 5, 12]) == [1, 120, 479_001_600]


@agrees
def test_mutual_recursion(n):
    return is_even(n), is_odd(n + 1)


def queens(row, size, columns, left, right):
    if row == size:
        return 1
    count = 0
    for column in range(size):
        bit = 1 << column
        if (columns | left | right) & bit:
            continue
        count += queens(row + 1, size, columns | bit, (left | bit) << 1 & 255, (right | bit) >> 1)
    return count


@agrees
def test_a_call_inside_a_loop(n):
    return queens(0, n % 7, 0, 0, 0)


@dataclass
class Split:
    depth: int
    size: lc.float2


def largest(part):
    if part.size.x < 2:
        return None if part.depth % 2 else part
    one = largest(Split(part.depth + 1, part.size.yx / 2))
    return one or largest(Split(part.depth + 2, part.size / 3))


def light(depth, color):
    if depth <= 0:
        return lc.float3(1)
    result = light(depth - 1, color.yzx)
    result *= 0.5
    return result + color


@agrees
def test_objects_vectors_and_none(n):
    found = largest(Split(0, lc.float2(n * 3, 9)))
    return found.depth if found else -1, light(n % 9, lc.float3(1, 2, 4))


class Tally:
    def __init__(self):
        self.leaves = 0


@agrees
def test_state_outside_the_function(n):
    calls, tally, order, position = 0, Tally(), [], lc.int2(0)

    def visit(k):
        nonlocal calls
        calls += 1
        position.x += k
        if k < 2:
            tally.leaves += 1
            return
        visit(k - 2)
        order.append(k)
        visit(k // 2)

    visit(n % 12)
    return calls, tally.leaves, len(order), sum(k * at for at, k in enumerate(order)), position.x


def digits(n):
    parts = [0] * 20
    parts[n % 20] = n
    return 0 if n <= 0 else digits(n // 2) + parts[n % 20] + parts[3]


@agrees
def test_each_depth_has_its_own_arrays(n):
    return digits(n)


@agrees
def test_an_exception_leaves_the_recursion(n):
    def search(k):
        if k == 9:
            raise StopIteration(k + n)
        try:
            return 1 if k <= 0 else search(k - 2) + 12 // (k - 4)
        except ZeroDivisionError:
            return 12 // (k - 4)

    try:
        return search(n)
    except StopIteration as found:
        return -found.args[0]
    except ZeroDivisionError:
        return 1000


def total(values, low, high):
    if high - low == 1:
        return values[low]
    middle = (low + high) // 2
    return total(values, low, middle) + total(values, middle, high)


def halves(values):
    return (
        values[0]
        if len(values) == 1
        else halves(values[: len(values) // 2]) + halves(values[len(values) // 2 :])
    )


def test_over_an_array(device):
    @lc.kernel
    def sums(out, values):
        i = lc.dispatch_id().x
        out[i] = total(values, 0, i + 1) + halves(values[i:])

    values, out = np.arange(1, 41), np.zeros(40, int)
    device.run(sums(out, values).dispatch(40))
    assert out.tolist() == (values + values.sum()).tolist()


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


def test_the_limit_names_a_setting_that_helps(compiled_device, settings):
    @lc.kernel(checked=False)
    def descend(x):
        x[0] = depth_of(x[0])

    x = np.array([199, 200, 1500])
    compiled_device.run(descend(x).dispatch(1))
    with pytest.raises(RecursionError, match=r"200 calls.*lc\.settings\.max_call_depth"):
        compiled_device.run(descend(x[1:]).dispatch(1))
    settings(max_call_depth=2000)
    compiled_device.run(descend(x[2:]).dispatch(1))
    assert x.tolist() == [199, 200, 1500]


def test_a_recursion_that_never_returns(compiled_device):
    def forever(n):
        if n < 0:
            raise ValueError("negative")
        return forever(n + 1)

    @lc.kernel
    def run(x):
        x[0] = forever(x[0])

    with pytest.raises(RecursionError):
        compiled_device.run(run(np.array([0])).dispatch(1))


def test_derivatives(each):
    def power(x, n):
        if n < 1:
            return 1.0
        half = power(x, n // 2)
        return half * half * (x if n % 2 else 1)

    assert each(lambda x, n: lc.grad(power)(x, n), [2.0, 3.0, 2.0], [5, 2, 0]) == [80, 6, 0]
    assert each(lambda x, n: lc.jvp(lambda y: power(y, n), (x,), (1.0,))[1], [2.0], [10]) == [5120]


def test_changing_an_argument_is_refused_with_advice_that_works(each):
    def shrink(v, keep):
        v = keep(v)
        v *= 0.5
        return v.x if v.x < 1 else shrink(v.yx, keep) + v.x

    with pytest.raises(lc.CompileError, match=r"lc\.copy"):
        each(lambda x: shrink(lc.double2(x), lambda v: v), [8.0])
    assert each(lambda x: shrink(lc.double2(x), lc.copy), [8.0]) == [7.5]


def branches(depth):
    options = [(k, k * depth) for k in range(depth % 3 + 1)]
    return depth if depth <= 0 else branches(depth - 1) + options[-1][1]


def test_large_frames_lower_the_depth_and_the_advice_works(compiled_device, settings):
    @lc.kernel
    def descend(x):
        x[0] = branches(x[0])

    x = np.array([50, 150])
    compiled_device.run(descend(x).dispatch(1))
    with pytest.raises(RecursionError, match="max_list_length"):
        compiled_device.run(descend(x[1:]).dispatch(1))
    settings(max_list_length=8)
    compiled_device.run(descend(x[1:]).dispatch(1))
    assert x.tolist() == [branches(50), branches(150)]


def add_up(xs):
    return xs[0] + add_up(xs[1:]) if xs else 0


@agrees
def test_a_call_passes_a_new_list(n):
    return add_up([k for k in range(n)])


def merge_sort(xs):
    if len(xs) <= 1:
        return xs
    left, right = merge_sort(xs[: len(xs) // 2]), merge_sort(xs[len(xs) // 2 :])
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]


@agrees
def test_merge_sort(n):
    return sum(k * x for k, x in enumerate(merge_sort([k * 7 % 11 for k in range(n)])))


def paths(path, left):
    if left <= 0:
        return sum(k * step for k, step in enumerate(path))
    return paths(path + [1], left - 1) + paths([*path, 2], left - 2)


@agrees
def test_a_path_grows_with_the_depth(n):
    return paths([], n % 7)


def test_a_stack_that_is_small_enough_for_registers(compiled_device, settings):
    settings(max_call_depth=16)
    compare(compiled_device, lambda n: add_up([k for k in range(n % 4)]) + depth_of(n % 5))


@agrees
def test_functions_of_one_cycle_return_different_types(n):
    def digits(k):
        return (k, 0) if k < 2 else (digits(k // 2)[0] + 1, weight(k // 3) % 2)

    def weight(k):
        return 1 if k < 2 else weight(k // 2) + digits(k - 1)[1]

    return weight(int(n)), sum(digits(int(n)))


def test_a_result_that_is_the_callers_own_vector_is_not_changed_as_a_copy(compiled_device):
    def change(n, make):
        mine = lc.int2(2)

        def find(depth):
            return find(depth - 1) if depth > 0 else mine

        found = make(find(n % 9))
        found += 1
        return mine.x

    with pytest.raises(lc.CompileError, match="also held elsewhere"):
        compare(compiled_device, lambda n: change(n, lambda v: v))
    compare(compiled_device, lambda n: change(n, lc.copy))


def counts_below(depth, n):
    counts = [0] * 3
    if depth <= 0:
        return counts
    counts[n % 3] = n
    return [sum(counts_below(depth - 1, n + 1)), counts[1]]


@agrees
def test_a_result_is_a_list_with_run_time_stores(n):
    return sum(counts_below(n % 4, int(n)))


def total_of(items):
    total = 0
    for item in items:
        total += item
    return total


def rotated_sum(depth, items):
    return total_of(items) if depth <= 0 else 1 + rotated_sum(depth - 1, [*items[1:], items[0] + 1][::-1])


@agrees
def test_a_helper_at_the_bottom_is_not_taken_for_the_recursion(n):
    def sums():
        yield n
        yield rotated_sum(n % 4, [k for k in range(n % 3 + 1)])

    return total_of(sums())
