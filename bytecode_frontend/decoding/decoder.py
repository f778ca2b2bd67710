"""The only file that knows the Python version: it translates opcodes into our own operations.

Operations work on CPython's own stack and locals. A call takes two slots below its arguments: the
callable and `NULL`, in either order, or the callable and its first argument.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.cfg import BasicBlock, ControlFlowGraph
from bytecode.instr import UNSET, CellVar, FreeVar, Instr

from bytecode_frontend.decoding.handlers import Handler, handlers_of, stack_depths
from bytecode_frontend.errors import CompileError
from lowering.ir.nodes import Position

_VERSION = sys.version_info[:2]
_ITERATOR_SLOTS = 2 if _VERSION >= (3, 15) else 1

NULL = type("Null", (), {"__repr__": lambda self: "NULL"})()


class Operation(NamedTuple):
    name: str
    arg: Any
    position: Position


@dataclass(eq=False)
class Instruction:
    """An operation, and what may follow it.

    `branch` is followed by its true and false targets; `iterate` by the loop's body and its exit.
    """

    operation: Operation
    index: int  # of its block in CPython's layout
    successors: list[Instruction] = field(default_factory=list)
    handler: Handler | None = None
    depth: int = 0  # of the stack, in a function with handlers
    offsets: list[int] = field(default_factory=list)
    """The numbers of CPython's instructions that begin with it. Its optimiser may have made several."""

    @property
    def edges(self) -> list[Instruction]:
        return [*self.successors, self.handler.start] if self.handler else self.successors


def decode(code: CodeType) -> Instruction:
    """The first step."""
    if not (3, 11) <= _VERSION <= (3, 15):
        raise CompileError(
            f"luisa-lang reads the bytecode of Python 3.11 to 3.15, not {_VERSION[0]}.{_VERSION[1]}"
        )
    linear = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    graph = ControlFlowGraph.from_bytecode(linear)
    position = Position(code.co_filename, code.co_name, code.co_firstlineno)
    starts = {
        id(block): Instruction(Operation("nothing", None, position), n) for n, block in enumerate(graph)
    }
    lines = Counter(instr.lineno for block in graph for instr in block if isinstance(instr, Instr))
    handlers, depths = _protection(linear, graph, [*starts.values()])
    offsets = itertools.count()
    for block in graph:
        last = starts[id(block)]
        for instr in (item for item in block if isinstance(item, Instr)):
            position, handler, begun = _position(instr, position), handlers[id(instr)], [next(offsets)]
            for name, arg in [("break", None)] if _is_break(instr, lines) else translate(instr):
                step = Instruction(Operation(name, arg, position), last.index, [], handler)
                step.depth, step.offsets, begun = depths.get(id(instr), 0), begun, []
                last.successors, last = [step] if last.operation.name not in _FINAL else [], step
        following = [starts[id(block.next_block)]] if block.next_block is not None else []
        target = block.get_jump()
        if last.operation.name not in _FINAL:
            last.successors = (
                following if target is None else _targets(block, last, starts[id(target)], following)
            )
    return starts[id(graph[0])]


def _protection(
    linear: Bytecode, graph: ControlFlowGraph, starts: list[Instruction]
) -> tuple[dict[int, Handler | None], dict[int, int]]:
    """The handler and the stack's depth for each of the graph's instructions, by its id."""
    placed = [
        (item, number) for number, block in enumerate(graph) for item in block if isinstance(item, Instr)
    ]
    handlers, first_depths = handlers_of(linear), {0: 0}
    for handler in filter(None, dict.fromkeys(handlers)):
        number = placed[handler.start][1]
        handler.start, first_depths[number] = starts[number], handler.depth + handler.takes_offset + 1
    by_id = {id(instr): handler for (instr, _), handler in zip(placed, handlers, strict=True)}
    return by_id, stack_depths(graph, first_depths) if any(handlers) else {}


def _is_break(instr: object, lines: Counter[Any]) -> bool:
    """All that is left of a `break` in a `while` loop is a jump, or nothing, on a line of its own."""
    if not isinstance(instr, Instr) or not (instr.name == "NOP" or instr.is_uncond_jump()):
        return False
    at = instr.location
    is_alone = at is not None and at.lineno == at.end_lineno and lines[at.lineno] == 1
    return bool(at and is_alone and (at.end_col_offset or 0) - (at.col_offset or 0) == len("break"))


def _position(instr: object, previous: Position) -> Position:
    at = instr.location if isinstance(instr, Instr) else None
    if at is None or not at.lineno:
        return previous
    end = at.end_col_offset if at.end_lineno == at.lineno else None
    return previous._replace(line=at.lineno, column=at.col_offset, end_column=end)


def _targets(
    block: BasicBlock, jump: Instruction, target: Instruction, following: list[Instruction]
) -> list[Instruction]:
    def popping(successor: Instruction) -> Instruction:
        return Instruction(jump.operation._replace(name="pop", arg=None), successor.index, [successor])

    name = [instr.name for instr in block if isinstance(instr, Instr)][-1]
    if not following or name == "SEND":
        return [target]
    if name == "FOR_ITER":
        return [following[0], popping(target) if _VERSION == (3, 11) else target]  # later, the target pops
    other = popping(following[0]) if name.endswith("OR_POP") else following[0]
    return [target, other] if "IF_TRUE" in name or "IF_NONE" in name else [other, target]


Translation = Sequence[tuple[str, Any]]


def translate(instr: Instr) -> Iterator[tuple[str, Any]]:
    if instr.name in _IGNORED:
        return
    name, arg = instr.name, instr.arg
    if isinstance(arg, BasicBlock):
        yield from _jump(instr)
    elif name in _RENAMED:
        yield _RENAMED[name], _name(arg)
    elif name in _FIXED:
        yield from _FIXED[name]
    elif name in _COMPUTED:
        yield from _COMPUTED[name](arg)
    else:
        yield "refuse", _REFUSED.get(name, f"this construct (opcode {name})")


def _jump(instr: Instr) -> Translation:
    name = instr.name
    if instr.is_uncond_jump():
        return [("nothing", None)]
    if name == "FOR_ITER":
        return [("iterate", _ITERATOR_SLOTS)]
    if name == "SEND":  # the whole of `yield from`, without the loop that follows
        return [*[("pop", None)] * _ITERATOR_SLOTS, ("yield_from", None)]
    if name.endswith("NONE"):
        return [("const", None), ("is", False), ("branch", None)]
    if name.endswith("OR_POP"):
        return [("copy", 1), ("branch", None)]
    return [("branch", None)] if name.startswith("POP_JUMP") else [("refuse", "`await`")]


def _name(arg: object) -> Any:
    return arg.name if isinstance(arg, CellVar | FreeVar) else None if arg is UNSET else arg


_FINAL = {"return", "raise", "reraise", "refuse"}
_IGNORED = {"NOP", "RESUME", "PRECALL", "NOT_TAKEN", "COPY_FREE_VARS", "EXTENDED_ARG", "CACHE"}
_IGNORED |= {"GET_YIELD_FROM_ITER", "END_SEND"}

_RENAMED = {
    "LOAD_CONST": "const",
    "LOAD_SMALL_INT": "const",
    "LOAD_FAST": "load_local",
    "LOAD_FAST_CHECK": "load_local",
    "LOAD_FAST_BORROW": "load_local",
    "LOAD_CLOSURE": "load_local",
    "LOAD_FAST_AND_CLEAR": "save_local",
    "STORE_FAST": "store_local",
    "DELETE_FAST": "delete_local",
    "MAKE_CELL": "make_cell",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
    "DELETE_DEREF": "delete_cell",
    "STORE_ATTR": "store_attribute",
    "STORE_SUBSCR": "store_item",
    "DELETE_SUBSCR": "delete_item",
    "BINARY_SUBSCR": "load_item",
    "POP_TOP": "pop",
    "COPY": "copy",
    "SWAP": "swap",
    "TO_BOOL": "truth",
    "UNARY_NOT": "not",
    "IS_OP": "is",
    "CONTAINS_OP": "contains",
    "BUILD_TUPLE": "build_tuple",
    "BUILD_LIST": "build_list",
    "BUILD_SET": "build_set",
    "BUILD_MAP": "build_dict",
    "BUILD_CONST_KEY_MAP": "build_keyed_dict",
    "BUILD_SLICE": "build_slice",
    "BUILD_STRING": "build_string",
    "KW_NAMES": "keywords",
    "CALL": "call",
    "GET_LEN": "length",
    "MATCH_CLASS": "match_class",
    "MATCH_KEYS": "match_keys",
    "MATCH_MAPPING": "match_mapping",
    "MATCH_SEQUENCE": "match_sequence",
    "SET_FUNCTION_ATTRIBUTE": "function_attribute",
    "IMPORT_FROM": "import_from",
    "RAISE_VARARGS": "raise",
    "RERAISE": "reraise",
    "PUSH_EXC_INFO": "begin_handling",
    "POP_EXCEPT": "end_handling",
    "CHECK_EXC_MATCH": "match_exception",
    "RETURN_VALUE": "return",
    "YIELD_VALUE": "yield",
}

_ASSERTION = [("assertion_error", None)]
_TO_TUPLE = [("to_tuple", None)]
_POSITIVE: Translation = [("unary", "pos")]

_FIXED: dict[str, Translation] = {
    "PUSH_NULL": [("const", NULL)],
    "RETURN_GENERATOR": [("const", None)],
    "LOAD_ASSERTION_ERROR": _ASSERTION,
    "UNARY_NEGATIVE": [("unary", "neg")],
    "UNARY_INVERT": [("unary", "invert")],
    "UNARY_POSITIVE": _POSITIVE,
    "LIST_TO_TUPLE": _TO_TUPLE,
    "BINARY_SLICE": [("build_slice", 2), ("load_item", None)],
    "STORE_SLICE": [("build_slice", 2), ("store_item", None)],
    "BEFORE_WITH": [
        *[("copy", 1), ("load_special", "__exit__"), ("swap", 2)],
        *[("load_special", "__enter__"), ("const", NULL), ("call", 0)],
    ],
    "WITH_EXCEPT_START": [("exit_with_exception", 5 if _VERSION >= (3, 14) else 4)],
    "FORMAT_SIMPLE": [("const", ""), ("format", None)],
    "FORMAT_WITH_SPEC": [("format", None)],
    # An iterable stands for its iterator until its loop starts, and decides whether to unroll.
    "GET_ITER": [("const", NULL)] * (_ITERATOR_SLOTS - 1),
    "END_FOR": [("pop", None)] if _VERSION == (3, 12) else [],
    "POP_ITER": [("pop", None)] * _ITERATOR_SLOTS,
}

_CONVERSIONS = (None, str, repr, ascii)
_COMMON_CONSTANTS = {"NONE": None, "EMPTY_STR": "", "TRUE": True, "FALSE": False, "MINUS_ONE": -1}
_OPERATORS = {
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
}


def _binary(arg: Any) -> Translation:
    if arg.name == "SUBSCR":
        return [("load_item", None)]
    name = arg.name.removeprefix("INPLACE_")
    return [("binary" if name == arg.name else "in_place", _OPERATORS.get(name, name.lower()))]


def _compare(arg: Any) -> Translation:
    name = arg.name.removesuffix("_CAST")
    return [("compare", name.lower())] + [("truth", None)] * (name != arg.name)


def _common_constant(arg: Any) -> Translation:
    if arg.name == "ASSERTION_ERROR":
        return _ASSERTION
    if arg.name == "NOT_IMPLEMENTED_ERROR":
        return [("const", NotImplementedError)]
    # A builtin is loaded to guard an inlined `any(...)` or the like. NULL selects the plain call.
    return [("const", _COMMON_CONSTANTS.get(arg.name.removeprefix("CONSTANT_"), NULL))]


def _with_null(operation: str) -> Callable[[Any], Translation]:
    def steps(arg: object) -> Translation:
        pushes_null, name = arg if isinstance(arg, tuple) else (False, arg)
        return [(operation, name)] + [("const", NULL)] * pushes_null

    return steps


def _load_global(arg: object) -> Translation:
    steps = _with_null("load_global")(arg)
    return steps if _VERSION >= (3, 13) else steps[::-1]  # an attribute of the global may be loaded next


def _pair(first: str, second: str) -> Callable[[Any], Translation]:
    return lambda arg: [(first, _name(arg[0])), (second, _name(arg[1]))]


def _format_value(flags: int) -> Translation:
    conversion = [("swap", 2), ("convert", _CONVERSIONS[flags & 3]), ("swap", 2)] if flags & 3 else []
    return [*([] if flags & 4 else [("const", "")]), *conversion, ("format", None)]


def _make_function(flags: Any) -> Translation:
    attributes = [("function_attribute", bit) for bit in (8, 4, 2, 1) if _name(flags) and flags & bit]
    return [("make_function", None), *attributes]


def _intrinsic(arg: Any) -> Translation:
    known: dict[str, Translation] = {
        "INTRINSIC_UNARY_POSITIVE": _POSITIVE,
        "INTRINSIC_LIST_TO_TUPLE": _TO_TUPLE,
    }
    return known.get(arg.name, [("refuse", "type parameters and `type` statements")])


def _grow(method: str, operands: int = 1) -> Callable[[int], Translation]:
    return lambda depth: [("grow", (method, operands, depth))]


_COMPUTED: dict[str, Callable[[Any], Translation]] = {
    "BINARY_OP": _binary,
    "COMPARE_OP": _compare,
    "LOAD_COMMON_CONSTANT": _common_constant,
    "RETURN_CONST": lambda value: [("const", value), ("return", None)],
    "LOAD_GLOBAL": _load_global,
    "LOAD_ATTR": _with_null("load_attribute"),
    "LOAD_METHOD": lambda name: [("load_attribute", name), ("const", NULL)],
    "LOAD_SPECIAL": lambda method: [("load_special", f"__{method.name.lower()}__"), ("const", NULL)],
    "LOAD_SUPER_ATTR": lambda arg: [("call_super", None), *_with_null("load_attribute")((arg[0], arg[2]))],
    "LOAD_FAST_LOAD_FAST": _pair("load_local", "load_local"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": _pair("load_local", "load_local"),
    "STORE_FAST_LOAD_FAST": _pair("store_local", "load_local"),
    "STORE_FAST_STORE_FAST": _pair("store_local", "store_local"),
    "UNPACK_SEQUENCE": lambda count: [("unpack", (count, None))],
    "UNPACK_EX": lambda counts: [("unpack", (counts & 0xFF, counts >> 8))],
    "CALL_KW": lambda count: [("keywords", None), ("call", count)],
    "CALL_FUNCTION_EX": lambda flags: [("call_spread", flags is UNSET or bool(flags & 1))],
    "CALL_INTRINSIC_1": _intrinsic,
    "FORMAT_VALUE": _format_value,
    "CONVERT_VALUE": lambda kind: [("convert", _CONVERSIONS[kind])],
    "MAKE_FUNCTION": _make_function,
    "IMPORT_NAME": lambda arg: [("import", arg[-1] if isinstance(arg, tuple) else arg)],
    "LIST_APPEND": _grow("append"),
    "LIST_EXTEND": _grow("extend"),
    "SET_ADD": _grow("add"),
    "SET_UPDATE": _grow("update"),
    "MAP_ADD": _grow("__setitem__", 2),
    "DICT_UPDATE": _grow("update"),
    "DICT_MERGE": _grow("merge"),
}

_REFUSED = {
    "STORE_GLOBAL": "a store to a global",
    "DELETE_GLOBAL": "deleting a global",
    "DELETE_ATTR": "deleting an attribute",
    "LOAD_BUILD_CLASS": "a class definition",
    "CHECK_EG_MATCH": "`except*`",
    "BUILD_INTERPOLATION": "a template string",
    "BUILD_TEMPLATE": "a template string",
}
