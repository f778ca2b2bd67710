"""A function or a loop, compiled for the forms of its arguments, as a builtin function that CPython calls."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.finishing import finish
from bytecode_frontend.instantiate import compiling, instantiate
from bytecode_frontend.signature.arguments import FlatArguments, Role
from bytecode_frontend.signature.inputs import NumberHistory
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.python_rules import WRAPPED
from lowering.backends.cpu.host import HostCode
from lowering.backends.llvm.target import HEADER, launch_codec
from lowering.host.outlining import OutlineLoops
from lowering.host.remote import CopyRemote
from lowering.host.routines import Routine, routines
from lowering.host.waits import OutlineForDevice
from lowering.ir import ops
from lowering.ir.nodes import Function, Site, Value
from lowering.ir.traversal import instructions
from lowering.ir.types import I64
from lowering.passes.inline import Inline
from lowering.passes.pipeline import run, step, to_ssa
from luisa_lang.jit import arguments, error_modes, guards
from luisa_lang.jit.arrays.values import MADE
from luisa_lang.jit.entries import Entry
from luisa_lang.jit.guards import Watch
from luisa_lang.jit.handoff import NumbasError
from luisa_lang.jit.native import device_calls, entry
from luisa_lang.jit.unit import unsupported
from luisa_lang.runtime import disk_cache, profiling, reports

Builtin = Callable[..., Any]

_FASTCALL_WITH_KEYWORDS = 0x82
_MAY_BE_OURS = (OverflowError, FloatingPointError, TypeError, AttributeError)
"""Faults that may show only a limit of compiled code, such as the 64 bits of its `int`."""
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Table(np.ndarray[Any, Any]):
    """The builtin's `__self__`. It keeps alive all that its words point to."""

    kept: list[object]
    captured: list[Any]  # the arrays that Python passes


class Program:
    def __init__(self, new_entry: Callable[[], Entry], history: NumberHistory) -> None:
        """Each attempt at evaluating it needs an entry of its own."""
        self.entry, params = new_entry(), [Value(I64) for _ in range(4)]
        subject = self.entry.subject

        def body(_: object) -> Sequence[Value]:
            self.entry = new_entry()
            return self.entry.evaluate(params)

        def finished(function: Function, unrounded: Any, checked: bool) -> Function:
            function.params = params
            return self._finished(Routine(function, subject.options), unrounded)

        with compiling(), profiling.compilation(subject.function):
            self._instance = instantiate(
                subject.function, body, subject.options, arguments.as_captured, history, finished
            )
            self.entry.review(self._instance)
            module, unit = self._instance.module, self.entry.unit
            self._host = HostCode(Routine(module.entry, subject.options))
            self._code = self._host.as_method(
                module.inputs, len(unit.words), entry.finish.symbol, disk_cache.fetch
            )
        self._name = ctypes.create_string_buffer(subject.function.__name__.encode())
        self._definition = (ctypes.c_size_t * 4)(
            ctypes.addressof(self._name), self._code.address, _FASTCALL_WITH_KEYWORDS, 0
        )
        self._codec, reader = launch_codec(module.inputs), self.entry.reader
        if (inputs := self._inputs(reader.passed)) is None:
            raise unsupported("globals that change each time that they are read")
        self.needs_python = bool(reader.passed or (unit.offload and inputs[1].arrays)) or reader.is_general
        """Whether Python must look at the arguments of each call, or stage the arrays in globals."""
        reader.passed = ()

    def _finished(self, first: Routine, unrounded: Any) -> Function:
        """Loops are outlined while a sum is still a chain of additions, with no tests for overflow."""
        unit = self.entry.unit
        unit.settle_staging()
        for each in routines(first):
            if unit.offload or any(node.op is ops.PARALLEL for node in instructions(each.function)):
                outline = (
                    step(OutlineForDevice, arrays=unit.shared, calls=device_calls.calls())
                    if unit.offload
                    else OutlineLoops
                )
                each.function = run(each.function, *to_ssa(), outline)
            if unit.offload and unit.resident:
                inlining = step(Inline, wanted=lambda *_: True)
                each.function = run(
                    each.function,
                    inlining,
                    step(CopyRemote, remote=unit.resident, transfer=device_calls.transfer),
                )
            each.function = finish(each.function, unrounded, each.options.checked)
        return first.function

    def _inputs(self, passed: Sequence[object]) -> tuple[bytes, FlatArguments] | None:
        """What the program takes from the host. None if that has changed too much."""
        flat = FlatArguments(arguments.as_captured)
        flat.extend(passed, Role.ARGUMENT)
        if self._instance.complete(flat) is not None:
            return None
        return self._codec.pack(*[0] * len(HEADER), *flat.words)[8 * len(HEADER) :], flat

    def builtin(
        self,
        following: Builtin,
        instead: Builtin,
        watched: Sequence[Watch] | None,
        passed: Sequence[object] = (),
    ) -> Builtin | None:
        """None if the program is out of date.

        It calls `following` if the arguments have other forms or a watch has fired, and `instead` after a
        fault that CPython may not have. With None as `watched`, it is for one call, and watches nothing.
        """
        if (inputs := self._inputs(passed)) is None:
            return None
        watches = [] if watched is None else [*watched, *self._watches(inputs[1])]
        captured = [array.array for _, array in inputs[1].arrays]

        def report(address: int) -> Builtin:
            return self._after_fault(address, instead, captured)

        offload = self.entry.unit.offload
        tests = np.array([word for watch in watches for word in watch[:3]] + [0] * 3, np.uint64)
        fixed = [
            id(following),
            id(report),
            tests.ctypes.data,
            offload.record.ctypes.data if offload else 0,
            0,
            *self.entry.unit.words[entry.FIXED_WORDS :],
        ]
        words = np.concatenate([np.array(fixed, np.uint64), np.frombuffer(inputs[0], np.uint64)]).view(_Table)
        words.kept, words.captured = [following, report, tests, watches, inputs], captured
        made: Builtin = _new_builtin(ctypes.addressof(self._definition), words, None)
        return made

    def _watches(self, inputs: FlatArguments) -> list[Watch]:
        read, words = self._instance.guards, _lasting_words(inputs)
        watches = [*{x[:3]: x for guard in read for x in guards.watches(guard)}.values()]
        if not self.entry.subject.follows_python:
            return watches

        def is_current() -> bool:
            return (now := self._inputs(())) is not None and _lasting_words(now[1]) == words

        is_enough = self.needs_python or all(map(guards.is_watched, read))
        called = [] if is_enough else [Watch(entry.CALLED, id(is_current), id(True), is_current)]
        return [*watches, *error_modes.WATCHES, *called]

    def remarks(self) -> dict[Site, str]:
        unit = self.entry.unit
        notes = unit.notes | {x.loop.site: x.describe() for x in unit.planners if not x.loop.is_trusted}
        return {site: text for site, text in notes.items() if site and text}

    def _after_fault(self, address: int, instead: Builtin, captured: list[Any]) -> Builtin:
        record = reports.read(ctypes.string_at(address, reports.FAULT_BYTES), self._host.messages)
        error, unit = reports.program_fault(record), self.entry.unit
        if isinstance(error, NumbasError):
            error.reraise()
        changed = {origin for origin in unit.written if not origin.startswith(MADE)}
        is_repeatable = self.entry.subject.follows_python and not (
            unit.has_effects or (changed if unit.offload else changed & unit.read)
        )
        if not (is_repeatable and type(error) in _MAY_BE_OURS and WRAPPED not in record.text):
            raise error

        def repeat(*args: Any, **kwargs: Any) -> Any:
            """Running the code again does no harm, unless it has written what it reads."""
            if changed and _may_overlap([args, kwargs, captured]):
                raise error
            return instead(*args, **kwargs)

        return repeat


def _lasting_words(inputs: FlatArguments) -> list[str]:
    """Each read of a buffer gives a new NumPy array in its place, and any of those serves as its owner."""
    owners = {at + 1 for at, array in inputs.arrays if getattr(array, "is_stand_in", False)}
    return [repr(word) for at, word in enumerate(inputs.words) if at not in owners]


def _may_overlap(values: object) -> bool:
    parts = pytrees.leaves(values)
    parts += (
        x for part in parts[:] if (split := pytrees.split_object(part)) for x in pytrees.leaves(split[1])
    )
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    return any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))
