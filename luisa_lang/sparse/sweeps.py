"""The kernels that solvers are made of. A sweep updates vectors, sums two products, and acts on the sums.

All scalars of a solver lie in one `State` on the device, so the host waits for none of them. Once the state
has stopped, a sweep does nothing. The order of a sum depends only on the length, so it has the same bits on
every run.
"""

from collections.abc import Callable, Sequence
from typing import Any

from luisa_lang import language as lc
from luisa_lang.language import double2, f64, i32, i64

_LANES = lc.warp_lane_count()
_GROUP = 128  # the last of so many parts to finish adds up their sums, and likewise the last of the groups
_MAX_PARTS = _GROUP * 64
_WARPS = 8  # of a block
_CPU_RUN, _GPU_RUN = 512, 64  # the least elements in a part
_SMALL_BYTES = 1 << 19  # of the arrays that an iteration goes through


@lc.struct
class State:
    is_running: i32
    column: i32  # of GMRES's basis, as is `row`
    row: i32
    iterations: i64
    limit: i64
    residual: f64  # its squared length, by the method's own estimate
    target: f64
    scale: f64  # of the user's vectors over the solver's
    rho: f64
    alpha: f64
    beta: f64
    omega: f64


Body = Callable[..., Any]
"""`body(state, index, *arrays)` does the work for one index, and gives a `double2` to be summed, or None."""

Finish = Callable[..., None]
"""`finish(state, sums, *arrays)` runs in one thread, after all bodies."""


def _part(run: Any, length: Any, index: Any) -> tuple[Any, Any]:
    first = index * run
    return first, first + min(run, length - first)


def _is_last(counters: Any, counter: Any, members: Any) -> Any:
    """Whether all others have arrived, whose stores can then be read. The counter ends as zero."""
    if lc.atomic_add(counters, counter, 1, order="acq_rel") + 1 != members:
        return False
    lc.atomic_store(counters, counter, 0)
    return True


@lc.kernel(checked=False)
def sweep_elements(body: Body, state: Any, arrays: Any) -> None:
    if state[0].is_running:
        body(lc.copy(state[0]), lc.dispatch_id().x, *map(lc.owned, arrays))


@lc.kernel(checked=False, block_size=(_LANES, _WARPS))
def sweep_by_warps(
    body: Body, finish: Finish, state: Any, arrays: Any, scratch: Any, run: Any, length: Any
) -> None:
    """Each warp takes a part."""
    if not state[0].is_running:
        return
    (sums, counters), (lane, index, _), count = scratch, lc.dispatch_id(), lc.dispatch_size().y
    (first, end), own, scalars, level = _part(run, length, index), double2(), lc.copy(state[0]), i32(0)
    arrays = [lc.owned(array) for array in arrays]
    for start in range(first, end, _LANES):
        if (at := i32(start) + lane) < end:
            own += body(scalars, at, *arrays)
    total = lc.warp_active_sum(own)
    while count > 1:
        group, is_last = index // _GROUP, i32(0)
        members = min(count - group * _GROUP, _GROUP)
        if lane == 0:
            sums[level + index] = total
            is_last = i32(_is_last(counters, level // _GROUP + group, members))
        if not lc.warp_read_lane(is_last, 0):
            return
        lc.fence("acquire")
        own = double2()
        for member in range(lane, members, _LANES):
            own += sums[level + group * _GROUP + member]
        total = lc.warp_active_sum(own)
        index, count, level = group, (count - 1) // _GROUP + 1, i32(_MAX_PARTS)
    if lane == 0:
        finish(state[0], total, *arrays)


@lc.kernel(checked=False, simd_width=1, block_size=1)
def sweep_by_threads(
    body: Body, finish: Finish, state: Any, arrays: Any, scratch: Any, run: Any, length: Any
) -> None:
    """Each thread takes a part. On a CPU that is quicker for a body that gathers."""
    if not state[0].is_running:
        return
    (sums, counters), index, count = scratch, lc.dispatch_id().x, lc.dispatch_size().x
    total, scalars, arrays = double2(), lc.copy(state[0]), [lc.owned(array) for array in arrays]
    for at in range(*_part(run, length, index)):
        total += body(scalars, i32(at), *arrays)
    sums[index] = total
    if _is_last(counters, 0, count):
        total = double2()
        for part in range(count):
            total += sums[part]
        finish(state[0], total, *arrays)


@lc.kernel(checked=False, simd_width=1)
def sweep_until_stopped(sweeps: Any, state: Any) -> None:
    """One thread does it all, for a system so small that launches would take longer than the work."""
    while state[0].is_running:
        for body, finish, length, arrays in sweeps:
            if state[0].is_running:
                total, scalars, own = double2(), lc.copy(state[0]), [lc.owned(array) for array in arrays]
                for at in range(length):
                    if (sums := body(scalars, i32(at), *own)) is not None:
                        total += sums
                finish(state[0], total, *own)


@lc.kernel(checked=False)
def change_state(change: Callable[..., None], state: Any, arrays: Any) -> None:
    change(state[0], *arrays)


class Sweeps:
    """Makes the commands of one solve, which share a state."""

    def __init__(self, device: lc.Device) -> None:
        self.state, self._is_cpu = device.create_buffer(State, 1), device.space.is_host
        sums = device.create_unfilled(double2, (_MAX_PARTS + _GROUP,))
        self._scratch = sums, device.create_buffer(i32, _MAX_PARTS // _GROUP + 1)
        self._made: dict[object, tuple[Body, Finish, Any, Any]] = {}

    def each(self, body: Body, length: int, *arrays: Any) -> lc.Command:
        command = sweep_elements(body, self.state, arrays).dispatch(length)
        self._made[command] = body, ignore, i32(length), arrays
        return _optional(command)

    def summing(
        self, body: Body, finish: Finish, length: int, *arrays: Any, gathers: bool = False
    ) -> lc.Command:
        run = max(_CPU_RUN if self._is_cpu else _GPU_RUN, -(-length // (_MAX_PARTS * _LANES)) * _LANES)
        given, parts = (
            (body, finish, self.state, arrays, self._scratch, i32(run), i32(length)),
            -(-length // run),
        )
        if gathers and self._is_cpu:
            command = sweep_by_threads(*given).dispatch(parts)
        else:
            command = sweep_by_warps(*given).dispatch(_LANES, parts)
        self._made[command] = body, finish, i32(length), arrays
        return _optional(command)

    def looping(self, steps: Sequence[object]) -> lc.Command | None:
        """One command that repeats the steps until the state stops, if they are small sweeps on a CPU."""
        sweeps = [self._made[step] for step in steps if step in self._made]
        size = sum(array.nbytes for *_, arrays in sweeps for array in arrays)
        if not self._is_cpu or len(sweeps) < len(steps) or size > _SMALL_BYTES:
            return None
        return _optional(sweep_until_stopped(tuple(sweeps), self.state).dispatch(1))

    def once(self, change: Callable[..., None], *arrays: Any) -> lc.Command:
        """It runs even if the state has stopped."""
        return _optional(change_state(change, self.state, arrays).dispatch(1))


def _optional(command: lc.Command) -> lc.Command:
    """No warning if it is never submitted, as when the user's function raises."""
    command.is_submitted = True
    return command


def product(a: Any, b: Any) -> Any:
    """The dot product of numbers or vectors, in f64."""
    if isinstance(a, lc.Vector):
        return sum(f64(x) * f64(y) for x, y in zip(a, b, strict=True))
    return f64(a) * f64(b)


def ignore(state: State, sums: Any, *_: Any) -> None:
    """The `finish` of a sweep whose sums are not needed."""
