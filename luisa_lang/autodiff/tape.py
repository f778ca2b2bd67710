"""`lc.Tape`: gradients across kernels."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.values import pytrees
from luisa_lang.autodiff.adjoints import float_array, memory_of
from luisa_lang.autodiff.leaks import Leaks
from luisa_lang.autodiff.recording import Recording
from luisa_lang.autodiff.rewinding import Rewind
from luisa_lang.autodiff.tracing import refusals
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device, device_of, shared_device
from luisa_lang.runtime.observers import Afterwards
from luisa_lang.runtime.stream import Stream
from luisa_lang.threads import require_host


class Tape:
    """Records what this Python thread launches in its `with` block.

    With `checkpoints` it keeps the arrays only now and then, and `gradient` runs the kernels again.
    """

    def __init__(self, checkpoints: bool = False) -> None:
        self._has_checkpoints = bool(checkpoints)
        self._recording: Recording | None = None  # once its device is known
        self._thread: int | None = None  # while it records
        self._is_used, self._problem, self._working_bytes = False, "", 0
        self._leaks, self._is_detached = Leaks(), False

    def __enter__(self) -> Self:
        require_host()
        if self._is_used:
            raise RuntimeError("a tape records only once; make another")
        self._is_used, self._thread = True, threading.get_ident()
        observers.register(self)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._thread, problem, self._problem = None, self._problem, "its block ended with an exception"
        if error is None:
            streams = self._recording.streams if self._recording else {}
            faults = [stream.synchronize()._faults - before for stream, before in streams.items()]
            self._problem = "one of its kernels faulted" if any(faults) else problem

    @property
    def nbytes(self) -> int:
        """The copies that it holds, and those that the last `gradient` made. The adjoints are not counted."""
        return (self._recording.nbytes if self._recording else 0) + self._working_bytes

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What the host reads in this block is meant as a constant. Launches are recorded as ever."""
        before, self._is_detached = self._is_detached, True
        try:
            yield
        finally:
            self._is_detached = before

    def _is_recording(self) -> bool:
        return self._thread == threading.get_ident()

    def _on(self, array: Buffer[Any]) -> Recording:
        if self._recording is None:
            device: Device = device_of(array)
            self._recording = Recording(
                shared_device("cpu") if device.name == "python" else device, self._has_checkpoints
            )
        return self._recording

    def launching(self, stream: Stream, command: Command) -> Afterwards:
        if not (arrays := command.bound.arrays):
            return None
        if self._is_recording():
            self._leaks.step()
            if getattr(stream, "_gpu", None) is not arrays[0][1].memory.gpu:
                raise TypeError("on a tape, a kernel's arrays must be on the device that runs it")
            return self._on(arrays[0][1]).add_launch(stream, command)
        program = command.bound.compiled.program
        return self._outside(
            stream, [array.span for at, array in arrays if program.inputs[at] in program.written]
        )

    def overwriting(self, array: Buffer[Any], source: object) -> Afterwards:
        is_recording = self._is_recording()
        if is_recording and isinstance(source, Buffer):
            raise TypeError("no gradient passes through the host; on a tape, copy a buffer with a kernel")
        if isinstance(source, np.ndarray):
            owner = source.base if isinstance(source.base, np.ndarray) else source
            self.reading(range(*np.lib.array_utils.byte_bounds(source)), owner)
        if not array.span or (self._recording and array.memory.gpu is not self._recording.device._gpu):
            return None
        array.memory.wait()
        if is_recording:
            self._leaks.step()
            return self._on(array).add_overwrite(array)
        stream = self._recording and self._recording.device.stream
        afterwards = stream and self._outside(stream, [array.span])
        if stream:
            stream.synchronize()
        return afterwards or None

    def reading(self, span: range, owner: object) -> None:
        if self._is_recording() and not self._is_detached:
            self._leaks.add(span, owner)

    def lending(self, array: Buffer[Any]) -> None:
        self.reading(array.span, array.memory)
        if (recording := self._recording) and recording.has_used(array.span):
            array.memory.wait()
            recording.watch.look(recording.device.stream, [array])
            recording.device.stream.synchronize()

    def interpreting(self, name: str) -> None:
        if self._is_recording():
            raise TypeError(
                f"{name} is an @lc.jit function, which computes partly on the host, where no gradient "
                "passes; on a tape, use kernels, patterns or lc.vectorize"
            )

    def _outside(self, stream: Stream, writes: list[range]) -> Afterwards:
        if self._recording is None:
            return None
        if self._thread is not None and any(map(self._recording.has_used, writes)):
            self._problem = "another Python thread wrote to its arrays meanwhile"
        return self._recording.protect(stream, writes)

    def gradient(self, loss: Any, sources: Any, seed: Any = None) -> Any:
        """A buffer for each source: the loss's derivative with respect to its values when the tape began.

        `loss` has one number, or else `seed` has a weight for each. Both may be lists.
        """
        require_host()
        if any(isinstance(tape, Tape) and tape._is_recording() for tape in observers.listening()):
            raise RuntimeError("a gradient cannot be taken while a tape records; end its `with` block first")
        if self._problem or not self._is_used:
            raise RuntimeError(
                f"this tape has no gradient: {self._problem or 'it has not recorded anything'}"
            )
        is_several = isinstance(loss, list | tuple)
        losses = [float_array(each, "a loss") for each in (loss if is_several else [loss])]
        seeds = seed if is_several and isinstance(seed, list | tuple) else [seed] * len(losses)
        if len(seeds) != len(losses) or not losses:
            raise ValueError(f"{len(losses)} losses were given, with {len(seeds)} seeds")
        sources = pytrees.rebuild(sources, lambda source: float_array(source, "a gradient's source"))
        starts, ends = [*map(memory_of, pytrees.leaves(sources))], [*map(memory_of, losses)]
        recording = self._on(ends[0])
        if any(array.memory.gpu is not recording.device._gpu for array in (*starts, *ends)):
            raise TypeError(
                f"the loss and the sources must be on this tape's device, {recording.device.name}"
            )
        for arrays, what in (ends, "loss"), (starts, "sources"):
            if any(x.span for x in arrays) and not any(recording.has_used(x.span) for x in arrays):
                warnings.warn(f"no kernel on this tape has used the {what}", RuntimeWarning, stacklevel=2)
        for stream in recording.streams:
            stream.synchronize()
        for array in (array for launch in recording.launches.values() for array in launch.arrays.values()):
            array.memory.wait()
        try:
            with observers.muted(), refusals():
                recording.watch.require_unchanged(recording.device.stream)
                rewind = Rewind(recording, starts, ends)
                self._leaks.require_constant(rewind.depends_on_a_source)
                for each, weights in zip(losses, seeds, strict=True):
                    rewind.seed(each, weights)
                rewind.run()
                self._working_bytes = rewind.nbytes
                return pytrees.rebuild(sources, rewind.adjoints.result)
        except Exception as error:
            hide_internals(error)
            raise
