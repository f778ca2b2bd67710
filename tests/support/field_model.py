"""Random trees of fields, and a model of them in dictionaries.

`python -m tests.support.field_model DEVICE FIRST COUNT` checks more of them than the test suite does.
"""

import itertools
import math
import random
import sys
from dataclasses import dataclass, field

import numpy as np

import luisa_lang as lc
from luisa_lang import fields as F

SPARSE = ("pointer", "bitmasked", "dynamic")
TYPES = [lc.f32, lc.i32, lc.u8, lc.i16, lc.f64, lc.i64, F.quant.int(7), F.quant.float(4, 8)]
BATCH, STEPS, MOST_CELLS = 24, 8, 1500


@dataclass(eq=False)
class Node:
    real: F.Node
    sort: str = "dense"
    parent: "Node | None" = None
    own: tuple = (1, 1, 1)
    axes: tuple = ()
    active: set = field(default_factory=set)

    @property
    def path(self):
        return [*self.parent.path, self] if self.parent else [self]

    @property
    def extent(self):
        return tuple(math.prod(node.own[axis] for node in self.path) for axis in range(3))

    def cells(self):
        return [*itertools.product(*map(range, self.extent))]

    def index(self, cell):
        return tuple(cell[axis] for axis in self.axes)

    def around(self, cell, ancestor):
        return tuple(x * a // b for x, a, b in zip(cell, ancestor.extent, self.extent))

    def is_active(self, cell):
        return all(self.around(cell, node) in node.active for node in self.path if node.sort in SPARSE)

    def siblings(self, cell):
        """The cells of its container, in order."""
        first = [x - x % n for x, n in zip(cell, self.own)]
        return [*itertools.product(*(range(x, x + n) for x, n in zip(first, self.own)))]

    def activate(self, cell):
        for node in self.path:
            own = self.around(cell, node)
            node.active |= {x for x in node.siblings(own) if x <= own} if node.sort == "dynamic" else {own}


@dataclass(eq=False)
class Field:
    real: F.Field
    homes: list  # a node for each component
    values: dict = field(default_factory=dict)  # by cell and component


@lc.kernel
def write(target, indices, values):
    n = lc.dispatch_id().x
    target[tuple(indices[n])[: target.ndim]] = values[n]


@lc.kernel
def add(target, indices, values):
    n = lc.dispatch_id().x
    lc.atomic_add(target, tuple(indices[n])[: target.ndim], values[n])


@lc.kernel
def write_one_component(target, indices, values):
    n = lc.dispatch_id().x
    target[tuple(indices[n])[: target.ndim]][n % len(values[n])] = values[n][0]


@lc.kernel
def apply(function, node, indices):
    function(node, tuple(indices[lc.dispatch_id().x])[: len(node.shape)])


@lc.kernel
def survey(node, visits):
    index = tuple(lc.dispatch_id())[: len(node.shape)]
    lc.atomic_add(visits, index, 1 if F.is_active(node, index) else 100)


class Model:
    def __init__(self, seed, device):
        self.dice, self.device, self.root = random.Random(seed), device, F.Root()
        self.nodes, self.fields = [], []
        self.letters = self.dice.choice(["i", "ij", "ijk", "jk"])
        top = Node(self.root)
        for _ in range(self.dice.randint(1, 2)):
            self.grow(top, self.dice.randint(1, 3))
        self.root.allocate(device)

    def add_node(self, parent, sort, letters, shape):
        if sort == "dynamic":
            real = parent.real.dynamic(letters, shape[0], chunk=self.dice.choice([1, 2, 3, None]))
        else:
            real = getattr(parent.real, sort)(letters, shape)
        own = tuple(dict(zip(letters, shape)).get(letter, 1) for letter in "ijk")
        axes = tuple(sorted({*parent.axes, *map("ijk".index, letters)}))
        self.nodes.append(Node(real, sort, parent, own, axes))
        return self.nodes[-1]

    def random_form(self, parent):
        dice, room = self.dice, MOST_CELLS // math.prod(parent.extent)
        sort = dice.choice(["dense", *SPARSE])
        letters = "".join(
            dice.sample(self.letters, 1 if sort == "dynamic" else dice.randint(1, len(self.letters)))
        )
        shape = [dice.choice([1, 2, 3, 4, 5, 8] + [37, 70] * (len(letters) == 1)) for _ in letters]
        return sort, letters, shape if math.prod(shape) <= room else [1] * len(shape)

    def grow(self, parent, depth):
        node = self.add_node(parent, *self.random_form(parent))
        if depth == 1 or self.dice.random() < 0.3:
            self.add_field(node)
        for _ in range(self.dice.choice([1, 1, 2]) * (depth > 1)):
            self.grow(node, depth - 1)

    def add_field(self, node):
        dice, count = self.dice, self.dice.choice([None, 2, 3])
        real = F.field(dice.choice(TYPES), components=count)
        homes = [node] * (count or 1)
        if count and dice.random() < 0.6:
            sort, *form = self.random_form(node)
            if dice.random() < 0.7:
                homes = [self.add_node(node, dice.choice([sort, "dense"]), *form) for _ in homes]
            for k in dice.sample(range(count), count):
                homes[k].real.place(real.component(k))
        else:
            node.real.place(real)
        self.fields.append(Field(real, homes))

    def indices(self, node, cells):
        return self.device.from_numpy([(*node.index(cell), 0, 0)[:3] for cell in cells], lc.int3)

    def change_values(self):
        dice, target = self.dice, self.dice.choice(self.fields)
        node, real, count = target.homes[0], target.real, len(target.homes)
        can_add = real.dtype.base.itemsize >= 4
        how = dice.choice([write, "host", *[add] * can_add, *[write_one_component] * (count > 1)])
        cells = dice.choices(node.cells(), k=dice.choice([2, BATCH]))
        cells = cells if how is add else [*dict.fromkeys(cells)]
        values = np.array([[dice.randint(0, 1 if how is add else 9) for _ in range(count)] for _ in cells])
        if how is add and max(target.values.values(), default=0) + len(cells) > 63:
            return  # it could leave the range of a quantized type
        for n, (cell, row) in enumerate(zip(cells, values)):
            for k, value in [(n % count, row[0])] if how is write_one_component else enumerate(row):
                target.homes[k].activate(cell)
                target.values[cell, k] = value + target.values.get((cell, k), 0) * (how is add)
            if how == "host":
                real[node.index(cell)] = tuple(row) if count > 1 else row[0]
        if how != "host":
            given = self.device.from_numpy(values if count > 1 else values[:, 0], real.element)
            self.device.run(how(real, self.indices(node, cells), given).dispatch(len(cells)))

    def change_activity(self):
        dice, node = self.dice, self.dice.choice(self.nodes)
        how = dice.choice([F.activate, "all", *[F.deactivate] * 3 * (node.sort in SPARSE)])
        cells = dice.choices(dice.choice([node.cells(), sorted(node.active) or node.cells()]), k=3)
        if how == "all":
            node.real.deactivate_all()
            for other in self.nodes:
                other.active = set() if node in other.path else other.active
        else:
            for cell in cells:
                if how is F.activate:
                    node.activate(cell)
                else:
                    node.active -= {*node.siblings(cell)} if node.sort == "dynamic" else {cell}
            if how is F.deactivate and node.sort == "dynamic":
                node, real, cells = node.parent, node.real, [node.around(x, node.parent) for x in cells]
                for cell in cells:
                    F.deactivate(real, node.index(cell))
            elif dice.random() < 0.3:
                for cell in cells:
                    how(node.real, node.index(cell))
            else:
                self.device.run(apply(how, node.real, self.indices(node, cells)).dispatch(len(cells)))
        for other in self.nodes:
            other.active = {*filter(other.is_active, other.active)}
        for each in self.fields:
            each.values = {(x, k): v for (x, k), v in each.values.items() if each.homes[k].is_active(x)}

    def check_values(self):
        for each in self.fields:
            node, count = each.homes[0], len(each.homes)
            expected = np.zeros((*each.real.shape, count))
            for (cell, k), value in each.values.items():
                expected[*node.index(cell), k] = value
            np.testing.assert_array_equal(each.real.numpy().reshape(expected.shape), expected)
            index = node.index(self.dice.choice([cell for cell, _ in each.values] or node.cells()))
            np.testing.assert_array_equal(np.asarray(each.real[index]).reshape(-1), expected[index])

    def check_activity(self, node):
        visits = self.device.create_buffer(lc.i32, node.real.shape)
        self.device.run(survey(node.real, visits).dispatch(node.real.active()))
        expected = np.reshape([node.is_active(cell) for cell in node.cells()], node.real.shape)
        np.testing.assert_array_equal(visits.numpy(), expected)
        for cell in self.dice.choices(node.cells(), k=5):
            assert F.is_active(node.real, node.index(cell)) == node.is_active(cell)

    def check_strides(self):
        for each in self.fields:
            if (stride := each.real.component_stride) is not None:
                for cell in self.dice.choices(each.homes[0].cells(), k=5):
                    index, components = each.homes[0].index(cell), range(len(each.homes))
                    addresses = [F.address(each.real.component(k), index) for k in components]
                    assert set(np.diff(addresses)) == {stride}


def check(seed, device):
    model = Model(seed, device)
    watched = model.dice.sample(model.nodes, min(len(model.nodes), 2))
    for _ in range(STEPS):
        model.change_values()
        model.change_values() if model.dice.random() < 0.4 else model.change_activity()
        model.check_values()
        model.check_activity(model.dice.choice(watched))
    model.check_strides()


if __name__ == "__main__":
    name, first, count = sys.argv[1], *map(int, sys.argv[2:])
    for seed in range(first, first + count):
        print(seed, end=" ", flush=True)
        check(seed, lc.Device(name))
    print("agree")
