"""Runs a kernel so that it fills the log of values which its derivative reads."""

import math
from collections.abc import Callable
from typing import Any

from bytecode_frontend.values.kinds import i64
from lowering.autodiff.logs import WORD
from luisa_lang.autodiff.launches import Extra, RecordedLaunch
from luisa_lang.autodiff.saving import Arena, Pools, restore
from luisa_lang.intrinsics.atomics import atomic_add
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.kernel import kernel
from luisa_lang.runtime.stream import Stream

_HEADROOM = 1.25


@kernel
def count_visits(count: Any) -> None:
    atomic_add(count, 0, 1)


def _slots(device: Device, stream: Stream, command: Command) -> int:
    """Of a hash table with room for the positions that the command's domain has listed."""
    count, domain = device.create_buffer(i64, 1), command.bound.domain
    assert domain is not None
    stream.submit(Command(count_visits(count).over(domain), command.size))
    return 1 << (int(count[0]) * 3 // 2).bit_length()


def filled_log(
    device: Device,
    stream: Stream,
    launch: RecordedLaunch,
    finals: Extra,
    undo: Callable[[], None],
    prints: bool,
) -> Buffer[Any]:
    """How much its loops log is guessed from the kernel's last run. If they need more, it is run again."""
    log = launch.kernel.log
    assert log is not None
    threads = _slots(device, stream, launch.command) if log.is_hashed else math.prod(launch.size)
    while True:
        capacity = math.ceil(log.expected_bytes * threads * _HEADROOM / WORD) * WORD
        words = device.create_buffer(i64, log.size(threads, capacity) // WORD)
        if log.is_hashed:
            words[1] = threads
        stream.submit(launch.recording([*finals, (log.region, words)], capacity, prints))
        taken = int(words[0]) if log.pass_bytes else 0
        log.expected_bytes, prints = taken / threads, False
        if taken <= capacity:
            return words
        undo()


class LoggedCommand(Command):
    """Takes the place of a command whose derivative depends on the order in which its threads have run."""

    __slots__ = ("_device", "_launch", "log")

    def __init__(self, command: Command, launch: RecordedLaunch, device: Device) -> None:
        super().__init__(command.bound, command.size)
        self.is_submitted, self._launch, self._device = True, launch, device
        command.refuse_conflict()

    def launch_on(self, stream: Stream, launch: Callable[[Command], None]) -> None:
        device, recorded, arena, pools = self._device, self._launch, Arena(self._device), Pools()
        runner = device.stream if stream.space.is_host else stream  # the "python" device's cannot run it
        assert recorded.kernel.log is not None
        with observers.muted():
            for array in recorded.arrays.values():
                pools.add(array)
            saves = arena.save(runner, pools.used(recorded.writes) if recorded.kernel.log.pass_bytes else ())

            def undo() -> None:
                saves.extend(pools.growth(recorded.pools))
                restore(runner, saves)

            self.log = filled_log(device, runner, recorded, [], undo, prints=True)
            if runner is not stream:
                runner.synchronize()
