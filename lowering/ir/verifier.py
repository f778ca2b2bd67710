"""Checks the invariants stated in `nodes` and `ops`. A failure is a bug in the compiler."""

from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.nodes import Block, Call, Const, Function, If, Input, Instr, Jump, Loop, Node, Space, Value
from lowering.ir.traversal import functions, is_terminator, operands, phis
from lowering.ir.types import BOOL, I32, I64


class InvalidIR(Exception):
    pass


def verify(entry: Function) -> None:
    for function in functions(entry):
        verifier = _Verifier(function)
        verifier.nodes(function.body)
        verifier.use(function.results)


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.name = function.name
        self.visible = dict.fromkeys(function.params)
        self.targets: list[Block | Loop] = []

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise InvalidIR(f"in {self.name}: {problem}")

    def use(self, values: Sequence[Value]) -> None:
        for value in values:
            self.require(value in self.visible or isinstance(value, Const | Input), "a value is out of scope")

    def match(self, args: Sequence[Value], params: Sequence[Value]) -> None:
        self.require([x.type for x in args] == [x.type for x in params], "arguments do not match parameters")

    def nodes(self, body: Sequence[Node]) -> None:
        for node in body:
            self.require(node is body[-1] or not is_terminator(node), "unreachable code")
            self.use(operands(node))
            match node:
                case Instr():
                    self.instr(node)
                    self.visible[node] = None
                case Jump():
                    self.require(node.target in self.targets, "a jump to no enclosing block")
                    is_latch = isinstance(node.target, Block) or node.target.body is body
                    self.require(is_latch, "a loop repeats from elsewhere than its end")
                    self.match(node.args, phis(node.target))
                case Call():
                    self.match(node.args, node.function.params)
                    self.match(node.results, node.function.results)
                    spaces = [[region.space for region in x.regions] for x in (node, node.function)]
                    self.require(spaces[0] == spaces[1], "regions do not match parameters")
                    self.visible.update(dict.fromkeys(node.results))
                case _:
                    self.nested(node)

    def nested(self, node: Block | Loop | If) -> None:
        self.require(node.body and is_terminator(node.body[-1]), "a body falls through")
        visible, targets = len(self.visible), len(self.targets)
        if isinstance(node, If):
            self.require(node.condition.type is BOOL, "a condition is not a bool")
        else:
            self.targets.append(node)
        if isinstance(node, Loop):
            self.match(node.args, node.params)
            self.visible.update(dict.fromkeys(node.params))
        self.nodes(node.body)
        del self.targets[targets:]
        while len(self.visible) > visible:
            self.visible.popitem()
        if isinstance(node, Block):
            self.visible.update(dict.fromkeys(node.results))

    def instr(self, node: Instr) -> None:
        op, types = node.op, [arg.type for arg in node.args]
        valid = op.arity in (None, len(types))
        if valid and op.domain is not None:
            result = BOOL if op in ops.PREDICATES else types[0]
            valid = len(set(types)) == 1 and op.domain.admits(types[0]) and node.type is result
        elif valid and op is ops.SELECT:
            valid = types == [BOOL, node.type, node.type]
        elif valid and op is ops.BITCAST:
            valid = types[0].bits == node.type.bits
        elif valid and op in (ops.LOAD, ops.STORE, ops.ATOMIC):
            valid = types[0] in (I32, I64) and (
                op is ops.LOAD or node.attr.region.space is not Space.CONSTANT
            )
        if not valid:
            self.require(False, f"{op}{tuple(types)} -> {node.type} is ill-typed")
