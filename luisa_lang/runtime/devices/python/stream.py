"""The "python" device's streams."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterator

from bytecode_frontend.errors import warn
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.arguments import FlatArguments
from bytecode_frontend.values import pytrees
from lowering.ir.module import Triple
from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.devices.python import races
from luisa_lang.runtime.devices.python.block import PythonBlock, PythonLaunch, ThreadFault
from luisa_lang.runtime.devices.python.captures import Captures, as_in_kernel
from luisa_lang.runtime.instances import flatten_call, with_tables
from luisa_lang.runtime.resources import Unanswered
from luisa_lang.runtime.stream import Stream, require_at_most, require_host_arrays

_MAX_WAITING_THREADS = 1 << 13  # each is a thread of the system
_NAP = 2e-4


class PythonStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._fault: BaseException | None = None

    def _launch(self, command: Command) -> None:
        require_host_arrays(command)
        if not self._fault:
            try:
                _run(command)
            except (ThreadFault, Unanswered) as fault:
                self._fault = fault.error
        if self._fault:
            self._hold(command)

    def _finish(self) -> None:
        error, self._fault = self._fault, None
        with self._releasing():
            if error:
                raise error


def _run(command: Command) -> None:
    bound, program = command.bound, command.bound.compiled.program
    given = _read_again(bound)
    args, kwargs = pytrees.map_leaves(as_in_kernel, bound.arguments)
    written = [
        (f"`{program.inputs[at].name}`", array)
        for at, array in bound.arrays
        if program.inputs[at] in program.written
    ]
    if bound.compiled.needs_all_threads:
        require_at_most(command, _MAX_WAITING_THREADS, 'on the "python" device')
    updating = (node.site for update in bound.compiled.made_atomic for node in (update.load, update.store))
    atomic_lines = {(site.position.file, site.position.line) for site in updating if site}
    prepared = bound.compiled.plan(command.size, bound.words, bound.arrays).prepared
    captures = prepared.setdefault(Captures, Captures(bound.compiled.instance))
    size = bound.domain.extent if bound.domain else command.size
    watched = races.watch(written) if settings.detect_races else None
    with (
        captures.converted(functools.partial(bound.compiled.function, *args, **kwargs), given) as run,
        PythonLaunch(run, size, program, watched, atomic_lines) as launch,
    ):
        _take_turns(PythonBlock(launch, positions) for positions in _blocks(command))
    if settings.detect_races:
        command.refuse_conflict()  # such as reading a sum that others still add to
    for text in launch.harmless.values():
        warn(text)


def _take_turns(blocks: Iterator[PythonBlock]) -> None:
    """A block starts when those before it have ended or paused."""
    alive: list[PythonBlock] = []
    try:
        for block in blocks:
            alive.append(block)
            block.advance()
            if not block.is_paused:
                alive.pop()
            while len(alive) > _MAX_WAITING_THREADS:
                _advance(alive)
        while alive:
            _advance(alive)
    finally:
        for block in alive:
            block.abandon()


def _advance(alive: list[PythonBlock]) -> None:
    if not sum(block.advance() for block in alive):
        time.sleep(_NAP)
    alive[:] = [block for block in alive if block.is_paused]


def _blocks(command: Command) -> Iterator[list[Triple]]:
    program, domain, size = command.bound.compiled.program, command.bound.domain, command.size
    if domain:
        yield from ([position] for position in domain.positions())
        return
    block = program.options.block if program.cooperation else (1, 1, 1)
    for origin in _grid((0, 0, 0), size, block):
        x, y, z = (min(first + side, end) for first, side, end in zip(origin, block, size, strict=True))
        yield list(_grid(origin, (x, y, z), (1, 1, 1)))


def _grid(first: Triple, end: Triple, step: Triple) -> Iterator[Triple]:
    xs, ys, zs = map(range, first, end, step)
    return ((x, y, z) for z, y in itertools.product(zs, ys) for x in xs)


def _read_again(bound: BoundKernel) -> FlatArguments:
    """Compiled code has the globals of the call, but CPython reads them as it goes."""
    flat = flatten_call(
        *with_tables(bound.compiled.function, bound.compiled.instance.schemas, *bound.arguments)
    )
    inputs, changed = bound.compiled.program.inputs, bound.compiled.instance.complete(flat)
    pairs = zip(inputs, flat.words, bound.words, strict=False)
    if changed := changed or next(
        (input.name for input, now, then in pairs if repr(now) != repr(then)), None
    ):
        raise RuntimeError(
            f'`{changed}` has changed since this kernel was called, and the "python" device cannot read its '
            "earlier value. Pass it as an argument, or call the kernel again"
        )
    return flat
