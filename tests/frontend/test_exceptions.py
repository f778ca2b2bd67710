"""`try`, `with` and `yield from` in kernels. Each function is run by CPython and compiled."""

import contextlib
import math
import types

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees

pytestmark = USES_HOST_ARRAYS

TABLE = (10, 20, 30, 40)


class TooLarge(ValueError):
    def __init__(self, value):
        super().__init__("too large", value)
        self.value = value


def checked(n):
    if n > 5:
        raise TooLarge(n)
    if n < 0:
        raise KeyError(n)
    return 12 // n


@agrees
def test_our_own_faults_are_caught(n):
    try:
        r = TABLE[n] + 100 // n
    except IndexError:
        r = -1
    except ZeroDivisionError:
        r = -2
    return r


@agrees
def test_an_exception_keeps_its_class_and_its_values(n):
    try:
        return checked(n)
    except TooLarge as error:
        return error.value, error.args[1], isinstance(error, ValueError)
    except (LookupError, ArithmeticError) as error:
        return isinstance(error, KeyError)


@agrees
def test_else_and_finally(n):
    steps = 0
    try:
        steps += 1
        checked(n)
        steps += 10
    except Exception:
        steps += 100
    else:
        steps += 1000
    finally:
        steps *= 2
    return steps


@agrees
def test_a_handler_continues_or_breaks(n):
    total = 0
    for k in range(-2, n):
        try:
            total += checked(k)
        except ZeroDivisionError:
            continue
        except TooLarge:
            break
        except KeyError:
            total -= 1
        total += 100
    return total


@agrees
def test_finally_runs_on_every_way_out(n):
    count = k = 0
    while k < n:
        k += 1
        try:
            try:
                if k == 2:
                    continue
                if k == 7:
                    break
                count += 6 // (k - 4)
            finally:
                count += 10
        except ArithmeticError:
            count += 1000
    return count


@agrees
def test_finally_overrides_a_result_and_an_exception(n):
    def f():
        try:
            return checked(n)
        finally:
            if n > 8 or n == 2:
                return -5

    def g():
        try:
            if n == 3:
                return 1
            checked(n)
        finally:
            raise OverflowError

    try:
        first = f()
    except Exception:
        first = -6
    try:
        return g()
    except OverflowError:
        return first


@agrees
def test_raising_again_and_raising_another(n):
    try:
        try:
            return checked(n)
        except KeyError:
            raise
        except TooLarge as error:
            raise IndexError(error.value + 1) from error
    except IndexError as error:
        return error.args[0]
    except:  # noqa: E722
        return -9


@agrees
def test_in_an_unrolled_loop_and_a_comprehension(n):
    k, found = 77, 0
    for divisor in (n, n - 1, n - 2):
        try:
            found += sum([6 // (divisor + k) for k in range(2)])
        except ZeroDivisionError:
            found += k
    return found


@agrees
def test_what_is_known_at_compile_time(n):
    try:
        table = {"a": 1}["b"]
    except KeyError:
        table = int("5")
    try:
        int("five")
    except ValueError:
        table += n
    return table


@agrees
def test_math_none_and_assert(n):
    results = []
    for f in (lambda: math.isqrt(n), lambda: (n if n > 2 else None) + 1, lambda: int(math.log2(n & 4))):
        try:
            assert n != 6
            result = f()
        except (ValueError, TypeError):
            result = -1
        except AssertionError:
            result = -2
        results.append(result)
    return results


@lc.func
def divide(a, b):
    return a // b


@agrees
def test_a_fault_inside_a_func(n):
    try:
        return divide(7, n), divide(n, n - 1)
    except ZeroDivisionError:
        return divide(n, 2)


@agrees
def test_a_generator_raises_into_its_consumer(n):
    def items():
        for k in range(n):
            yield 12 // (k - 3)

    total = 0
    try:
        for item in items():
            try:
                total += 24 // (item + 6)
            except ZeroDivisionError:
                total += 1000
    except ZeroDivisionError:
        total = -total
    return total


class Counting:
    def __init__(self):
        self.entered = self.failed = 0

    def __enter__(self):
        self.entered += 1
        return self.entered

    def __exit__(self, cls, error, traceback):
        self.failed += traceback is not None
        return cls is ZeroDivisionError


@agrees
def test_the_users_own_manager(n):
    manager, total = Counting(), 0
    try:
        for k in range(n):
            with manager as count:
                total += count * checked(k)
    except TooLarge:
        total = -total
    with contextlib.suppress(KeyError, TooLarge, ZeroDivisionError):
        total += checked(n)
    return total, manager.entered, manager.failed


@agrees
def test_yield_from(n):
    def inner():
        yield from range(n)
        return n * 2

    def outer():
        doubled = yield from inner()
        yield from (doubled, 5)

    return sum(outer())


@agrees
def test_ndrange_with_run_time_bounds(n):
    return sum(i * 10 + j for i, j in lc.ndrange(n % 4, (1, n)))


def test_an_uncaught_exception_names_the_line_that_raised_it(each):
    def f(n):
        try:
            return checked(n)
        except KeyError:
            return 0
        finally:
            n += 1

    with pytest.raises(ZeroDivisionError) as caught:
        each(f, np.int32([1, 0]))
    assert "12 // n" in "\n".join(
        [str(caught.value), *getattr(caught.value, "__notes__", []), *map(str, caught.traceback)]
    )


def test_a_message_can_be_printed(device, capsys):
    @lc.kernel
    def report(x):
        try:
            if x[0] > 0:
                raise ValueError(f"{x[0]} is positive")
            x[0] = checked(x[0])
        except Exception as error:
            print(type(error).__name__, error)

    for value in (3, -2):
        device.run(report(np.array([value], "i4")).dispatch(1))
    assert capsys.readouterr().out.startswith("ValueError 3 is positive\nKeyError ")


@pytest.mark.parametrize(
    "beyond",
    [
        lambda n: int(n) ** 70,
        lambda n: int(float(n) * 1e30),
        lambda n: (-float(n)) ** 0.5,
        lambda n: pow(n, -1, 7),
    ],
)
def test_a_limit_that_cpython_lacks_passes_every_handler(compiled_device, beyond):
    @lc.kernel
    def swallow(x):
        try:
            x[1] = beyond(x[0]) > 0
        except Exception:
            x[1] = 5

    with pytest.raises((OverflowError, ValueError)):
        compiled_device.run(swallow(np.array([3, 0])).dispatch(1))


def test_a_refusal_passes_every_handler():
    @lc.kernel
    def swallow(x):
        try:
            x[0] = (x * 2)[0]
        except Exception:
            x[0] = 5

    with pytest.raises(lc.CompileError, match="whole arrays"):
        swallow(np.zeros(2))


def test_an_unchecked_kernel_still_catches(each):
    def f(n):
        try:
            return TABLE[n]
        except IndexError:
            return -1

    assert each(f, np.int32([1, 400, -1]), checked=False) == [20, -1, 40]


def test_a_handler_that_nothing_reaches_costs_nothing():
    def plain(x):
        x[0] = lc.f32(1) + 2

    def guarded(x):
        y = 0
        try:
            y = lc.f32(1) + 2
        finally:
            x[0] = y

    texts = [lc.kernel(f)(np.zeros(1, "f4")).ir().replace(f.__name__, "") for f in (plain, guarded)]
    assert [*map(len, map(str.splitlines, texts))] == [len(texts[0].splitlines())] * 2


def test_the_derivative_follows_the_handler(each):
    def f(x):
        try:
            return math.sqrt(x)
        except ValueError:
            return 3 * x

    assert each(lc.grad(f), [4.0, -1.0]) == [0.25, 3]


def test_yield_inside_try_is_refused_with_advice_that_works(each):
    def inside(n):
        try:
            yield 6 // n
        except ZeroDivisionError:
            yield 0

    def after(n):
        try:
            item = 6 // n
        except ZeroDivisionError:
            item = 0
        yield item

    with pytest.raises(lc.CompileError, match="yield it afterwards"):
        each(lambda n: sum(inside(n)), [0, 2])
    assert each(lambda n: sum(after(n)), [0, 2]) == [0, 3]


@agrees
def test_misusing_one_option_of_a_union_is_caught(n):
    value, total = (n, n) if n > 4 else lc.int2(n) if n > 1 else n, 0
    for use in (lambda: value.x, lambda: value[1], lambda: (value + 1, 2)[1], lambda: 3 if value == 2 else 4):
        try:
            total = total * 10 + use()
        except (AttributeError, TypeError):
            total = total * 10 + 9
    return total


@agrees
def test_a_handler_sees_what_was_made_and_changed_inside_try(n):
    def make_counter():
        count = 0

        def bump():
            nonlocal count
            count += 1
            return count

        return bump

    try:
        manager, bump = Counting(), make_counter()
        for k in range(2):
            manager.entered += bump() + 6 // (n - k)
    except ZeroDivisionError:
        pass
    return manager.entered, bump()


def test_no_handler_catches_a_limit_of_a_library(compiled_device):
    @lc.kernel(heap_size=256)
    def parse(x):
        try:
            x[0] = int("\N{ARABIC-INDIC DIGIT THREE}" * x[0])
        except ValueError:
            x[0] = -1

    with pytest.raises(ValueError, match="ASCII"):
        compiled_device.run(parse(np.array([2])).dispatch(1))


@agrees
def test_a_handler_reads_a_value_of_a_raise_that_never_runs(n):
    n, offset = int(n), 0
    try:
        try:
            return 12 // (n + offset)
        finally:
            if (n + offset) % 5 == 2:
                raise ValueError(1)
            if (n + offset) % 5 == 2:
                raise ValueError(12 // ((n + 1) % 3))
    except ValueError as error:
        return error.args[0] % 97
    except ZeroDivisionError:
        return -1


@agrees
def test_an_exception_keeps_no_iterator_alive_while_lists_are_compared(n):
    box, empty, table = types.SimpleNamespace(items=[n, 2]), [], {"odd": n, "even": None}

    def compare(depth):
        if depth <= 0:
            return empty.pop()
        table["odd" if empty < box.items else "even"] = table["odd"]

    try:
        return 1 + compare(int(n) % 4)
    except Exception:
        return table["odd"]
