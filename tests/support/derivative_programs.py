"""Random differentiable programs in f64, whose derivatives are compared with finite differences.

A seed gives a function, for forward and reverse mode against CPython. Every fourth gives kernels for a tape.
`python -m tests.support.derivative_programs DEVICE FIRST COUNT` checks more of them than the test suite does.
"""

import math
import random
import sys

import numpy as np

import luisa_lang as lc

STEP, TOLERANCE, SIZE, THREADS = 1e-6, 2e-5, 20, 9

# All stay small, so that loops do not overflow, and most are contractions, so that few programs are chaotic.
UNARY = [
    "lc.sin({})", "math.cos({})", "lc.tanh({})", "lc.atan({})", "math.erf({})", "lc.exp(-{}**2)",
    "abs({})", "-{}",
    "lc.sqrt(1 + {}**2)", "lc.log(1 + {}**2)", "lc.asinh({})", "lc.smoothstep(-2, 3, {})", "lc.fract({})",
    "root({})", "lc.where((t := {}) > 0, lc.log(t + 1) * lc.sqrt(t), t / 2)", "squashed({})",
]  # fmt: skip
BINARY = [
    "({} + {}) / 2", "({} - {}) / 2", "{} * lc.sin({})", "{} / (2 + {}**2)", "min({}, {})", "lc.max({}, {})",
    "lc.atan2({}, 2 + {}**2)", "math.hypot({}, {}) / 2",
    "(1.5 + lc.sin({})) ** lc.cos({})", "first_fit({}, {})",
]  # fmt: skip
HELPERS = """
@lc.func
def root(x):
    if x <= 0:
        return x * 0.5
    return lc.sqrt(x + 1) * lc.tanh(lc.log(x + 1))

@lc.func
def first_fit(x, y):
    for n in range(6):
        x = lc.sin(x) * 0.8 + y * 0.1
        if x * x < 0.1:
            return x + n * 0.1
    return x

@lc.func
def mix(v, x):
    v.x, v.yz = v.x * lc.cos(x), v.zy * 0.7 + lc.sin(x) * 0.1

@lc.custom_vjp
def squashed(x):
    return x / lc.sqrt(1 + x * x)

@squashed.defvjp
def _(x, weight):
    return weight * (1 - squashed(x) ** 2) ** 1.5
"""


class Writer:
    """A kernel's threads have rows of `own` to themselves, read `table`, and add to `sums`."""

    def __init__(self, dice, is_kernel):
        self.dice, self.is_kernel, self.lines, self.counters, self.names = dice, is_kernel, [], [], 0
        self.length = dice.choice([5, SIZE])

    def index(self, length):
        counter = self.dice.choice([*self.counters * 2, *["i"] * self.is_kernel, str(self.dice.randrange(9))])
        data = f"int(abs({self.dice.choice('abc')}) * 7 + 0.37)"
        return f"{self.dice.choice([counter, f'({counter} * 3 + 1)', data])} % {length}"

    def place(self):
        places = [*"abc", "v.x", "v.z", f"v[{self.index(3)}]", f"array[{self.index(self.length)}]"]
        return self.dice.choice(
            places + ["own[i, 0]", "own[i, 2]", f"own[i, {self.index(4)}]"] * self.is_kernel
        )

    def number(self, depth=2):
        dice, roll = self.dice, self.dice.random()
        if depth == 0 or roll < 0.2:
            others = [f"{dice.uniform(-1, 1):.3f}", "lc.length(v) / 2"]
            others += ["table[i]", f"table[{self.index(SIZE)}]"] * self.is_kernel
            return f"({dice.choice(others) if dice.random() < 0.3 else self.place()})"
        if roll < 0.27:
            return f"({self.number(depth - 1)} if {self.condition()} else {self.number(depth - 1)})"
        return (
            "(" + dice.choice(UNARY + BINARY * 2).format(self.number(depth - 1), self.number(depth - 1)) + ")"
        )

    def condition(self):
        if self.counters and self.dice.random() < 0.4:
            return f"{self.dice.choice(self.counters)} % {self.dice.randint(2, 7)} == 1"
        return f"{self.number(0)} {self.dice.choice('<>')} {self.dice.uniform(-0.7, 0.7):.5f}"

    def result(self):
        return (
            "return"
            if self.is_kernel
            else f"return lc.double2({self.number(1)} + a + v.y, {self.number()} + b * c)"
        )

    def block(self, depth):
        for _ in range(self.dice.randint(1, 3) + 3 * (depth == 1)):
            self.statement(depth)

    def statement(self, depth):
        dice, roll = self.dice, self.dice.random() + 0.4 * (depth > 3)

        def write(text, deeper=0):
            self.lines.append("    " * (depth + deeper) + text)

        if roll < 0.14:
            write(f"if {self.condition()}:")
            self.block(depth + 1)
            if dice.random() < 0.5:
                write("else:")
                self.block(depth + 1)
        elif roll < 0.3:
            self.names += 1
            name, count = f"k{self.names}", dice.choice([0, 1, 3, 7] + [40, 150] * (not self.counters))
            bounds = [
                f"{count}",
                f"{count} + n - 3",
                f"n + {count}, 2, -2",
                f"{count} + int(abs(a) * 3 + 0.37) % 4",
            ]
            if dice.random() < 0.3:
                write(f"{name} = 0")
                write(f"while {name} < {count} and {dice.choice(['True', self.condition()])}:")
                write(f"{name} += 1", 1)
            else:
                write(f"for {name} in range({dice.choice(bounds)}):")
            self.counters.append(name)
            self.block(depth + 1)
            self.counters.pop()
        elif roll < 0.4:
            write(f"if {self.condition()}:")
            write(dice.choice([self.result(), *["break", "continue"] * 2 * bool(self.counters)]), 1)
        elif roll < 0.5:
            add = f"lc.atomic_add(sums, {self.index(SIZE)}, {self.number()} / 50)"
            write(
                dice.choice(
                    [
                        f"mix(v, {self.number(1)})",
                        "v = v.yzx * 0.9",
                        "a, b = b, a",
                        *[add] * 3 * self.is_kernel,
                    ]
                )
            )
        elif roll < 0.6:
            write(f"{self.place()} += {self.number()} / 50")
        else:
            write(f"{self.place()} = {self.number()}")

    def source(self, name):
        self.block(1)
        if self.is_kernel:
            head = f"@lc.kernel\ndef {name}(own, table, sums, n):\n    i = lc.dispatch_id().x\n"
            head += "    a, b, c, v = own[i, 1], table[i], table[-1], lc.double3(own[i, 0], 0.3, table[0])\n"
            tail = f"    own[i, 3] = {self.number(1)} + a / 2"
        else:
            head, tail = f"def {name}(a, b, v, n):\n    c, v = a * b, lc.copy(v)\n", "    " + self.result()
        head += f"    array = lc.Array[lc.f64, {self.length}]()\n    array[1], array[2] = a, v.z\n"
        return head + "\n".join([*self.lines, tail, ""])


def program(seed):
    dice, names = random.Random(seed), {"lc": lc, "math": math}
    source = "".join(Writer(dice, name != "f").source(name) for name in ("f", "first", "second"))
    exec(HELPERS + source, names)
    return source, names


def slope(function):
    """At 0, or None if a kink or chaos makes differences useless there."""
    coarse, fine = ((function(step) - function(-step)) / (2 * step) for step in (STEP * 4, STEP))
    is_smooth = np.allclose(coarse, fine, TOLERANCE / 4, TOLERANCE / 100) and np.abs(fine).max() < 1e4
    return fine if is_smooth else None


def require_close(found, expected, what, tolerance=TOLERANCE):
    assert np.allclose(found, expected, tolerance, tolerance / 20), f"{what}: {found}, not {expected}"


def check_function(f, random, device, is_second_order):
    def g(x):
        return f(x[0], x[1], lc.double3(x[2], x[3], x[4]), lc.i32(3))

    def weighted(x):
        return lc.dot(g(x), weights)

    @lc.kernel
    def derive(points, direction, out):
        i = lc.dispatch_id().x
        x, u = points[i], direction[0]
        out[i, 0], out[i, 1] = lc.jvp(weighted, (x,), (u,))[1], lc.dot(lc.grad(weighted)(x), u)
        if is_second_order:
            out[i, 2] = lc.dot(lc.jvp(lc.grad(weighted), (x,), (u,))[1], u)
            out[i, 3] = lc.dot(lc.grad(lambda y: lc.dot(lc.grad(weighted)(y), u))(x), u)

    def run(points):
        out = device.create_buffer(lc.f64, (len(points), 4))
        device.run(
            derive(device.from_numpy(points, vector), device.from_numpy([u], vector), out).dispatch(
                len(points)
            )
        )
        return out.numpy()

    vector, weights = lc.Vector[lc.f64, 5], lc.double2(*random.uniform(0.5, 1, 2))
    points, u = random.uniform(-1, 1, (THREADS, 5)), random.uniform(-1, 1, 5)
    found = run(points)
    require_close(found[:, 0], found[:, 1], "forward against reverse", 1e-8)
    require_close(found[:, 2], found[:, 3], "second derivatives", 1e-7)
    expected = slope(lambda step: float(weighted(vector(*points[0] + step * u))))
    if expected is not None:
        require_close(found[0, 1], expected, "reverse against CPython's differences")
    if is_second_order and (curvature := slope(lambda step: run(points + step * u)[:, 1])) is not None:
        require_close(found[:, 2], curvature, "second derivatives against differences")
    return expected is not None


def check_tape(first, second, random, device, has_checkpoints):
    def run(arrays):
        own, table, sums = buffers = [*map(device.from_numpy, arrays)]
        with lc.Tape(has_checkpoints) as tape:
            for kernel, read, added in [(first, table, sums), (second, sums, table)] * 2:
                device.run(kernel(own, read, added, lc.i32(3)).dispatch(THREADS))
        return tape, buffers

    def loss(step):
        _, buffers = run([x + step * u for x, u in zip(start, direction)])
        return sum((buffer.numpy() * weight).sum() for buffer, weight in zip(buffers, weights))

    start, direction, weights = (
        [random.uniform(-1, 1, n) for n in [(THREADS, 4), SIZE, SIZE]] for _ in range(3)
    )
    tape, buffers = run(start)
    left = [buffer.numpy() for buffer in buffers]
    gradients = tape.gradient(buffers, buffers, weights)
    assert all((buffer.numpy() == values).all() for buffer, values in zip(buffers, left)), (
        "the buffers changed"
    )
    if (expected := slope(loss)) is not None:
        require_close(sum((x.numpy() * u).sum() for x, u in zip(gradients, direction)), expected, "the tape")
    return expected is not None


def check(seed, device):
    """Whether finite differences could judge the function, and the tape."""
    (source, names), random = program(seed), np.random.default_rng(seed)
    try:
        return (
            check_function(names["f"], random, device, is_second_order=seed % 5 == 0),
            seed % 4 == 0 and check_tape(names["first"], names["second"], random, device, seed % 3 == 0),
        )
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise


if __name__ == "__main__":
    name, first, count = sys.argv[1], *map(int, sys.argv[2:])
    judged, failed = np.zeros(2, int), 0
    for seed in range(first, first + count):
        try:
            judged += check(seed, lc.Device(name))
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(f"{failed} of {count} failed; differences judged {judged[0]} functions and {judged[1]} tapes")
    sys.exit(bool(failed))
