"""Launches a parallel loop, and combines its reductions."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError, KernelWarning
from bytecode_frontend.evaluation.variables import Unjoinable
from bytecode_frontend.instantiate import Body
from bytecode_frontend.interpreter import Interpreter
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values.deferred import constant_key
from bytecode_frontend.values.kinds import u8, u64
from bytecode_frontend.values.numbers import kind_of
from lowering.backends.cpu.widths import few_threads
from lowering.ir import ops
from lowering.ir.nodes import Site, Value
from lowering.ir.types import I32
from luisa_lang.dropin.lessons import (
    BOUNDS,
    MAX_LEVELS,
    MAX_PARTIALS,
    MIN_LANES,
    SLOT,
    Form,
    Lessons,
    Partial,
    axes,
)
from luisa_lang.dropin.loop_kernel import LoopKernel, PerThread
from luisa_lang.dropin.parallel import ParallelFrame
from luisa_lang.dropin.placement import CPU, NumpyBuffer, Placement, describe, shares_memory
from luisa_lang.dropin.reductions import UFUNCS
from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.conflicts import doubt
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.instances import Args

_TEAMS = {"cpu": (32, 256), "cuda": (128, 512)}
"""How many threads share a loop with reductions: side by side, and such rows."""

_MAX_KEPT_LAUNCHES = 16
_MAX_KEPT_BYTES = 32 << 20  # of a launch's arrays, which it keeps alive. With more, preparing it is a trifle

_NO_SEED = u64(0)
_warned: dict[Any, Any] = {}

_form = functools.cache(Form)
_partials = PerThread(dict)


def _room_for_partials(device: Device) -> NumpyBuffer:
    if device.name not in _partials.value:
        size = math.prod(_TEAMS[device.name.partition(":")[0]]) * MAX_PARTIALS * SLOT
        _partials.value[device.name] = describe(device.create_buffer(u8, size))
    room: NumpyBuffer = _partials.value[device.name]
    return room


class _Launch(NamedTuple):
    command: Command
    room: NumpyBuffer
    work: float  # about how many operations run


Launches = dict[Hashable, _Launch]
"""Those of one call. A time loop makes the same few again and again."""


def _key(variables: dict[str, Any]) -> Hashable:
    """None unless they are all arrays and numbers."""
    key: list[object] = [*variables]
    for value in variables.values():
        if type(value) is np.ndarray:
            key.append((id(value), value.shape))
        elif kind_of(value):
            key.append((type(value), constant_key(value)))
        else:
            return None
    return tuple(key)


class ParallelLoop(LoopKernel):
    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body:
        lessons = Lessons()

        def body(inputs: Inputs) -> Sequence[Value]:
            ParallelFrame(self, inputs, kwargs, lessons).evaluate_loop()
            return ()

        return body

    def run(
        self, host: Interpreter, ranges: Sequence[range], is_flat: bool, placement: Placement, kept: Launches
    ) -> float | None:
        """Gives about how many operations ran. Does nothing if the order of the iterations may matter."""
        variables = self.variables(host)
        contents = _key(variables) if placement.device is CPU else None
        launch = kept.get(key := (self, contents, *((span.start, span.step, len(span)) for span in ranges)))
        if launch is None or not launch.command.bound.compiled.instance.reads_the_same():
            launch = self._prepare(variables, ranges, is_flat, placement)
            if _needs_order(launch.command):
                return None
            if contents and _is_worth_keeping(launch.command.bound):
                if len(kept) >= _MAX_KEPT_LAUNCHES:
                    kept.clear()
                kept[key] = launch
        command, room, work = launch
        lessons: Lessons = command.bound.compiled.instance.answer
        placement.run(placement.device, command)
        for name in self.assigned:
            if name not in lessons.carried and name not in lessons.summed:
                host.assign(name, self._lost[name])
        if lessons.carried:
            _combine(host, lessons, room, math.prod(command.size))
        return work

    def _prepare(
        self, variables: dict[str, Any], ranges: Sequence[range], is_flat: bool, placement: Placement
    ) -> _Launch:
        if len(ranges) > MAX_LEVELS:
            raise CompileError(
                f"a parallel lc.ndrange has at most {MAX_LEVELS} dimensions", "Use `range` for the others."
            )
        device, counts = placement.device, [*map(len, ranges)]
        lanes = max(range(len(counts)), key=lambda level: (min(counts[level], MIN_LANES), level))
        room = _room_for_partials(device)
        form = _form(len(ranges), lanes, is_flat, max(counts) > I32.max)
        arguments = {".seed": _NO_SEED, ".partials": room, ".form": form}
        for names, span in zip(BOUNDS, ranges, strict=False):
            arguments.update(zip(names, (span.start, span.step, len(span)), strict=True))
        compiled, flat = self._find((), arguments | variables, placement.arrays_for(device))
        lessons: Lessons = compiled.instance.answer
        counts += [
            n if isinstance(n, int) else flat.words[compiled.program.inputs.index(n)] for n in lessons.counts
        ]
        if lessons.generator:
            flat.words[0] = lessons.generator.seed()
        size = [1, 1, 1]
        for axis, count in zip(
            axes(len(counts), len(counts) - 1 if lessons.counts else lanes), counts, strict=True
        ):
            size[axis] = count
        if lessons.carried or form.is_huge:
            size = _team(size, len(counts), device)
        command = BoundKernel(compiled, flat, (), {}).dispatch(*size)
        command.is_submitted = True
        return _Launch(command, room, lessons.weight * math.prod(counts) if device is CPU else math.inf)

    @functools.cached_property
    def _lost(self) -> dict[str, Unjoinable]:
        def error(site: Site, name: str) -> Exception:
            cause = f"{name} is read after this parallel loop, each of whose iterations has its own"
            return CompileError(cause, "Store it in an array, or reduce it with +=, *=, min or max.", site)

        return {op.arg: Unjoinable(functools.partial(error, Site(op.position))) for op in self.node.assigned}


def _needs_order(command: Command) -> bool:
    conflict = command.conflict
    if shares_memory(command) or (conflict and conflict.pair.distance is not None):
        return True  # it is the caller's arrays that make iterations meet
    command.refuse_conflict()
    if conflict and (site := conflict.pair.first.node.site):
        warnings.warn_explicit(
            doubt(conflict), KernelWarning, site.position.file, site.position.line, registry=_warned
        )
    return conflict is not None


def _is_worth_keeping(bound: BoundKernel) -> bool:
    instance = bound.compiled.instance
    is_small = sum(len(array.span) for _, array in bound.arrays) <= _MAX_KEPT_BYTES
    return is_small and instance.answer.generator is None and instance.reads_the_same()


def _team(counts: list[int], levels: int, device: Device) -> list[int]:
    (x, y, z), (lanes, rows) = counts, _TEAMS[device.name.partition(":")[0]]
    if levels > 1:
        return [lanes, min(y, rows), min(z, rows // min(y, rows))]
    return [1, x, 1] if x < min(few_threads(), rows) else [lanes, min(-(-x // lanes), rows), 1]


def _read(room: NumpyBuffer, size: int) -> Any:
    if room.memory.space.is_host:
        return np.frombuffer(room.memory.mapped(room.span), np.uint8, size)
    data = np.empty(size, np.uint8)
    room.memory.transfer(data.ctypes.data, room.span.start, size)
    return data


def _combine(host: Interpreter, lessons: Lessons, room: NumpyBuffer, threads: int) -> None:
    columns = iter(_read(room, len(lessons.partials) * threads * SLOT).reshape(-1, threads * SLOT))
    for name, group in itertools.groupby(lessons.partials, lambda partial: partial.name):
        partials, start = list(group), host.held(name)
        cls, op = partials[0].host_type, partials[0].op
        values = [next(columns).view(partial.dtype)[:threads] for partial in partials]
        if op in (ops.ADD, ops.MUL) and _must_be_exact(partials[0]):
            host.assign(name, _exact_total(name, cls, op, start, values[0].tolist()))
            continue
        with np.errstate(all="ignore"):
            totals = [UFUNCS[op].reduce(column, dtype=column.dtype) for column in values]
            total = cls(complex(*totals) if len(totals) > 1 else totals[0])
            host.assign(
                name, cls(UFUNCS[op](cls(start), total)) if op in (ops.ADD, ops.MUL, ops.XOR) else total
            )


def _must_be_exact(partial: Partial) -> bool:
    is_narrow = partial.dtype.itemsize <= (4 if partial.dtype.kind == "i" else 2)
    return partial.host_type is int or (partial.dtype.kind in "iu" and is_narrow)


def _exact_total(name: str, cls: type, op: ops.Op, start: Any, partials: list[int]) -> Any:
    total = sum(partials, int(start)) if op is ops.ADD else math.prod(partials, start=int(start))
    if cls is not int and not np.iinfo(cls).min <= total <= np.iinfo(cls).max:
        raise OverflowError(f"`{name}` has outgrown its type, {cls.__name__}. Start it as np.int64({start})")
    return cls(total)
