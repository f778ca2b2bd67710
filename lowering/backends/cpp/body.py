"""The statements of one function. Each value is a variable, and a jump that needs one is a `goto`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lowering.backends.c_names import NameScope
from lowering.backends.cpp import messages
from lowering.backends.cpp.expressions import expression, literal, type_name
from lowering.backends.interface import Unsupported
from lowering.host.roots import ALLOCATE
from lowering.host.routines import PASSED_ON
from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Atomic,
    Block,
    Call,
    Const,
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
from lowering.ir.traversal import is_terminator, phis, used_values

_MAX_ELSE_DEPTH = 8
"""Deeper than this, early exits stay `goto`s: compilers limit nesting, and readers do too."""

_C_FUNCTIONS = {
    ALLOCATE: "static_cast<lc::Arena *>(lc::pointer({}))->allocate({}, {}, {})",
    "malloc": "lc::address(std::malloc(size_t({})), 0)",
    "memcpy": "lc::copy({}, {}, {})",
}


class CppFunction(NamedTuple):
    """One that can fault returns whether it did not. Results that are not returned go to references."""

    name: str
    ambient: Sequence[Input | Region]
    can_fault: bool
    returns_result: bool


class _Where(NamedTuple):
    falls_to: Block | None = None  # the block whose end comes next, if this body runs out
    breaks_to: Block | None = None
    depth: int = 0


def indented(lines: Iterator[str] | Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


class BodyWriter:
    def __init__(
        self, function: Function, callees: Mapping[Any, CppFunction], table: Callable[[bytes], str]
    ) -> None:
        """`table` gives the name of some constant data."""
        self.function, self._callees, self._table = function, callees, table
        self.scope = NameScope()
        self.names: dict[Value | Region, str] = {}
        self.used = used_values(function)
        self._results: dict[Value, list[str]] = {}  # of each invocation
        self._labels: dict[Block, str] = {}
        self._memory: list[str] = []
        self._serials = itertools.count()
        self._give_up = ""

    def lines(self, give_up: str, finish: Callable[[list[str]], list[str]]) -> list[str]:
        """`give_up` is the statement that follows a fault, and `finish` delivers the results."""
        self._give_up, function = give_up, self.function
        lines = list(self._nodes(function.body, _Where()))
        if not any(map(is_terminator, function.body[-1:])):
            lines += finish(self.all(function.results))
        return indented(self._memory + lines)

    def of(self, item: Value | Region) -> str:
        if isinstance(item, Const):
            return literal(item)
        if isinstance(item, Region) and item not in self.names:
            if item.space is Space.CONSTANT:
                return self._table(item.data)
            self.names[item] = self.scope.unique("local")
            self._memory.append(f"unsigned char {self.names[item]}[{item.size}] = {{}};")
        return self.names[item]

    def all(self, items: Sequence[Value | Region]) -> list[str]:
        return [self.of(item) for item in items]

    def _declare(self, value: Value) -> str:
        self.names[value] = self.scope.unique(f"v{next(self._serials)}")
        return (
            f"{'' if value in self.used else '[[maybe_unused]] '}{type_name(value.type)} {self.names[value]}"
        )

    def _define(self, value: Value, text: str) -> str:
        return f"const {self._declare(value)} = {text};" if value in self.used else f"(void)({text});"

    # Control

    def _nodes(self, nodes: Sequence[Node], where: _Where) -> Iterator[str]:
        for index, node in enumerate(nodes):
            falls_to = where.falls_to if index == len(nodes) - 1 else None
            match node:
                case Instr() if node.op in STATEMENTS:
                    yield from STATEMENTS[node.op](self, node)
                case Instr():
                    yield self._define(node, expression(node, self.all(node.args)))
                case Call():
                    yield from self._call(node)
                case Block():
                    yield from self._block(node, where)
                case Loop():
                    for param, arg in zip(node.params, self.all(node.args), strict=True):
                        yield f"{self._declare(param)} = {arg};"
                    yield "for (;;) {"
                    yield from indented(self._nodes(node.body, _Where(None, falls_to, where.depth)))
                    yield "}"
                case Jump():
                    yield from self._jump(node, where)
                case If() if _rejoins(node, where):
                    yield from self._if_else(node, nodes[index + 1 :], where._replace(depth=where.depth + 1))
                    return
                case If():
                    yield f"if ({self.of(node.condition)}) {{"
                    yield from indented(self._nodes(node.body, where._replace(falls_to=None)))
                    yield "}"

    def _if_else(self, node: If, rest: Sequence[Node], where: _Where) -> Iterator[str]:
        condition = self.of(node.condition)
        taken, other = indented(self._nodes(node.body, where)), indented(self._nodes(rest, where))
        if not taken:
            condition, taken, other = "!" + condition, other, taken
        yield from [f"if ({condition}) {{", *taken, *(["} else {", *other] if other else []), "}"]

    def _block(self, node: Block, where: _Where) -> Iterator[str]:
        yield from [f"{self._declare(result)}{{}};" for result in node.results]
        lines = list(self._nodes(node.body, where._replace(falls_to=node)))
        if node in self._labels:  # the braces keep a `goto` from passing over declarations
            lines = ["{", *indented(lines), "}", f"{self._labels[node]}:;"]
        yield from lines

    def _jump(self, node: Jump, where: _Where) -> Iterator[str]:
        target = node.target
        moves = {to: arg for to, arg in zip(phis(target), node.args, strict=True) if to is not arg}
        sources = {to: self.of(arg) for to, arg in moves.items()}
        for to, arg in moves.items():
            if arg in moves:  # all are assigned at once, as in `a, b = b, a`
                saved, sources[to] = sources[to], self.scope.unique("saved")
                yield f"const {type_name(to.type)} {sources[to]} = {saved};"
        yield from (f"{self.of(to)} = {source};" for to, source in sources.items())
        if isinstance(target, Loop) or target is where.falls_to:
            return
        if target is where.breaks_to:
            yield "break;"
        else:
            yield f"goto {self._labels.setdefault(target, f'after_{len(self._labels)}')};"

    def _call(self, node: Call) -> Iterator[str]:
        callee = self._callees[node.function]
        args = self.all([*node.regions, *node.args, *callee.ambient])
        if callee.returns_result:
            yield self._define(node.results[0], f"{callee.name}({', '.join(args)})")
            return
        yield from [f"{self._declare(result)}{{}};" for result in node.results]
        call = f"{callee.name}({', '.join(args + self.all(node.results))})"
        yield f"if (!{call}) {self._give_up}" if callee.can_fault else f"{call};"

    # Effects

    def _address(self, node: Instr) -> str:
        access: Access = node.attr
        offset, displacement = node.args[0], access.displacement
        if isinstance(offset, Const):
            return f"{self.of(access.region)}, {offset.value + displacement}"
        shifted = f"int64_t({self.of(offset)}) + {displacement}" if displacement else self.of(offset)
        return f"{self.of(access.region)}, {shifted}"

    def load(self, node: Instr) -> list[str]:
        return [self._define(node, f"lc::load<{type_name(node.type)}>({self._address(node)})")]

    def store(self, node: Instr) -> list[str]:
        value = node.args[1]
        return [f"lc::store<{type_name(value.type)}>({self._address(node)}, {self.of(value)});"]

    def atomic(self, node: Instr) -> list[str]:
        atomic: Atomic = node.attr.atomic
        is_plain = atomic.kind in ("load", "store", "exchange", "compare_exchange")
        place = f"lc::Atomic<{type_name(node.type)}, {_order(atomic)}>({self._address(node)})"
        call = f"{place}.{'' if is_plain else 'fetch_'}{atomic.kind}({', '.join(self.all(node.args[1:]))})"
        return [self._define(node, call) if node in self.used else f"{call};"]

    def fence(self, node: Instr) -> list[str]:
        return [f"__atomic_thread_fence({_order(node.attr)});"]

    def print(self, node: Instr) -> list[str]:
        return [messages.statement(node.attr, self.all(node.args))]

    def fail(self, node: Instr) -> list[str]:
        return [*([] if node.attr is PASSED_ON else self.print(node)), self._give_up]

    # Whole programs

    def bind(self, node: Instr) -> list[str]:
        if node.attr not in self.names:
            self.names[node.attr] = self.scope.unique("array")
            self._memory.append(f"[[maybe_unused]] void *{self.names[node.attr]} = nullptr;")
        address, owner = self.all(node.args)
        return [f"{self.names[node.attr]} = lc::pointer({address}), (void){owner};", self._define(node, "0")]

    def address(self, node: Instr) -> list[str]:
        return [self._define(node, f"lc::address({self._address(node)})")]

    def extern(self, node: Instr) -> list[str]:
        if node.attr.name not in _C_FUNCTIONS:
            cause = "exported code cannot do this, which needs Python, NumPy or Numba"
            raise Unsupported(cause, "Do it in the caller.", node.site)
        return [self._define(node, _C_FUNCTIONS[node.attr.name].format(*self.all(node.args)))]

    def invoke(self, node: Instr) -> list[str]:
        callee, types = self._callees[node.attr], [x.type for x in node.attr.function.results]
        results = self._results[node] = [self.scope.unique("returned") for _ in types]
        declared = [f"{type_name(type)} {name}{{}};" for type, name in zip(types, results, strict=True)]
        args = [*self.all([*node.args, *callee.ambient]), *results]
        return [*declared, self._define(node, f"{callee.name}({', '.join(args)})")]

    def result(self, node: Instr) -> list[str]:
        return [self._define(node, self._results[node.args[0]][node.attr])]


STATEMENTS: dict[ops.Op, Callable[[BodyWriter, Instr], list[str]]] = {
    ops.LOAD: BodyWriter.load,
    ops.STORE: BodyWriter.store,
    ops.ATOMIC: BodyWriter.atomic,
    ops.FENCE: BodyWriter.fence,
    ops.PRINT: BodyWriter.print,
    ops.FAIL: BodyWriter.fail,
    ops.BIND: BodyWriter.bind,
    ops.ADDRESS: BodyWriter.address,
    ops.EXTERN: BodyWriter.extern,
    ops.INVOKE: BodyWriter.invoke,
    ops.RESULT: BodyWriter.result,
}
"""The operations with an effect. The others are in `expressions.RULES`."""


def _order(atomic: Atomic) -> str:
    return f"__ATOMIC_{atomic.order.upper()}"


def _rejoins(node: If, where: _Where) -> bool:
    """Whether the arm ends where the code after it does, so that the latter can be its `else`."""
    last = node.body[-1]
    return isinstance(last, Jump) and last.target is where.falls_to and where.depth < _MAX_ELSE_DEPTH
