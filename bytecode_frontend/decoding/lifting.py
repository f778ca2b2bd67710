"""Copies of code in which CPython offers loops and statements to hooks, and goes on where they stop."""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Protocol

from bytecode import BinaryOp, Bytecode, ControlFlowGraph, Instr, Label
from bytecode.instr import CellVar, FreeVar, TryBegin

from bytecode_frontend.decoding.decoder import translate
from bytecode_frontend.decoding.handlers import stack_depths
from bytecode_frontend.decoding.segments import Segment, segments
from bytecode_frontend.decoding.stretches import Stop, Stretch, stretches

ERROR = ".error"

_ROOM = 4  # on the stack, for a hook's own code
_SEE_ALL_VARIABLES = {"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe", "breakpoint"}


class LoopHook(Protocol):
    wait: int
    """So many times CPython passes the hook without calling it."""

    def __matmul__(self, iterator: Any, /) -> dict[Any, Any] | None:
        """Gives new values of variables by name, and `ERROR` to raise or the offset to go to as a key.

        It is an operator, since the instructions of a call differ in each version of Python.
        """


class StretchHook(Protocol):
    is_on: bool

    def __matmul__(self, unused: Any, /) -> dict[Any, Any] | None:
        """Likewise. An error's key is the hook's start, and an offset has the value to push, if any."""


def lifted(
    code: CodeType, hook_for: Callable[[Segment], LoopHook], hook_at: Callable[[Stretch, Stop], StretchHook]
) -> CodeType:
    """It has the same lines and variables, so tracebacks and debuggers show it as the original."""
    linear = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    instrs, depths = [item for item in linear if isinstance(item, Instr)], _depths(linear)
    if _SEE_ALL_VARIABLES.intersection(code.co_names):
        return code
    labels: dict[int, Label] = defaultdict(Label)
    hooks: dict[int, list[Instr | Label]] = defaultdict(list)
    for segment in segments(code, depths):
        hook = hook_for(segment)
        for offset in segment.start.offsets:
            hooks[offset] += _Call(code, instrs, offset, labels).of_loop(segment, hook, depths)
    for stretch in stretches(code, depths):
        sequel = Label()
        for start in stretch.starts:
            call = _Call(code, instrs, start.offset, labels)
            hooks[start.offset] += call.of_stretch(stretch, hook_at(stretch, start), sequel)
    if not hooks:
        return code
    maybe_unbound = {instr.arg for instr in instrs if instr.name == "LOAD_FAST_CHECK"}
    offsets, items = iter(range(len(instrs))), list[Any]()
    for item in linear:
        if isinstance(item, Instr):
            offset = next(offsets)
            items += [labels[offset], *hooks[offset], *_checked(item, maybe_unbound)]
        else:
            items.append(item)
    linear[:] = items
    return linear.to_code(stacksize=code.co_stacksize + _ROOM, compute_exception_stack_depths=False)


def _depths(linear: Bytecode) -> dict[int, int]:
    """Of the stack, before each instruction."""
    graph = ControlFlowGraph.from_bytecode(linear)
    entries: list[Any] = [item for block in graph for item in block if isinstance(item, TryBegin)]
    starts = {graph.get_block_index(x.target): x.stack_depth + x.push_lasti + 1 for x in entries}
    instrs = [item for block in graph for item in block if isinstance(item, Instr)]
    # Before 3.13, the stated effects leave out the first value that a generator is sent.
    is_short = any(instr.name == "RETURN_GENERATOR" and not instr.stack_effect() for instr in instrs)
    by_id = stack_depths(graph, {0: int(is_short), **starts})
    return {offset: by_id[id(instr)] for offset, instr in enumerate(instrs) if id(instr) in by_id}


def _checked(instr: Instr, names: set[Any]) -> list[Instr]:
    """CPython has proved some loads safe for its own jumps only."""
    steps = [*translate(instr)] if "LOAD_FAST" in instr.name and "CLEAR" not in instr.name else []
    if isinstance(instr.arg, CellVar | FreeVar) or not any(arg in names for _, arg in steps):
        return [instr]
    spelled = {"load_local": "LOAD_FAST_CHECK", "store_local": "STORE_FAST"}
    return [Instr(spelled[name], arg, location=instr.location) for name, arg in steps]


class _Call:
    """The instructions that call a hook, and then do as its answer says. That lies on top of the stack."""

    def __init__(self, code: CodeType, instrs: list[Instr], offset: int, labels: dict[int, Label]) -> None:
        self._code, self._instrs, self._offset, self._labels = code, instrs, offset, labels
        self._location = instrs[offset].location

    def _instr(self, name: str, *arg: Any) -> Instr:
        forward = name.replace("JUMP_IF", "JUMP_FORWARD_IF")
        return Instr(name if name in dis.opmap else forward, *arg, location=self._location)

    def of_loop(self, segment: Segment, hook: LoopHook, depths: dict[int, int]) -> Iterator[Instr | Label]:
        instr, (call, drop, done) = self._instr, (Label(), Label(), Label())
        yield from (*self._test(hook, "wait"), instr("POP_JUMP_IF_FALSE", call))
        yield from (*self._load(hook, "wait"), instr("LOAD_CONST", 1), instr("BINARY_OP", BinaryOp.SUBTRACT))
        yield from (instr("LOAD_CONST", hook), instr("STORE_ATTR", "wait"), instr("JUMP_FORWARD", done), call)
        yield from self._ask(hook, segment.loop.iterable_depth if segment.has_iterator else 0, drop)
        yield from self._assign(segment.assigns)
        yield from self._raise(ERROR, self._offset)
        for offset in sorted({min(x.offsets) for x in (segment.exits | segment.statements).values()}):
            # What an exit finds of the loops that it leaves, it only pops.
            padding = [instr("LOAD_CONST", None) for _ in range(depths[offset] - segment.depth)]
            popped = [instr("POP_TOP") for _ in range(1 + max(segment.depth - depths[offset], 0))]
            yield from self._if_given(offset, *popped, *padding, self._jump(offset))
        yield from (drop, instr("POP_TOP"), done)

    def of_stretch(self, stretch: Stretch, hook: StretchHook, sequel: Label) -> Iterator[Instr | Label]:
        """The first hook has the `sequel` for them all, which keeps the code linear in the statements."""
        instr, first, (drop, done) = self._instr, stretch.starts[0], (Label(), Label())
        yield from (*self._test(hook, "is_on"), instr("POP_JUMP_IF_FALSE", done), *self._ask(hook, 0, drop))
        if first.offset < self._offset:
            yield instr("JUMP_BACKWARD", sequel)
        else:
            yield from (sequel, *self._assign(stretch.assigns(first, stretch.exits[-1])))
            for start in stretch.starts:  # each raises at its own line
                yield from self._raise(start, start.offset)
            for exit in (x for x in stretch.exits if x > first):
                value = [*self._item(exit.offset), instr("SWAP", 2)] * (exit.depth - first.depth)
                yield from self._if_given(exit.offset, *value, instr("POP_TOP"), self._jump(exit.offset))
        yield from (drop, instr("POP_TOP"), done)

    def _ask(self, hook: object, depth: int, if_none: Label) -> list[Instr]:
        """The hook gets what lies so deep in the stack, or for 0 itself."""
        instr = self._instr
        operands = instr("LOAD_CONST", hook), instr("COPY", depth + 1)
        test = instr("COPY", 1), instr("POP_JUMP_IF_NONE", if_none)
        return [*operands, instr("BINARY_OP", BinaryOp.MATRIX_MULTIPLY), *test]

    def _assign(self, names: list[str]) -> Iterator[Instr | Label]:
        for name in names:
            yield from self._if_given(name, *self._item(name), self._store(name))

    def _raise(self, key: object, offset: int) -> list[Instr | Label]:
        raising = Instr("RAISE_VARARGS", 1, location=self._instrs[offset].location)
        return self._if_given(key, *self._item(key), raising)

    def _jump(self, offset: int) -> Instr:
        return self._instr("JUMP_FORWARD" if offset > self._offset else "JUMP_BACKWARD", self._labels[offset])

    def _load(self, hook: object, name: str) -> list[Instr]:
        has_flag = "LOAD_METHOD" not in dis.opmap or dis.opmap["LOAD_METHOD"] > 255
        return [
            self._instr("LOAD_CONST", hook),
            self._instr("LOAD_ATTR", (False, name) if has_flag else name),
        ]

    def _test(self, hook: object, name: str) -> list[Instr]:
        return self._load(hook, name) + ([self._instr("TO_BOOL")] if "TO_BOOL" in dis.opmap else [])

    def _if_given(self, key: object, *then: Instr) -> list[Instr | Label]:
        instr, skip = self._instr, Label()
        test = instr("LOAD_CONST", key), instr("COPY", 2), instr("CONTAINS_OP", 0)
        return [*test, instr("POP_JUMP_IF_FALSE", skip), *then, skip]

    def _item(self, key: object) -> list[Instr]:
        instr = self._instr
        load = (
            instr("BINARY_SUBSCR") if "BINARY_SUBSCR" in dis.opmap else instr("BINARY_OP", BinaryOp["SUBSCR"])
        )
        return [instr("COPY", 1), instr("LOAD_CONST", key), load]

    def _store(self, name: str) -> Instr:
        if name in self._code.co_cellvars or name in self._code.co_freevars:
            return self._instr("STORE_DEREF", (CellVar if name in self._code.co_cellvars else FreeVar)(name))
        return self._instr("STORE_FAST", name)
