"""Walks over the IR, and small queries about its nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeGuard, TypeVar

from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Function,
    If,
    Input,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Space,
    Value,
)

T = TypeVar("T")


def walk(body: Sequence[Node]) -> Iterator[Node]:
    """Every node of `body` and of the bodies inside it, in program order."""
    pending = [iter(body)]
    while pending:
        for node in pending[-1]:
            yield node
            if isinstance(node, Block | Loop | If):
                pending.append(iter(node.body))
                break
        else:
            pending.pop()


def operands(node: Node) -> Sequence[Value]:
    if isinstance(node, Block):
        return ()
    return (node.condition,) if isinstance(node, If) else node.args


def is_terminator(node: Node) -> bool:
    """Whether control never reaches the node after this one."""
    return isinstance(node, Jump | Loop) or (isinstance(node, Instr) and node.op is ops.FAIL)


def functions(entry: Function) -> list[Function]:
    """`entry` and all that it calls, callees first."""
    found: dict[Function, None] = {}

    def visit(function: Function) -> None:
        for node in walk(function.body):
            if isinstance(node, Call) and node.function not in found:
                visit(node.function)
        found[function] = None

    visit(entry)
    return list(found)


def instructions(entry: Function) -> Iterator[Instr]:
    """The operations of `entry` and of all that it calls."""
    return (node for function in functions(entry) for node in instructions_in(function.body))


def instructions_in(body: Sequence[Node]) -> Iterator[Instr]:
    """The operations of `body` and of the bodies inside it."""
    return (node for node in walk(body) if isinstance(node, Instr))


def count_nodes(function: Function) -> int:
    return sum(1 for _ in walk(function.body))


def phis(target: Block | Loop) -> list[Value]:
    return target.results if isinstance(target, Block) else target.params


def used_values(function: Function) -> set[Value]:
    """The values that are an operand of some node, or a result of the function."""
    return {*function.results, *(value for node in walk(function.body) for value in operands(node))}


def is_access(node: Node) -> TypeGuard[Instr]:
    """Whether the node is a load, a store or an atomic operation."""
    return isinstance(node, Instr) and isinstance(node.attr, Access)


def accessed_value(access: Instr) -> Value:
    """The value that an access loads, stores or adds."""
    return access.args[-1] if len(access.args) > 1 else access


def regions_of(node: Node) -> Sequence[Region]:
    """The region that an access uses, or the regions that a call passes."""
    return node.regions if isinstance(node, Call) else [node.attr.region] if is_access(node) else []


def bound_regions(function: Function) -> list[Region]:
    """Those whose address the function itself gives."""
    return list(dict.fromkeys(node.attr for node in instructions_in(function.body) if node.op is ops.BIND))


def all_loops(entry: Function) -> list[Loop]:
    """Its own, and those of all that it calls."""
    return [node for function in functions(entry) for node in walk(function.body) if isinstance(node, Loop)]


def has_loops(entry: Function) -> bool:
    """In itself or in what it calls."""
    return any(isinstance(node, Loop) for function in functions(entry) for node in walk(function.body))


def ambient(function: Function) -> list[Input | Region]:
    """The launch's numbers and arrays that it uses without their being passed to it."""
    own = {*function.regions, *bound_regions(function)}
    mentioned = (item for node in walk(function.body) for item in (*operands(node), *regions_of(node)))
    return [
        item
        for item in (*function.results, *mentioned)
        if isinstance(item, Input)
        or (isinstance(item, Region) and item.space in (Space.GLOBAL, Space.SHARED) and item not in own)
    ]


def is_fault(node: If) -> bool:
    """Whether the arm ends in a fault."""
    return isinstance(last := node.body[-1], Instr) and last.op is ops.FAIL


def reachable(starts: Iterable[T], successors: Callable[[T], Iterable[T] | None]) -> set[T]:
    """The transitive closure of `starts` in any graph. `successors` may be a dict's `get`."""
    found, pending = set[T](), list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += successors(item) or ()
    return found
