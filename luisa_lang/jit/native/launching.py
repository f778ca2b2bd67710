"""Launches a parallel loop's kernel from compiled code. Python is asked only for sizes that are new."""

from typing import Any

from bytecode_frontend.values.kinds import i32
from lowering.backends.cuda.kernel import MAX_GRID_HEIGHT
from lowering.backends.llvm.target import HEADER, INTERRUPTED
from lowering.host import kernels
from lowering.host.outlining import MAX_PARTIALS
from lowering.ir.module import SIZE, TOKEN
from luisa_lang.jit.native import placement
from luisa_lang.jit.native.layouts import CpuPlan, DevicePlan, Launcher, Plan, Queue, call_api
from luisa_lang.jit.native.machine import Native, Words, address_of, call_c, on_stack

_TOKEN, _SIZE, _COUNTS = HEADER.index(TOKEN), HEADER.index(SIZE[0]), len(HEADER)
_RUN, _PARTIALS = _COUNTS + kernels.RUN, _COUNTS + kernels.PARTIALS
_MOST_ROWS = 128
PLAN_WORDS = 16
"""After these come the tests: the position of a word, and the least and the most that it may be.
Then a launcher has two words of its own for each of the launch's."""
WORK, DECLINED = _SIZE, _SIZE + 1
"""Where a planner finds the launch's estimate of its operations, and whether the device has refused it.
They lie where the dispatch's size goes afterwards."""


def _plan(launcher: Launcher, words: Any, work: Any) -> Any:
    """0 if the planner has raised. The GIL guards the plans."""
    Words(words)[WORK], Words(words)[DECLINED], plan = work, 0, launcher.plans
    while plan and not _fits(plan, Words(words)):
        plan = Plan(plan).next
    return plan or _asked(launcher.planner, words)


def _asked(function: Any, number: Any) -> Any:
    given = call_api("PyLong_FromLongLong", int, number)
    answer = call_api("PyObject_CallOneArg", int, function, given)
    result = answer and call_api("PyLong_AsLongLong", int, answer)
    call_api("Py_DecRef", None, given)
    call_api("Py_DecRef", None, answer)
    return result


def _fits(plan: Any, words: Words) -> Any:
    tests = Words(plan + 8 * PLAN_WORDS)
    for test in range(0, 3 * Plan(plan).test_count, 3):
        if not tests[test + 1] <= words[tests[test]] <= tests[test + 2]:
            return False
    return True


@Native
def launch(record: Any, words: Any, work: Any) -> Any:
    """See `ParallelLoop.launcher`. The GIL is released while the kernel runs."""
    launcher, gil, threads = Launcher(record), call_api("PyGILState_Ensure", i32), 0
    busy = Words(launcher.context)
    if not busy[0]:
        if not (address := _plan(launcher, words, work)):
            threads = -1
        elif (plan := CpuPlan(address)).kernel and not busy[0]:
            busy[0], listen = 1, plan.listener and _asked(plan.listener, 0)
            thread = call_api("PyEval_SaveThread", int)
            threads = _run(plan, listen, words)
            call_api("PyEval_RestoreThread", None, thread)
            busy[0] = 0
            if Words(Words(words)[0], i32)[0] == INTERRUPTED:
                call_api("PyErr_SetInterrupt", None)
                call_api("PyErr_CheckSignals", i32)
    call_api("PyGILState_Release", None, gil)
    return threads


def _run(plan: CpuPlan, listen: Any, at: Any) -> Any:
    words, width, depth = Words(at), plan.width, plan.depth
    count = words[_COUNTS]
    _set_size(words, depth)
    if plan.reduces:
        unit = width if depth == 1 else 1
        words[_RUN] = run = -(-count // (unit * min(_MOST_ROWS, MAX_PARTIALS // width))) * unit
        words[_SIZE], words[_SIZE + 1], words[_SIZE + 2] = width, -(-count // run), 1
    words[_TOKEN], gangs = plan.token, -(-words[_SIZE] // width) * words[_SIZE + 1] * words[_SIZE + 2]
    most = min(plan.workers or gangs, gangs)
    job = on_stack(plan.kernel, 0, gangs, most, plan.sum_stride, 0, listen, plan.pool, plan.thread_count)
    if plan.runner:
        if call_c(plan.runner, int, address_of(plan.place), address_of(job), at):
            return 0
    else:
        call_c(plan.scheduler, None, address_of(job), at)
    return -1 if Words(words[0], i32)[0] else width * gangs


@Native
def launch_statement(record: Any, at: Any, work: Any) -> Any:
    """An array statement, which the host may do instead."""
    queue = Queue(Launcher(record).context)
    if placement.is_for_device(queue, work):
        return _enqueue(record, at, work)
    return -1 if wait(Launcher(record).context) else 0


@Native
def launch_on_device(record: Any, at: Any, work: Any) -> Any:
    """As `launch`, but it returns at once. The program holds the GIL."""
    threads = _enqueue(record, at, work)
    if threads > 0:
        placement.to_device(Queue(Launcher(record).context))
    return threads


def _enqueue(record: Any, at: Any, work: Any) -> Any:
    launcher, words = Launcher(record), Words(at)
    queue, address = Queue(launcher.context), _plan(launcher, at, work)
    if not address or (Words(queue.fault)[0] and wait(launcher.context)):
        return -1
    if not (plan := DevicePlan(address)).kernel:
        return 0
    if not _are_shared(queue, plan, words):
        words[DECLINED] = 1
        return 0 if _asked(launcher.planner, at) else -1
    status, fault = words[0], words[1]
    words[0], words[1], words[_TOKEN], words[_RUN] = queue.status, queue.fault, plan.token, plan.run
    words[_PARTIALS] = queue.results
    _set_size(words, plan.depth)
    if plan.run:
        words[_SIZE], words[_SIZE + 1], words[_SIZE + 2] = plan.columns, plan.rows, 1
    outcome = _launch_grids(queue, plan, at)
    words[0], words[1], queue.is_busy = status, fault, 1
    if outcome:
        words[DECLINED] = -outcome
        return 0 if _asked(launcher.planner, at) else -1
    return words[_SIZE] * words[_SIZE + 1]


def _set_size(words: Words, layout: Any) -> None:
    """See `Launch.layout`."""
    for axis in range(3):
        words[_SIZE + axis] = words[_COUNTS + abs(layout) - 1 - axis] if axis < abs(layout) else 1
    if layout < 0:
        words[_SIZE], words[_SIZE + 1] = words[_SIZE + 1], words[_SIZE]


def _launch_grids(queue: Queue, plan: DevicePlan, at: Any) -> Any:
    """A dispatch that is too tall for one grid takes several. Gives the driver's error, or 0."""
    sizes, origin = Words(address_of(plan.place) + 8 * DevicePlan.SIZES), on_stack(0)
    width, height, depth = (-(-Words(at)[_SIZE + axis] // sizes[axis]) for axis in (0, 1, 2))
    parameters, block = on_stack(address_of(origin), at), (i32(sizes[3]), i32(sizes[4]), i32(sizes[5]))
    for z in range(0, depth, MAX_GRID_HEIGHT):
        for y in range(0, height, MAX_GRID_HEIGHT):
            Words(origin)[0] = y * sizes[4] | z * sizes[5] << 32
            grid = i32(width), i32(min(height - y, MAX_GRID_HEIGHT)), i32(min(depth - z, MAX_GRID_HEIGHT))
            if outcome := call_c(
                queue.launch, i32, plan.kernel, *grid, *block, i32(0), queue.stream, address_of(parameters), 0
            ):
                return int(outcome)
    return 0


def _are_shared(queue: Queue, plan: DevicePlan, words: Words) -> Any:
    """Whether the device can reach the launch's arrays. Within a call, the driver is asked once for each."""
    known, answer = Words(address_of(plan.place) + 8 * (PLAN_WORDS + 3 * plan.test_count)), on_stack(0)
    for position in range(plan.first_array, plan.word_count):
        if known[2 * position] != words[position] or known[2 * position + 1] != queue.calls:
            Words(answer)[0] = 0
            call_c(queue.ask, i32, address_of(answer), i32(queue.is_shared), words[position])
            if not Words(answer)[0]:
                return False
            known[2 * position], known[2 * position + 1] = words[position], queue.calls
    return True


@Native
def wait(at: Any) -> Any:
    """For a `Queue`. Not 0 if a kernel has faulted, and then the exception is set."""
    queue = Queue(at)
    if queue.least_work != placement.ON_DEVICE:
        _hand_over(queue)
    if not queue.is_busy:
        return 0
    thread = call_api("PyEval_SaveThread", int)
    outcome = call_c(queue.synchronize, i32, queue.stream)
    call_api("PyEval_RestoreThread", None, thread)
    queue.is_busy = 0
    if outcome or Words(queue.fault)[0]:
        call_api("Py_DecRef", None, call_api("PyObject_CallNoArgs", int, queue.finish))
    return call_api("PyErr_Occurred", int)


@Native
def transfer(at: Any, destination: Any, source: Any, size: Any) -> Any:
    """A copy that follows the kernels of a `Queue`. The result is as that of `wait`."""
    queue = Queue(at)
    call_c(queue.copy, i32, destination, source, size, queue.stream)
    queue.is_busy = 1
    if queue.least_work == placement.ON_DEVICE:
        placement.stays_on_device(queue, placement.TRANSFER)
    return wait(at)


@Native
def take_over(at: Any) -> Any:
    """The host is about to use shared memory directly. The result is as that of `wait`."""
    Queue(at).stretches += Queue(at).least_work == placement.ON_DEVICE
    _hand_over(Queue(at))
    return wait(at)


def _hand_over(queue: Queue) -> None:
    if queue.hand_over and (function := Words(queue.hand_over)[0]):
        call_c(function, i32)
        queue.is_busy = 1  # so that an error in it is noticed
