"""`lc.Tape`: gradients across kernels."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.values.numbers import kind_of
from luisa_lang.autodiff.adjoints import Array, float_array, memory_of
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.copies import copy_by_kernel
from luisa_lang.autodiff.keeping import keep
from luisa_lang.autodiff.launches import followed
from luisa_lang.autodiff.leaks import Leaks
from luisa_lang.autodiff.numpy_reads import noticing_numpy
from luisa_lang.autodiff.objects import Sources
from luisa_lang.autodiff.recording import Recording
from luisa_lang.autodiff.rewinding import Rewind
from luisa_lang.autodiff.rules import Enclosures
from luisa_lang.autodiff.steps import HostStep
from luisa_lang.autodiff.tracing import refusals
from luisa_lang.autodiff.value_logs import LoggedCommand
from luisa_lang.intrinsics.threads import require_host
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import compiled_device, device_of
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.observers import Afterwards
from luisa_lang.runtime.recorded import note_reading
from luisa_lang.runtime.stream import Stream

_is_detached = ContextVar("detached", default=False)


class Tape(observers.Observer):
    """Records what this Python thread launches in its `with` block.

    With `checkpoints` it keeps the arrays only now and then, and `gradient` runs the kernels again.
    """

    def __init__(self, checkpoints: bool = False) -> None:
        self._has_checkpoints = bool(checkpoints)
        self._recording: Recording | None = None  # once its device is known
        self._thread: int | None = None  # while it records
        self._is_used, self._problem, self._working_bytes = False, "", 0
        self._leaks, self._hooks = Leaks(), ExitStack()
        self._blocks: Enclosures | None = None
        self._numbers: dict[int, tuple[object, str, Buffer[Any]]] = {}  # by id, with its text and its array

    def __enter__(self) -> Self:
        require_host()
        if self._is_used:
            raise RuntimeError("a tape records only once; make another")
        self._is_used, self._thread = True, threading.get_ident()
        observers.register(self)
        self._hooks.enter_context(noticing_numpy())
        if "torch" in sys.modules:
            from luisa_lang.autodiff.torch_reads import NoticingTorch

            self._hooks.enter_context(NoticingTorch())
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._thread, problem, self._problem = None, self._problem, "its block ended with an exception"
        self._hooks.close()
        observers.unregister(self)
        self._leaks.finish(self.has_used)
        if error is None:
            streams = self._recording.streams if self._recording else {}
            faults = [stream.synchronize().fault_count - before for stream, before in streams.items()]
            if self._recording:
                keep(self._recording)
            self._problem = "one of its kernels faulted" if any(faults) else problem

    @property
    def nbytes(self) -> int:
        """The copies that it holds, and those that the last `gradient` made. The adjoints are not counted."""
        return (self._recording.nbytes if self._recording else 0) + self._working_bytes

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What this thread's host code reads in the block is meant as a constant.

        The recording thread's launches are recorded as ever. Another thread's give constants.
        """
        token = _is_detached.set(True)
        try:
            yield
        finally:
            _is_detached.reset(token)

    def is_recording(self) -> bool:
        return self._thread == threading.get_ident() and not self._open_block()

    def _open_block(self) -> Enclosures | None:
        """If this thread is in the block of an `lc.custom_backward`."""
        is_open = self._blocks and self._blocks.step and self._thread == threading.get_ident()
        return self._blocks if is_open else None

    def has_used(self, span: range) -> bool:
        return self._recording is not None and self._recording.has_used(span)

    def _on(self, array: Buffer[Any]) -> Recording:
        if self._recording is None:
            self._recording = Recording(compiled_device(device_of(array)), self._has_checkpoints)
        return self._recording

    def replacement(self, stream: Stream, command: Command) -> Command:
        if not (self.is_recording() and type(command) is Command and (arrays := followed(command))):
            return command
        if stream.space is not arrays[0].memory.space:
            raise TypeError("on a tape, a kernel's arrays must be on the device that runs it")
        recording = self._on(arrays[0])
        if self._blocks:
            self._blocks.before_using(arrays)
        launch = recording.launch_of(stream, command)
        return LoggedCommand(command, launch, recording.device) if launch.kernel.logs_at_once else command

    def launching(self, stream: Stream, command: Command) -> Afterwards:
        if not (arrays := followed(command)):
            return None
        if self.is_recording():
            self._leaks.step()
            return self._on(arrays[0]).add_launch(stream, command)
        if block := self._open_block():
            for array in command.bound.written_arrays():
                block.writing(array)
        else:
            self._in_another_thread(arrays, command.bound.written_arrays())
        return None

    @contextmanager
    def enclosing(self, step: HostStep) -> Iterator[None]:
        if not (self.is_recording() and step.arrays):
            yield
            return
        self._blocks = self._blocks or Enclosures(self._on(step.arrays[0]))
        self._leaks.step()
        with self._blocks.open(step):
            yield

    def copy(self, target: Buffer[Any], source: object) -> bool:
        return (
            self.is_recording() and not _is_detached.get() and copy_by_kernel(target, source, self.has_used)
        )

    def giving(self, number: object, array: Buffer[Any]) -> None:
        if self.is_recording() and not _is_detached.get():
            self._numbers[id(number)] = number, repr(number), array

    def overwriting(self, array: Buffer[Any], source: object) -> Afterwards:
        if block := self._open_block():
            block.writing(array)
            return None
        reports_own_reads = isinstance(source, Buffer | DifferentiableArray)
        if hasattr(source, "__array__") and not reports_own_reads:
            note_reading(np.asarray(source))
        if not array.span or (self._recording and array.memory.space is not self._recording.device.space):
            return None
        is_initial = source is observers.INITIAL_VALUES
        if not self.is_recording():
            if not is_initial:
                self._in_another_thread([array], [array])
            return None
        self._leaks.step()
        return self._on(array).add_host_step(HostStep([], [array], keeps_adjoints=is_initial))

    def _in_another_thread(self, used: list[Buffer[Any]], written: list[Buffer[Any]]) -> None:
        if self._thread is None:  # the block has just ended
            return
        if any(self.has_used(array.span) for array in written if array.span):
            self._problem = "another Python thread wrote to its arrays meanwhile"
        if not _is_detached.get():
            self._leaks.derive(used, written, is_taped=observers.is_recording())

    def reading(self, span: range, memory: Memory) -> None:
        if not (_is_detached.get() or self._open_block()):
            self._leaks.read(span, memory)

    def lending(self, array: Buffer[Any]) -> None:
        self.reading(array.span, array.memory)
        if (block := self._open_block()) and (array.memory.is_resident or block.is_listed(array)):
            block.writing(array)  # an @lc.jit function uses a library's own arrays where they lie
            return
        if array.span and (recording := self._recording) and recording.has_used(array.span):
            array.memory.wait()
            recording.watch.look(recording.device.stream, [array])
            recording.device.stream.synchronize()

    def finishing_program(self, step: HostStep) -> Afterwards:
        if not (arrays := step.arrays):
            return None
        if not self.is_recording():
            self._in_another_thread(arrays, [*map(memory_of, step.outputs)])
            return None
        if self._blocks:
            self._blocks.before_using(arrays)
        self._leaks.step()
        return self._on(arrays[0]).add_host_step(step)

    def gradient(self, loss: Any, sources: object, seed: object = None, *, allow_unused: bool = False) -> Any:
        """A buffer for each source: the loss's derivative with respect to its values when the tape began.

        `loss` has one number, or else `seed` has a weight for each. Both may be lists. A source that no
        recorded kernel has used is an error, or with `allow_unused` has a gradient of zeros.
        """
        self._require_finished()
        is_several = isinstance(loss, list | tuple)
        losses = [self._loss(each) for each in (loss if is_several else [loss])]
        seeds = seed if is_several and isinstance(seed, list | tuple) else [seed] * len(losses)
        if len(seeds) != len(losses) or not losses:
            raise ValueError(f"{len(losses)} losses were given, with {len(seeds)} seeds")
        given = Sources(sources, self._recording.launches.values() if self._recording else ())
        self._require_one_device([*losses, *given.arrays])
        if name := self._unused("loss", losses):
            raise ValueError(f"no kernel on this tape has used {name}; compute it with kernels in the block")
        if not allow_unused and (name := self._unused("source", given.arrays) or given.unused()):
            raise ValueError(
                f"no kernel on this tape has used {name}, and no gradient passes through a copy of it; give "
                "the array itself to the kernels, or pass allow_unused=True for a gradient of zeros"
            )
        with given.with_tables(self._on(memory_of(losses[0])).device) as starts:
            return given.result(self.derivatives(losses, starts, seeds))

    def _loss(self, given: object) -> Array:
        _, text, array = self._numbers.get(id(given), (None, "", None))
        if array is not None and repr(given) == text:  # a vector may have been changed in place
            return array
        if kind_of(given) or array is not None:
            raise TypeError(
                "a loss must be a buffer, or the very number that a sum on this tape has returned, but "
                "the host has computed this one. To scale a sum, pass seed=. To add several, pass a list"
            )
        return float_array(given, "a loss")

    def _require_finished(self) -> None:
        require_host()
        if observers.is_recording():
            raise RuntimeError("a gradient cannot be taken while a tape records; end its `with` block first")
        if self._problem or not self._is_used:
            raise RuntimeError(
                f"this tape has no gradient: {self._problem or 'it has not recorded anything'}"
            )

    def _require_one_device(self, arrays: Sequence[Array]) -> None:
        device = self._on(memory_of(arrays[0])).device
        if any(memory_of(array).memory.space is not device.space for array in arrays):
            raise TypeError(f"the loss and the sources must be on this tape's device, {device.name}")

    def _unused(self, noun: str, arrays: Sequence[Array]) -> str:
        """Names the first that no kernel has used, if there is one."""
        for number, array in enumerate(arrays):
            if (span := memory_of(array).span) and not self.has_used(span):
                return f"the {noun}" if len(arrays) == 1 else f"{noun} {number}, of shape {array.shape}"
        return ""

    def derivatives(
        self, losses: Sequence[Array], sources: Sequence[Array], seeds: Sequence[object]
    ) -> list[Buffer[Any]]:
        """As `gradient`, for flat lists. An unused loss is a constant, unless the host may have made it."""
        self._require_finished()
        self._require_one_device([*losses, *sources])
        starts, ends = [*map(memory_of, sources)], [*map(memory_of, losses)]
        recording = self._on(ends[0])
        for stream in [*recording.streams]:
            stream.synchronize()
        for array in recording.arrays():
            array.memory.wait()
        try:
            with observers.muted(), refusals():
                recording.watch.require_unchanged(recording.device.stream)
                rewind = Rewind(recording, starts, ends)
                self._leaks.require_constant(rewind.depends_on_a_source, bool(self._unused("loss", losses)))
                weights = [*map(rewind.adjoints.weights, losses, seeds)]
                gradients = rewind.run(zip(losses, weights, strict=True), sources)
                self._working_bytes = rewind.nbytes
                return gradients
        except Exception as error:
            hide_internals(error)
            raise
