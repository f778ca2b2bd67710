"""Screens the plain loops, which are parallel only if that cannot change anything that the program shows."""

from collections.abc import Collection, Sequence

from lowering.analysis.loops import defined_in
from lowering.host.roots import ARENA, POLL_AT, allocates
from lowering.ir import ops
from lowering.ir.nodes import Access, Call, If, Instr, Loop, Node, Region, Space, Value
from lowering.ir.traversal import instructions_in, operands, phis, reachable, walk

_PLAIN = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ, ops.Effect.FAULT)


def is_poll(node: Node) -> bool:
    """Whether it is part of the host's look for Ctrl-C. A kernel has its own way."""
    attr = getattr(node, "attr", None)
    if isinstance(attr, Access):
        return attr.region is ARENA and attr.displacement == POLL_AT
    return isinstance(node, Instr) and node.op is ops.EXTERN and node.attr.is_aside


def only_for_the_host(body: Sequence[Node]) -> set[Node]:
    """Polls, and what only the launches of inner loops need."""
    needed, found = set[Value](), set[Node]()
    for node in reversed([*walk(body)]):
        is_idle = isinstance(node, Instr) and node.op.effect in (ops.Effect.PURE, ops.Effect.READ)
        if is_poll(node) or (is_idle and node not in needed):
            found.add(node)
        else:
            is_mark = isinstance(node, Instr) and node.op is ops.PARALLEL
            needed.update([*operands(node)][: 1 if is_mark else None])
    return found


def has_plain_effects(body: Sequence[Node], fresh: Collection[Region] | None) -> bool:
    """It only loads and stores. It may also allocate the `fresh` regions, unless an inner loop is plain."""
    instrs = [node for node in instructions_in(body) if not is_poll(node)]
    marks = [node.attr for node in instrs if node.op is ops.PARALLEL]
    may_allocate = fresh is not None and sum(not mark.is_trusted for mark in marks) == 1

    def is_plain(node: Instr) -> bool:
        if node.op is ops.BIND:
            return may_allocate and node.attr in (fresh or ())
        if node.op is ops.PARALLEL:
            return bool(node.attr.is_trusted or node.attr.is_speculative)
        return node.op.effect in _PLAIN or node.op is ops.STORE or (may_allocate and allocates(node))

    return all(map(is_plain, instrs)) and not any(isinstance(node, Call) for node in walk(body))


def may_be_independent(loop: Loop, counter: Value, reduces: bool) -> bool:
    """A first look: it has a result, and each of its stores moves with its counter."""
    users: dict[Value, list[Value]] = {}
    for node in walk(loop.body):
        if isinstance(node, Instr):
            pairs: list[tuple[Value, Value]] = [(arg, node) for arg in node.args if node.op is not ops.LOAD]
        else:
            target = node if isinstance(node, Loop) else getattr(node, "target", None)
            pairs = [*zip(operands(node), phis(target), strict=True)] if target else []
        for arg, user in pairs:
            users.setdefault(arg, []).append(user)
    moving, instrs = reachable([counter], users.get), [*instructions_in(loop.body)]
    own = {ARENA, *(node.attr for node in instrs if node.op is ops.BIND)}
    stores = [
        x
        for x in instrs
        if x.op is ops.STORE and x.attr.region.space is Space.GLOBAL and x.attr.region not in own
    ]
    return bool(stores or reduces) and all(node.args[0] in moving for node in stores)


def can_skip_to(exit: If, loop: Loop, known: Collection[Value]) -> bool:
    """Whether the code that ends the loop needs none of its values but these."""
    made, inside = defined_in(loop), defined_in(Loop([], [], exit.body))
    return all(x not in made or x in inside or x in known for node in walk(exit.body) for x in operands(node))
