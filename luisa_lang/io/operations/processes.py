"""Commands."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import NamedTuple

from .resources import Resources
from .values import Data, Name, as_bytes, c_string, check_fits
from .waiting import until_ready

_PIECE = 2**16


class Completed(NamedTuple):
    status: int  # minus the signal's number, if one ended it
    output: bytes
    errors: bytes


async def run(resources: Resources, arguments: Sequence[Name], input: Data | None, limit: int) -> Completed:
    """`limit` is for the output and the errors together."""
    if not isinstance(arguments, tuple | list):
        raise TypeError("a command must be a list of arguments, since it is never given to a shell")
    if not arguments:
        raise ValueError("a command must name a program")
    name, *rest = (c_string("each part of a command", argument) for argument in arguments)
    command = [resources.grants.program(name, rest), *rest]
    data = as_bytes(b"" if input is None else input)
    async with resources.process_turn:
        # It leads a group of its own, so that its children can be killed with it.
        with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True) as process:
            try:
                output, errors = await _exchange(process, data, limit)
                return Completed(await _status(process), output, errors)
            finally:
                if process.returncode is None:  # Until it is reaped, no other process can have its number.
                    with suppress(ProcessLookupError, PermissionError):  # macOS, if all are zombies
                        os.killpg(process.pid, signal.SIGKILL)


async def _exchange(process: Popen[bytes], data: memoryview, limit: int) -> tuple[bytes, bytes]:
    assert process.stdin and process.stdout and process.stderr
    output, errors = bytearray(), bytearray()
    readers = {process.stdout.fileno(): output, process.stderr.fileno(): errors}
    writers = [process.stdin.fileno()]
    for pipe in (*readers, *writers):
        os.set_blocking(pipe, False)
    while readers or writers:
        await until_ready(list(readers), writers)
        if writers:
            try:
                data = data[os.write(writers[0], data[:_PIECE]) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:  # A program need not read its input.
                data = data[:0]
            if not data:
                process.stdin.close()
                writers = []
        for pipe in list(readers):
            with suppress(BlockingIOError):
                if piece := os.read(pipe, _PIECE):
                    readers[pipe] += piece
                else:
                    del readers[pipe]
        check_fits(len(output) + len(errors), limit)
    return bytes(output), bytes(errors)


async def _status(process: Popen[bytes]) -> int:
    """Polls, since a program that has closed its pipes is nearly always about to end."""
    pause = 0.001
    while (status := process.poll()) is None:
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.05)
    return status
