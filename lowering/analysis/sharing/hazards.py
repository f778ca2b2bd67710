"""What it would mean if two accesses reached one element from different threads."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from lowering.analysis.sharing.access_graph import AccessGraph, MemoryAccess
from lowering.analysis.sharing.dependence import Pair
from lowering.analysis.sharing.update_formulas import is_sum
from lowering.analysis.sharing.updates import Update, is_synchronising
from lowering.ir import ops
from lowering.ir.folding import is_check, is_same_formula, made_by
from lowering.ir.module import GROUP
from lowering.ir.nodes import Const, If, Instr, Node, Space, Value
from lowering.ir.traversal import instructions, is_fault, operands, walk


class Hazards:
    def __init__(self, survey: AccessGraph, updates: Sequence[Update], is_loop: bool) -> None:
        self._survey, self._updates, self._is_loop = survey, updates, is_loop
        self._numbers: dict[Node, int] = {update.store: number for number, update in enumerate(updates)}
        visible = {barrier.node for barrier in survey.barriers}  # the inspector follows these
        self._is_synchronised = any(
            is_synchronising(x) and x not in visible for x in instructions(survey.function)
        )
        self._users: dict[Value, list[Node]] = defaultdict(list)
        for node in walk(survey.function.body) if updates else ():
            for value in operands(node):
                self._users[value].append(node)
        self._only_updated = {update.load for update in updates if not self._is_seen(update)}

    def _is_seen(self, update: Update) -> bool:
        """Whether the loaded value goes anywhere but into the store, and into checks."""
        pending, seen = [update.old], set[Node]()
        while pending:
            for user in self._users[pending.pop()]:
                if user in self._numbers and self._updates[self._numbers[user]].old is update.old:
                    continue
                if user in seen or (isinstance(user, If) and is_fault(user)):
                    continue
                if not isinstance(user, Instr) or user.op.effect not in (ops.Effect.PURE, ops.Effect.FAULT):
                    return True
                seen.add(user)
                pending.append(user)
        return any(arg in seen and arg not in update.steps for step in update.steps for arg in step.args)

    def slot_taken(self, update: Update) -> Pair | None:
        """A read of a counter that picks an element, as in `out[count[k]] = x; count[k] += 1`."""
        survey, store = self._survey, update.store
        if self._is_synchronised or survey.barriers or update.op is not ops.ADD or update.load.type.is_float:
            return None
        uses = self._of_element(store)
        stores = (use for each in survey.uses.values() for use in each if use.node.op is ops.STORE)
        indices = survey.dependencies(use.offset for use in stores if use.offset in survey.data)
        reads = (read for read in uses if read.node.op is ops.LOAD and read.node in indices)
        return next((Pair(write, read) for read in reads for write in uses if write.node is store), None)

    def best_kept(self, is_scattered: Callable[[MemoryAccess], bool]) -> Pair | None:
        """As in `if x > best[k]: best[k] = x`, at an index from data."""
        for write in self._scattered_stores(is_scattered):
            value = write.node.args[1]
            tests = (x.args[0] if made_by(x, ops.NOT) else x for x, _ in write.path)
            sides = (
                x.args[::step] for x in tests if made_by(x, ops.LT) or made_by(x, ops.LE) for step in (1, -1)
            )
            rivals = [old for old, new in sides if is_same_formula(new, value)]
            if read := next((use for use in self._of_element(write.node) if use.node in rivals), None):
                return Pair(write, read)
        return None

    def sum_by_branches(self, is_scattered: Callable[[MemoryAccess], bool]) -> Pair | None:
        """As in `a[k] = a[k] + 1 if up else a[k] - 1`, at an index from data."""
        for write in self._scattered_stores(is_scattered):
            if (
                len(arms := self._survey.arrivals.get(write.node.args[1], ())) < 2
                or write.node in self._numbers
            ):
                continue
            reads = [use for use in self._of_element(write.node) if use.node.op is ops.LOAD]
            sums = [[read for read in reads if is_sum(read.node, value)] for _, value in arms]
            if all(sums):
                return Pair(write, sums[0][0])
        return None

    def _scattered_stores(self, is_scattered: Callable[[MemoryAccess], bool]) -> Iterator[MemoryAccess]:
        survey = self._survey
        if self._is_synchronised or survey.barriers:
            return
        for write in (use for uses in survey.uses.values() for use in uses if use.node.op is ops.STORE):
            is_shared = not write.region.is_owned and write.region.space is not Space.LOCAL
            if is_shared and write.offset in survey.data and write.node.args[1] in survey.varying:
                if is_scattered(write):
                    yield write

    def _of_element(self, store: Instr) -> list[MemoryAccess]:
        """Also where the index is loaded again, as in `n[k[i]]`."""
        uses = self._survey.uses.get(store.attr.region, ())
        return [
            x
            for x in uses
            if x.bytes.start == store.attr.displacement and is_same_formula(x.offset, store.args[0])
        ]

    def contended_update(self, pair: Pair) -> int | None:
        """The first, if it is an update that must be atomic when it meets the second."""
        first, second = pair.first.node, pair.second.node
        is_rival = second in self._numbers or (second.op is ops.ATOMIC and len(second.args) > 1)
        is_alike = is_rival and second.args[1].type.is_float == first.args[-1].type.is_float
        return self._numbers.get(first) if is_alike else None

    def may_conflict(self, pair: Pair) -> bool:
        """Whether the result could depend on their order, through indices that do not come from data."""
        write, other, data = pair.first, pair.second, self._survey.data
        if (
            write.node.op is not ops.STORE
            or self._is_synchronised
            or not data.isdisjoint([write.offset, other.offset])
        ):
            return False
        if not (self._is_loop or self.is_certain(pair)):  # a kernel has no order to fall back on
            return False
        ours, theirs = (self._numbers.get(use.node) for use in (write, other))
        if other.node.op is ops.LOAD:
            return other.node not in self._only_updated
        if ours is not None and theirs is not None:
            return self._updates[ours].op is None or self._updates[ours].op is not self._updates[theirs].op
        if other.node.op is ops.ATOMIC:
            return ours is None
        return not self._store_the_same(write, other)

    def _store_the_same(self, a: MemoryAccess, b: MemoryAccess) -> bool:
        x, y = a.node.args[1], b.node.args[1]
        if x is not y and (x in self._survey.varying or not is_same_formula(x, y)):
            return False
        # As `out[j] = f(j)` does, whichever threads have that j.
        stops = _determined_by(a.offset) if a.offset is b.offset else set()
        particular = self._survey.particular - ({*GROUP} if a.region.space is Space.SHARED else set())
        return self._survey.dependencies([x], stops).isdisjoint(particular)

    def is_certain(self, pair: Pair) -> bool:
        """Whether a meeting that the inspector finds counts as a race, whatever the data are."""
        write, other, survey = pair.first, pair.second, self._survey
        # A kernel's conditions are written to keep threads apart in one array, not in two that overlap.
        if write.region is not other.region and not self._is_loop:
            return True
        if not survey.is_certain(other) or (other.node.op is ops.LOAD and self._may_keep(write, other)):
            return False
        # As in `if x > best[0]: best[0] = x`, which is a race if it ever stores. A loop can run in order.
        is_conditional_update = other.offset is write.offset and write.node.args[1] in survey.varying
        return survey.is_certain(write) or (
            is_conditional_update and not self._is_loop and other.node in survey.dependencies(write.around)
        )

    def _may_keep(self, write: MemoryAccess, read: MemoryAccess) -> bool:
        """Whether data may make it leave alone a row that all read, as Floyd and Warshall's `min` does."""
        number, survey = self._numbers.get(write.node), self._survey
        if number is None or self._updates[number].op not in (ops.MIN, ops.MAX):
            return False
        written, seen = (
            survey.dependencies([use.offset]) & {*survey.agents.values()} for use in (write, read)
        )
        return seen < written


def _determined_by(offset: Value) -> set[Value]:
    """The indices in an offset, and what they are one-to-one functions of, if none of them is negative."""
    found, pending = set(), [(offset, False)]
    while pending:
        value, is_index = pending.pop()
        found.update([value] if is_index else [])
        if isinstance(value, Instr) and not value.type.is_float:
            moving = [arg for arg in value.args if not isinstance(arg, Const)]
            if value.op is ops.VALID:
                pending.append((value.args[0], True))
            elif value.op is ops.SELECT and is_check(value.args[0]):
                pending.append((value.args[2], is_index))
            elif value.op in (ops.ADD, ops.SUB, ops.MUL, ops.CONVERT) and (len(moving) == 1 or not is_index):
                pending += ((arg, is_index) for arg in moving)
    return found
