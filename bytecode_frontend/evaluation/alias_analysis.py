"""Checks that no write can tell a joined compound from the object that it stands for.

Where paths join, a name that holds different compounds gets a copy, and an `Alias` notes each scalar
of it. From there on the two are *linked*. A write to one makes the other *stale*, and reading a stale
scalar is an error. What outlives the function, such as an array, counts as read at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bytecode_frontend.errors import CompileError, file_and_line, quote
from bytecode_frontend.values.places import AccessNote, Storage
from lowering.analysis.effects import effects, is_write
from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Cell,
    Function,
    If,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Site,
    Space,
)
from lowering.ir.traversal import regions_of, walk


class Origin(NamedTuple):
    """The binding that gave rise to a copy."""

    name: str
    noun: str
    site: Site | None

    def _error(self, detail: str) -> CompileError:
        subject, target = (f"`{self.name}`", f"{self.name} = ") if self.name else ("this", "")
        cause = f"{subject} would refer to a different {self.noun} depending on a run-time condition"
        return CompileError(
            cause, f"Copy the value instead: {target}lc.copy({quote(self.site)})", self.site, detail
        )

    def rival_error(self, other: Site | None) -> CompileError:
        return self._error(
            f"On the other path it is the {self.noun} from line {other and other.position.line}."
        )

    def write_error(self, write: Site | None, condition: str = "") -> CompileError:
        return self._error(
            f"The write at {write and file_and_line(write)} would have to change both{condition}."
        )


class Alias(NamedTuple):
    source: Cell
    copy: Cell
    origin: Origin


class Separation(NamedTuple):
    """Two arrays that must not overlap, or a write to one would make a copy from the other stale."""

    regions: tuple[Region, Region]
    origin: Origin
    write: Site | None

    def error(self) -> CompileError:
        return self.origin.write_error(self.write, ", as these arrays overlap")


class _Stale(NamedTuple):
    cell: Cell
    origin: Origin
    write: Site | None
    arrays: tuple[Region, Region] | None  # it is stale only if these overlap


class _AliasFacts(NamedTuple):
    links: frozenset[Alias] = frozenset()  # in both directions
    stale: frozenset[_Stale] = frozenset()

    def join(self, other: _AliasFacts | None) -> _AliasFacts:
        return self if other is None else _AliasFacts(self.links | other.links, self.stale | other.stale)


def check(function: Function) -> list[Separation]:
    """Raises the first error. What is left must be checked at each launch."""
    if not any(isinstance(node, Instr) and node.op is ops.NOTE for node in walk(function.body)):
        return []
    analysis = _AliasAnalysis(function)
    analysis.body(function.body, _AliasFacts())
    return list(analysis.separations)


def _overlap(a: Cell, b: Cell) -> bool:
    return a[0] is b[0] and (a[1] == b[1] or a[1] is None or b[1] is None)


def _is_external(region: Region) -> bool:
    return not isinstance(region, Storage) or region.space is not Space.LOCAL or region.is_shared


def _in_order(items: Iterable[_Stale]) -> list[_Stale]:
    """So that the same error is reported every time."""
    return sorted(
        items, key=lambda item: [site and site.position.line for site in (item.write, item.origin.site)]
    )


class _AliasAnalysis:
    def __init__(self, function: Function) -> None:
        self.separations: dict[Separation, None] = {}
        self._effects = effects(function)
        self._written_by_others = {r for r in self._effects[function].writes if r.space is not Space.LOCAL}
        self._arriving: dict[Block | Loop, _AliasFacts] = {}
        self._loop_starts: list[int] = []
        self._position = {node: position for position, node in enumerate(walk(function.body))}
        self._last = {region: at for node, at in self._position.items() for region in regions_of(node)}
        first = {region: node for node in reversed(self._position) for region in regions_of(node)}
        self._born = {region: self._position[node] for region, node in first.items() if _is_initial(node)}

    def body(self, nodes: Sequence[Node], facts: _AliasFacts) -> None:
        for node in nodes:
            if isinstance(node, Instr):
                facts = self._instr(node, facts)
            elif isinstance(node, Call):
                facts = self._call(node, facts)
            elif isinstance(node, If):
                self.body(node.body, facts)
            elif isinstance(node, Jump):
                self._arriving[node.target] = facts.join(self._arriving.get(node.target))
            elif isinstance(node, Block):
                self.body(node.body, facts)
                facts = self._arriving.pop(node, facts)
            else:
                self._loop(node, facts)

    def _loop(self, node: Loop, facts: _AliasFacts) -> None:
        self._loop_starts.append(self._position[node])
        before = None
        # The facts that arrive are kept between visits, so that nesting is not exponential.
        while before != (before := facts.join(self._arriving.get(node))):
            assert before is not None
            self.body(node.body, before)
        self._loop_starts.pop()

    def _instr(self, node: Instr, facts: _AliasFacts) -> _AliasFacts:
        if node.op is ops.NOTE:
            return self._without_dead(_link(node.attr, facts), self._position[node])
        if node.op is ops.BARRIER:  # past it, this thread can see what the others have written
            for region in {link.source[0] for link in facts.links} & self._written_by_others:
                facts = self._write((region, None), None, node.site, facts)
        if not (isinstance(node.attr, Access) and node.attr.remark and (facts.links or facts.stale)):
            return facts  # an access without a remark is to the stack of a recursion
        region, remark = node.attr.region, node.attr.remark
        if not isinstance(region, Storage):  # one of a whole program's own, which holds no compound
            return facts
        assert isinstance(remark, AccessNote)
        cell = (region, remark.position)
        if remark.is_initial:
            is_new_object = node.op is ops.STORE and not region.is_join_copy
            return _forget(facts, {region}) if is_new_object else facts
        if node.op is not ops.STORE:
            self._read(cell, facts)
        return self._write(cell, remark.source, node.site, facts) if is_write(node) else facts

    def _call(self, node: Call, facts: _AliasFacts) -> _AliasFacts:
        reads, writes = self._effects[node.function].at(node)
        for region in writes:
            facts = self._write((region, None), None, node.site, facts)
        for region in reads:
            self._read((region, None), facts)
        return facts

    def _read(self, cell: Cell, facts: _AliasFacts) -> None:
        for stale in _in_order(stale for stale in facts.stale if _overlap(stale.cell, cell)):
            if stale.arrays is None:
                raise stale.origin.write_error(stale.write)
            self.separations[Separation(stale.arrays, stale.origin, stale.write)] = None

    def _write(self, cell: Cell, source: Cell | None, site: Site | None, facts: _AliasFacts) -> _AliasFacts:
        made_stale = set()
        for written, other, origin in facts.links:
            if other == source and written == cell:
                continue  # if the two are one object, this store changes nothing
            if _overlap(written, cell):
                made_stale.add(_Stale(other, origin, site, None))
            elif written[0] is not cell[0] and written[0].space is cell[0].space is Space.GLOBAL:
                made_stale.add(_Stale(other, origin, site, (written[0], cell[0])))
        for stale in _in_order(stale for stale in made_stale if _is_external(stale.cell[0])):
            raise stale.origin.write_error(site)
        is_whole = cell[1] is not None and cell[0].space is Space.LOCAL
        kept = (stale for stale in facts.stale if not (is_whole and stale.cell == cell))
        return _AliasFacts(facts.links, frozenset([*kept, *made_stale]))

    def _without_dead(self, facts: _AliasFacts, now: int) -> _AliasFacts:
        regions = {link.source[0] for link in facts.links} | {stale.cell[0] for stale in facts.stale}
        return _forget(facts, {r for r in regions if not _is_external(r) and self._is_dead(r, now)})

    def _is_dead(self, region: Region, now: int) -> bool:
        """A loop may come back to an earlier use, unless each pass makes the region anew."""
        born = self._born.get(region, -1)
        return self._last.get(region, -1) <= next((x for x in self._loop_starts if x > born), now)


def _is_initial(node: Node) -> bool:
    is_store = isinstance(node, Instr) and node.op is ops.STORE
    return is_store and getattr(node.attr.remark, "is_initial", False)  # type: ignore[union-attr]


def _forget(facts: _AliasFacts, regions: set[Region]) -> _AliasFacts:
    links = frozenset(x for x in facts.links if x.source[0] not in regions and x.copy[0] not in regions)
    return _AliasFacts(links, frozenset(stale for stale in facts.stale if stale.cell[0] not in regions))


def _link(aliases: Sequence[Alias], facts: _AliasFacts) -> _AliasFacts:
    """All copies are made at once, so one may be made from what another replaces."""
    replaced = {alias.copy[0] for alias in aliases}
    stands_for: dict[Alias, dict[Cell, Origin]] = {}
    stale = set()
    for alias in aliases:
        earlier = {x.copy: x.origin for x in facts.links if _overlap(x.source, alias.source)}
        stands_for[alias] = earlier | {alias.source: alias.origin}
        stale |= {x._replace(cell=alias.copy) for x in facts.stale if _overlap(x.cell, alias.source)}
    links = set()
    for alias, cells in stands_for.items():
        others = {cell: origin for cell, origin in cells.items() if cell[0] not in replaced}
        for sibling in aliases:
            if sibling.copy[0] is not alias.copy[0] and any(_overlap(sibling.source, cell) for cell in cells):
                others[sibling.copy] = alias.origin
        for cell, origin in others.items():
            links |= {Alias(cell, alias.copy, origin), Alias(alias.copy, cell, origin)}
    return _forget(facts, replaced).join(_AliasFacts(frozenset(links), frozenset(stale)))
