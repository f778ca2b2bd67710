"""Copies of code in which CPython offers each loop to a hook, and goes on from wherever that has left off."""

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


def lifted(code: CodeType, hook_for: Callable[[Segment], LoopHook]) -> CodeType:
    """It has the same lines and variables, so tracebacks and debuggers show it as the original."""
    linear = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    instrs, depths = [item for item in linear if isinstance(item, Instr)], _depths(linear)
    found = [] if _SEE_ALL_VARIABLES.intersection(code.co_names) else [*segments(code, depths)]
    if not found:
        return code
    labels: dict[int, Label] = defaultdict(Label)
    hooks: dict[int, list[Instr | Label]] = defaultdict(list)
    for segment in found:
        hook = hook_for(segment)
        for offset in segment.start.offsets:
            hooks[offset] += _Call(code, segment, hook, offset, instrs[offset], labels, depths).instructions()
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

    def __init__(
        self,
        code: CodeType,
        segment: Segment,
        hook: LoopHook,
        offset: int,
        first: Instr,
        labels: dict[int, Label],
        depths: dict[int, int],
    ) -> None:
        self._code, self._segment, self._hook, self._offset = code, segment, hook, offset
        self._location, self._labels, self._depths = first.location, labels, depths

    def _instr(self, name: str, *arg: Any) -> Instr:
        forward = name.replace("JUMP_IF", "JUMP_FORWARD_IF")
        return Instr(name if name in dis.opmap else forward, *arg, location=self._location)

    def instructions(self) -> Iterator[Instr | Label]:
        instr, segment, (call, drop, done) = self._instr, self._segment, (Label(), Label(), Label())
        yield from (*self._wait(), instr("POP_JUMP_IF_FALSE", call))
        yield from (*self._wait(False), instr("LOAD_CONST", 1), instr("BINARY_OP", BinaryOp.SUBTRACT))
        yield from (instr("LOAD_CONST", self._hook), instr("STORE_ATTR", "wait"), instr("JUMP_FORWARD", done))
        yield from (call, instr("LOAD_CONST", self._hook))
        yield instr("COPY", segment.loop.iterable_depth + 1) if segment.has_iterator else instr("COPY", 1)
        yield from (
            instr("BINARY_OP", BinaryOp.MATRIX_MULTIPLY),
            instr("COPY", 1),
            instr("POP_JUMP_IF_NONE", drop),
        )
        for name in segment.assigns:
            yield from self._if_given(name, *self._item(name), self._store(name))
        yield from self._if_given(ERROR, *self._item(ERROR), instr("RAISE_VARARGS", 1))
        for offset in sorted({min(x.offsets) for x in (segment.exits | segment.statements).values()}):
            # What an exit finds of the loops that it leaves, it only pops.
            padding = [instr("LOAD_CONST", None) for _ in range(self._depths[offset] - segment.depth)]
            jump = instr("JUMP_FORWARD" if offset > self._offset else "JUMP_BACKWARD", self._labels[offset])
            popped = [instr("POP_TOP") for _ in range(1 + max(segment.depth - self._depths[offset], 0))]
            yield from self._if_given(offset, *popped, *padding, jump)
        yield from (drop, instr("POP_TOP"), done)

    def _wait(self, as_bool: bool = True) -> list[Instr]:
        name = (False, "wait") if "LOAD_METHOD" not in dis.opmap or dis.opmap["LOAD_METHOD"] > 255 else "wait"
        test = [self._instr("TO_BOOL")] if as_bool and "TO_BOOL" in dis.opmap else []
        return [self._instr("LOAD_CONST", self._hook), self._instr("LOAD_ATTR", name), *test]

    def _if_given(self, key: object, *then: Instr) -> list[Instr | Label]:
        instr, skip = self._instr, Label()
        test = instr("LOAD_CONST", key), instr("COPY", 2), instr("CONTAINS_OP", 0)
        return [*test, instr("POP_JUMP_IF_FALSE", skip), *then, skip]

    def _item(self, key: str) -> list[Instr]:
        instr = self._instr
        load = (
            instr("BINARY_SUBSCR") if "BINARY_SUBSCR" in dis.opmap else instr("BINARY_OP", BinaryOp["SUBSCR"])
        )
        return [instr("COPY", 1), instr("LOAD_CONST", key), load]

    def _store(self, name: str) -> Instr:
        if name in self._code.co_cellvars or name in self._code.co_freevars:
            return self._instr("STORE_DEREF", (CellVar if name in self._code.co_cellvars else FreeVar)(name))
        return self._instr("STORE_FAST", name)
