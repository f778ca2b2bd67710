"""Makes a function that can be differentiated out of code that was built in the middle of another."""

from collections.abc import Sequence

from lowering.analysis.effects import effects, is_write
from lowering.autodiff import memory
from lowering.autodiff.activity import NotDifferentiable, prepared
from lowering.autodiff.memory import ZERO
from lowering.ir import ops
from lowering.ir.nodes import Access, Const, Function, Input, Node, Space, Value
from lowering.ir.traversal import instructions, operands, regions_of, walk
from lowering.passes.inline import CopyFunction


def closed(
    body: Sequence[Node], params: list[Value], results: list[Value], since: int
) -> tuple[Function, list[Value]]:
    """What was there before the serial `since` becomes a parameter. Also gives those outer values.

    It works on its own copy of each outer local that it changes, and writes that back at its end.
    """
    nodes, open_function = list(walk(body)), Function("differentiated", body=list(body), results=results)
    used = dict.fromkeys([*results, *(value for node in nodes for value in operands(node))])
    free = [x for x in used if x.serial < since and not isinstance(x, Const | Input)]
    mentioned = dict.fromkeys(region for node in nodes for region in regions_of(node))
    variable = (region for region in mentioned if region.space is not Space.CONSTANT)
    outer = [region for region in variable if region.space is not Space.LOCAL or region.serial < since]
    written = effects(open_function)[open_function].writes
    twins = {
        region: memory.like(region) for region in outer if region.space is Space.LOCAL and region in written
    }
    copy = CopyFunction(open_function, {region: twins.get(region, region) for region in outer})
    copy.values.update((value, Value(value.type)) for value in free)
    all_params = [*params, *copy.all(free)]
    for region, twin in twins.items():
        memory.copy(copy.builder, region, (Access(region), ZERO), (Access(twin), ZERO))
    inner = copy.run()
    for region, twin in twins.items() if copy.builder.reachable else ():
        memory.copy(copy.builder, region, (Access(twin), ZERO), (Access(region), ZERO))
    function = prepared(Function(inner.name, outer, all_params, copy.builder.body, inner.results))
    require_pure(function)
    return function, free


def require_pure(function: Function) -> None:
    for node in instructions(function):
        is_shared = isinstance(node.attr, Access) and node.attr.region.space is not Space.LOCAL
        if is_shared and (is_write(node) or node.op is ops.ATOMIC):
            fix = "Return the value instead, or record the whole kernel on an lc.Tape."
            raise NotDifferentiable("a function that writes to a buffer, or uses an atomic,", fix, node.site)
