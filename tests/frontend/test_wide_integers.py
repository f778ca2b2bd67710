"""Python ints that need all 64 bits, as published hashes and random generators are written."""

import random

import numpy as np
import pytest

import luisa_lang as lc

MASK = 0xFFFFFFFFFFFFFFFF
SEEDS = np.array([0, 1, 12345, 2**63 - 1, 2**63, 2**63 + 77, 2**64 - 1], "u8")


def congruential(s):
    for _ in range(5):
        s = (s * 6364136223846793005 + 1) & MASK
    return s


def splitmix(s):
    z = (s + 0x9E3779B97F4A7C15) % 2**64
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
    return z ^ (z >> 31)


def xorshift(s):
    for _ in range(3):
        s = (s ^ (s << 13)) & MASK
        s ^= s >> 7
        s ^= (s << 17) & MASK
    return s


def fnv(s):
    h = 0xCBF29CE484222325
    for k in range(8):
        h = (h * 0x100000001B3) & MASK
        h ^= (s >> 8 * k) & 0xFF
    return h


def rotation(s):
    s &= MASK
    return ((s << 23) | (s >> 41)) & MASK


def uses(s):
    h = splitmix(s)
    small = (h % 100 - 200) * (h >> 60) + h // 2**50 + (h > 2**63) + isinstance(h, int) + len(f"{h}")
    return 10**6 + small + int(h / 2**64 * 1000) + int((h >> 11) * 2.0**-43) + h % (s % 7 + 1)


@pytest.mark.parametrize("function", [congruential, splitmix, xorshift, fnv, rotation, uses])
def test_a_generator(each, function):
    assert each(lambda s: function(int(s)), SEEDS, out=lc.u64) == [*map(function, SEEDS.tolist())]


def test_a_seed_that_changes(device):
    @lc.kernel
    def draw(out, seed):
        out[0] = splitmix(seed ^ int(lc.dispatch_id().x))

    out = device.create_buffer(lc.u64, 1)
    for seed in [*SEEDS.tolist(), 5]:
        device.run(draw(out, seed).dispatch(1))
        assert out[0] == splitmix(seed)


@pytest.mark.filterwarnings("ignore:apply keeps being recompiled")
def test_any_formula_is_exact_or_a_fault(compiled_device):
    dice = random.Random(0)

    def formula(depth):
        if depth == 0:
            return dice.choice(["x", "(x & MASK)", "(y & MASK)", "y", "0x9E3779B97F4A7C15"])
        a, b = formula(depth - 1), dice.choice([formula(depth - 1), "(y % 9 - 4 | 1)", "2**64"])
        forms = [f"{a} {symbol} {b}" for symbol in "+-*&|^"]
        return (
            f"({dice.choice([*forms, f'{a} >> 3', f'{a} // ({b} | 1)', f'{a} % ({b} | 1)', f'~{a} & MASK'])})"
        )

    @lc.kernel
    def apply(out, xs, ys, function):
        out[0] = function(int(xs[0]), int(ys[0])) % 1000003

    out, exact = compiled_device.create_buffer(lc.i64, 1), 0
    for function in [eval(f"lambda x, y: x % 1 + {formula(2)}") for _ in range(40)]:
        for x, y in [(3, 5), (2**63 + 9, -2), (2**64 - 1, 2**62), (7, -(2**63))]:
            xs, ys = (
                compiled_device.from_numpy(np.array([x], "u8")),
                compiled_device.from_numpy(np.array([y])),
            )
            try:
                compiled_device.run(apply(out, xs, ys, function).dispatch(1))
            except OverflowError:
                continue
            assert out[0] == function(x, y) % 1000003
            exact += 1
    assert exact > 40
