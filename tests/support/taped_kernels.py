"""Compares a tape with finite differences, on random kernels that cooperate, allocate and race.

python -m tests.support.taped_kernels DEVICE FIRST_SEED COUNT
"""

import random
import sys

import numpy as np

import luisa_lang as lc
from luisa_lang import fields as F

SIZE = 64
FEATURES = {
    "plain": [],
    "warps": [
        "{v} = {v} * 0.5 + lc.warp_active_sum({e}) / 40",
        "{v} = lc.sin(lc.warp_prefix_sum({e}) / 8) + {w}",
        "{v} += lc.warp_active_{extreme}({e} + x[i]) / 4",
    ],
    "shared": [
        "lc.sync_block()\ntile[own] = {e}\nlc.sync_block()\n{v} = lc.sin({v} + tile[({n}) % 32])",
        "lc.sync_block()\nlc.atomic_add(tile, ({n}) % 32, ({e}) / 8)\n"
        "lc.sync_block()\n{v} += lc.cos(tile[own])",
        "{v} = {v} * 0.5 + lc.sin(lc.warp_read_lane({e}, ({n}) % 32))",
        "lc.sync_block()\ny[i] = {e}\nlc.sync_block()\n{v} += lc.sin(y[i ^ 3])\nlc.sync_block()",
    ],
    "heap": [
        "items.append({e})",
        "items.insert({n}, {e})",
        "{v} = lc.sin({v} + items[({n}) % len(items)])",
        "if len(items) > 1:\n    {v} += lc.sin(items.pop(({n}) % len(items)))",
        "with lc.heap_scope():\n    cells = lc.malloc(lc.f64, 3)\n"
        "    cells[({n}) % 3] += {e}\n    {v} += lc.sin(cells[1])",
    ],
    "slots": [
        "slot = lc.atomic_add(count, 0, 1)\npacked[slot], owners[slot] = {e}, ({n}) % 64",
        "lc.atomic_add(y, ({n}) % 64, {e})",
    ],
    "sparse": [
        "lc.atomic_add(grid, ({n}) * 37 % 1024, {e})",
        "{v} += lc.sin(other[({n}) * 37 % 1024])",
        "F.append(lists, ({n}) % 4, {e})",
    ],
}
PROLOGUES = {"shared": "tile = lc.shared(lc.f64, 32)", "heap": "items = lc.List[lc.f64]()\nitems.append(a)"}


def indented(text):
    return "\n".join("    " + line for line in text.splitlines())


class Writer:
    def __init__(self, rng, feature):
        self.rng, self.feature, self.counters = rng, feature, []

    def integer(self, is_uniform=False):
        names = [name for name, uniform in self.counters if uniform or not is_uniform]
        terms = [*names, *([] if is_uniform else ["i", "i // 3", "own * 5"]), str(self.rng.randrange(5))]
        return " + ".join(f"int({self.rng.choice(terms)})" for _ in range(2))

    def number(self):
        one, other = (self.rng.choice(["a", "b", "c", f"x[({self.integer()}) % 64]"]) for _ in range(2))
        return self.rng.choice(
            [f"lc.sin({one} * {other})", f"lc.cos({one}) * 0.7", f"lc.sin({one} + {other})"]
        )

    def body(self, depth):
        return "\n".join(self.statement(depth) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth):
        rng, is_uniform = self.rng, self.feature == "shared"
        if depth < 2 and rng.random() < 0.3:
            self.counters.append((name := f"k{depth}", is_uniform))
            body = self.body(depth + 1)
            if rng.random() < 0.4:
                leave = rng.choice(["break", "continue"])
                arm = f"{self.statement(2)}\n{leave}"
                body += f"\nif ({self.integer(is_uniform)}) % 3 == 0:\n{indented(arm)}\n{self.statement(2)}"
            self.counters.pop()
            count = f"({self.integer(is_uniform)}) % 4 + {rng.randrange(2)}"
            return f"for {name} in range({count}):\n{indented(body)}"
        if depth < 2 and rng.random() < 0.25:
            arms = (indented(self.body(depth + 1)) for _ in range(2))
            return "if ({}) % 2:\n{}\nelse:\n{}".format(self.integer(is_uniform), *arms)
        own = ["y[i] = lc.sin(y[i] + {e})"] * (self.feature != "slots")
        template = rng.choice([*FEATURES[self.feature] * 2, "{v} = {w} * 0.5 + {e}", *own])
        v, w, extreme = rng.choice("abc"), rng.choice("abc"), rng.choice(["min", "max"])
        return template.format(v=v, w=w, e=self.number(), n=self.integer(), extreme=extreme)

    def kernel(self, name):
        start = "i, own = lc.dispatch_id().x, lc.thread_id().x\na, b, c = x[i], x[i - 1] * 0.5, lc.f64(0.3)"
        lines = [
            start,
            PROLOGUES.get(self.feature, ""),
            self.body(0),
            self.body(0),
            "lc.atomic_add(z, i, a + b * c)",
        ]
        head = f"@lc.kernel(block_size=32, heap_size=16384)\ndef {name}(x, y, z, grid, other):"
        return f"{head}\n{indented(chr(10).join(lines))}\n"


@lc.kernel
def unpack(count, packed, owners, z):
    if (slot := lc.dispatch_id().x) < count[0]:
        z[owners[slot]] += lc.sin(packed[slot]) / 8


@lc.kernel
def add_cells(field, z):
    z[lc.dispatch_id().x % SIZE] += lc.sin(field[tuple(lc.dispatch_id())[: field.ndim]]) / 8


@lc.kernel
def advance(x, y, z):
    i = lc.dispatch_id().x
    x[i], z[i] = x[i] + 0.1 * lc.sin(y[i] + z[i]), 0


def check(device, seed):
    rng = random.Random(seed)
    features = [rng.choice([*FEATURES]) for _ in range(2)]
    source = "".join(Writer(rng, feature).kernel(f"kernel_{n}") for n, feature in enumerate(features))
    root, grids, lists = F.Root(), [F.field(lc.f64) for _ in range(2)], F.field(lc.f64)
    for grid in grids:
        top = root.pointer("i", 8)
        getattr(top, rng.choice(["dense", "bitmasked", "pointer"]))("i", 16).dense("i", 8).place(grid)
    (bins := root.dense("i", 4).dynamic("j", 1 << 14)).place(lists)
    root.allocate(device)
    count, owners, packed = (
        device.create_buffer(*x) for x in ((lc.i32, 1), (lc.i32, 1 << 14), (lc.f64, 1 << 14))
    )
    names = {"lc": lc, "F": F, "lists": lists, "count": count, "owners": owners, "packed": packed}
    exec(compile(source, f"<taped kernels {seed}>", "exec"), names)
    steps = rng.choice([1, 3, 14])

    def run(x):
        y, z = (device.create_buffer(lc.f64, SIZE) for _ in range(2))
        root.deactivate_all()
        for step in range(steps):
            count[0], (grid, other) = 0, grids[:: (-1) ** step]
            device.run([names[f"kernel_{n}"](x, y, z, grid, other).dispatch(SIZE) for n in range(2)])
            device.run(
                [unpack(count, packed, owners, z).dispatch(len(packed))] if "slots" in features else []
            )
            if "sparse" in features:
                device.run(
                    add_cells(grid, z).dispatch(grid.active()), add_cells(lists, z).dispatch(lists.active())
                )
                (root if step % 3 == 2 else bins).deactivate_all()
            device.run(advance(x, y, z).dispatch(SIZE))
        return x

    start, direction, weights = np.random.default_rng(seed).uniform(0.5, 1.5, (3, SIZE))
    high, low = (run(device.from_numpy(start + h * direction)).numpy() @ weights for h in (1e-7, -1e-7))
    sizes = []
    for checkpoints in False, True:
        x = device.from_numpy(start)
        with lc.Tape(checkpoints) as tape:
            run(x)
        found = tape.gradient(x, x, weights).numpy() @ direction
        assert np.isclose(found, (high - low) / 2e-7, 1e-5, 1e-5), (seed, found, (high - low) / 2e-7, source)
        sizes.append(tape.nbytes)
    return features, sizes


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    for seed in range(first, first + count):
        try:
            print(seed, *check(lc.Device(sys.argv[1]), seed), flush=True)
        except Exception as error:
            print(seed, "FAILED", repr(error)[:300], flush=True)
