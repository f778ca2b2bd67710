"""Launches a parallel loop's kernel from compiled code. Python is asked only for sizes that are new."""

from typing import Any

from bytecode_frontend.values.kinds import i32
from lowering.backends.llvm.target import HEADER
from lowering.host.outlining import MAX_PARTIALS
from lowering.ir.module import SIZE, TOKEN
from luisa_lang.jit.native.layouts import Launcher, Plan, call_api
from luisa_lang.jit.native.machine import Native, Words, address_of, call_c, on_stack

_TOKEN, _SIZE, _RUN = HEADER.index(TOKEN), HEADER.index(SIZE[0]), len(HEADER) + 1
PLAN_WORDS = 7
"""After these come the tests: the position of a word, and the least and the most that it may be."""
_MOST_ROWS = 128


@Native
def launch(record: Any, words: Any, count: Any) -> Any:
    """See `ParallelLoop.launcher`. The GIL guards the plans, and is released while the kernel runs."""
    launcher, gil, threads = Launcher(record), call_api("PyGILState_Ensure", i32), 0
    busy, plan = Words(launcher.busy), launcher.plans
    while plan and not _fits(plan, Words(words)):
        plan = Plan(plan).next
    if not plan and not busy[0]:
        address = call_api("PyLong_FromLongLong", int, words)
        answer = call_api("PyObject_CallOneArg", int, launcher.planner, address)
        plan, threads = (call_api("PyLong_AsLongLong", int, answer), 0) if answer else (0, -1)
        call_api("Py_DecRef", None, address)
        call_api("Py_DecRef", None, answer)
    if plan and Plan(plan).kernel and not busy[0]:
        busy[0] = 1
        thread = call_api("PyEval_SaveThread", int)
        threads = _run(Plan(plan), launcher.scheduler, words, count)
        call_api("PyEval_RestoreThread", None, thread)
        busy[0] = 0
    call_api("PyGILState_Release", None, gil)
    return threads


def _fits(plan: Any, words: Words) -> Any:
    tests = Words(plan + 8 * PLAN_WORDS)
    for test in range(0, 3 * Plan(plan).test_count, 3):
        if not tests[test + 1] <= words[tests[test]] <= tests[test + 2]:
            return False
    return True


def _run(plan: Plan, scheduler: Any, at: Any, count: Any) -> Any:
    words, width = Words(at), abs(plan.width)
    columns, rows = count, 1
    if plan.width < 0:
        words[_RUN] = run = -(-count // (width * min(_MOST_ROWS, MAX_PARTIALS // width))) * width
        columns, rows = width, -(-count // run)
    words[_TOKEN], words[_SIZE], words[_SIZE + 1], words[_SIZE + 2] = plan.token, columns, rows, 1
    gangs = -(-columns // width) * rows
    job = on_stack(plan.kernel, 0, gangs, gangs, 0, 0, 0, plan.parallel_for, plan.thread_count)
    call_c(scheduler, None, address_of(job), at)
    return -1 if Words(words[0], i32)[0] else columns * rows
