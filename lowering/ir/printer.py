"""The IR as text."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from lowering.ir import ops
from lowering.ir.module import Module
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Input,
    Instr,
    Jump,
    Loop,
    Message,
    Node,
    Region,
    Value,
)
from lowering.ir.traversal import functions

_WITHOUT_RESULT = (ops.STORE, ops.FENCE, ops.PAUSE, ops.BARRIER, ops.PRINT, ops.FAIL, ops.NOTE)


def show(module: Module) -> str:
    names = _Names()
    inputs = [f"input {names.declare(item)}" for item in module.inputs]
    texts = ["\n".join(names.function(f, f is module.entry)) for f in functions(module.entry)]
    return "\n\n".join(filter(None, ["\n".join(inputs), *texts])) + "\n"


class _Names:
    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._taken: dict[str, int] = {}

    def of(self, item: Value | Region | Block | Loop | Function) -> str:
        if isinstance(item, Const):
            return f"{item.value}:{item.type}"
        if item not in self._names:
            stem = self._stem(item)
            count = self._taken[stem] = self._taken.get(stem, -1) + 1
            anonymous = not getattr(item, "name", "")
            self._names[item] = f"{stem}{count}" if anonymous else f"{stem}.{count}" if count else stem
        return self._names[item]

    @staticmethod
    def _stem(item: Value | Region | Block | Loop | Function) -> str:
        if isinstance(item, Region):
            return "@" + (item.name or item.space.value)
        if isinstance(item, Value):
            return f"${item.name}" if isinstance(item, Input) else "%"
        return item.name if isinstance(item, Function) else type(item).__name__.lower()

    def declare(self, *items: Value | Region) -> str:
        return ", ".join(
            f"{self.of(item)}: {item.space.value if isinstance(item, Region) else item.type}"
            for item in items
        )

    def list(self, items: Sequence[Value | Region]) -> str:
        return ", ".join(map(self.of, items))

    def function(self, function: Function, is_entry: bool) -> Iterator[str]:
        keyword = "entry" if is_entry else "func"
        yield f"{keyword} {self.of(function)}({self.declare(*function.regions, *function.params)}):"
        yield from self.body(function.body, "  ")
        yield f"  return {self.list(function.results)}".rstrip()

    def body(self, nodes: Sequence[Node], indent: str) -> Iterator[str]:
        for node in nodes:
            yield indent + self.line(node)
            if isinstance(node, Block | Loop | If):
                yield from self.body(node.body, indent + "  ")

    def line(self, node: Node) -> str:
        match node:
            case Block():
                return f"{self.of(node)} -> ({self.declare(*node.results)}):"
            case Loop():
                return f"{self.of(node)}({self.declare(*node.params)}) from ({self.list(node.args)}):"
            case If():
                return f"if {self.of(node.condition)}:"
            case Jump():
                return f"jump {self.of(node.target)}({self.list(node.args)})"
            case Call():
                call = f"call {self.of(node.function)}({self.list([*node.regions, *node.args])})"
                return f"{self.declare(*node.results)} = {call}" if node.results else call
            case Instr():
                text = f"{node.op} {self.operands(node)}".rstrip()
                if node.op not in _WITHOUT_RESULT:
                    text = f"{self.declare(node)} = {text}"
                if node.site is None:
                    return text
                return f"{text:<56}  ; {PurePath(node.site.position.file).name}:{node.site.position.line}"

    def operands(self, node: Instr) -> str:
        attr = node.attr
        if isinstance(attr, Access):
            address = f"{self.of(attr.region)}[{self.of(node.args[0])} + {attr.displacement}]"
            return " ".join([*(attr.atomic or ()), address, self.list(node.args[1:])])
        if isinstance(attr, ops.Op):
            return f"{attr} {self.list(node.args)}"
        if isinstance(attr, Message) and node.op is not ops.BARRIER:
            text = "".join(part if isinstance(part, str) else "{}" for part in attr.parts)
            return f"{attr.error.__name__ + ' ' if attr.error else ''}{text!r} {self.list(node.args)}"
        return " ".join(attr) if node.op is ops.FENCE else self.list(node.args)
