"""The arguments of a program. A parameter is named `<role>_<type>`, and its role is one of:

shared                       read by every thread
own, mirrored, scattered     one element for each thread, at `i`, `-1 - i` and `order_i32[i]`
row                          a few elements for each thread
add, min, max, and, or, xor  changed by that atomic alone
results, final<variable>     zeros, for what the threads computed
uniform, python              a typed number, and a Python number
"""

import math

import numpy as np

import luisa_lang as lc
from tests.fuzz.dice import Dice

ROW_LENGTH = 3
SHARED_MINIMUM = 7

_ATOMICS = ("add", "min", "max", "and", "or", "xor")
_SPECIAL_FLOATS = (0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 3e38, -(2.0**31), 2.0**31, 2.0**63, 0.5)


class Argument:
    """An array, and the way in which the kernel sees it."""

    def __init__(self, storage, element, step):
        self.storage, self.element, self.step = storage, element, step

    def copy(self):
        return Argument(self.storage.copy(), self.element, self.step)

    @property
    def array(self):
        return self.storage[:: self.step]

    def on_host(self):
        return self.array if self.element is None else lc.view(self.array, self.element)


def arguments(program, namespace, call):
    """By name. Each depends on the seed and its own name only, so it outlives the program's reduction."""
    code = namespace["kernel"].function.__code__
    return {name: _argument(name, program, namespace, call) for name in code.co_varnames[: code.co_argcount]}


def _argument(name, program, namespace, call):
    dice, (role, type_name) = Dice(f"{program.seed} {name}"), name.split("_")
    if role == "python":
        return call[type_name == "float"]
    type = namespace.get(type_name) or getattr(lc, type_name)
    dtype, threads = np.dtype(type), program.threads
    if role == "uniform":
        return type(_number(dice, dtype))
    if role == "order":
        return Argument(np.array(dice.shuffled(range(threads)), dtype), None, 1)
    shapes = {"shared": (2 * threads + SHARED_MINIMUM,), "row": (threads, ROW_LENGTH)}
    shapes |= {"results": (program.slots, threads)} | dict.fromkeys(_ATOMICS, (ROW_LENGTH,))
    length, *rest = shapes.get(role, (threads,))
    step = dice.weighted({1: 18, 2: 1, -1: 1})
    storage = np.zeros((length * abs(step), *rest), dtype)
    if not role.startswith(("results", "final")) and not (role in _ATOMICS and dtype.kind == "f"):
        _fill(dice, storage)
    return Argument(storage, type if dtype.shape or dtype.names else None, step)


def _fill(dice, array):
    for name in array.dtype.names or ():
        _fill(dice, array[name])
    if not array.dtype.names:
        array.flat = np.array([_number(dice, array.dtype) for _ in range(array.size)], array.dtype)


def _number(dice, dtype):
    """Mostly small, so that comparisons go both ways, and otherwise from the edges of the type."""
    if dtype.kind == "b":
        return dice.chance(0.5)
    if dtype.kind == "f":
        if dice.chance(0.1):
            return dice.pick(_SPECIAL_FLOATS)
        return dice.between(-8, 16) / 2 if dice.chance(0.6) else (dice.uniform() - 0.5) * 600
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dice.chance(0.7):
        return dice.between(max(low, -4), 9)
    return (
        dice.pick([low, low + 1, high - 1, high]) if dice.chance(0.4) else low + dice.bits(8 * dtype.itemsize)
    )
