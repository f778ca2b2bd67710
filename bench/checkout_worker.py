"""Answers the requests of `bench.checkouts`, a line of JSON each. Its imports are the timed checkout's."""

import functools
import json
import sys
import time
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

import luisa_lang as lc
from bench.dropin import PROGRAMS, repeatable
from bench.run import Run
from bench.timing import begin_turn, turn_off_disk_cache, wait_for_idle_threads
from bench.workloads import WORKLOADS

LAUNCHES = {"cpu": 1, "cuda": 10}
TURN_SECONDS = 0.02


@functools.lru_cache(maxsize=1)
def inputs_of(name: str, size: int) -> tuple[Any, ...]:
    return WORKLOADS[name].inputs(size)


def workload_run(target: str, name: str, fast_math: bool, is_tiny: bool) -> Run:
    workload = WORKLOADS[name]
    inputs = inputs_of(name, workload.SIZES["tiny" if is_tiny else target])
    with mock.patch.object(workload, "rebuilt", lambda old, _: lc.kernel(fast_math=fast_math)(old.function)):
        return workload.with_luisa(lc.Device(target), *inputs)


class Worker:
    def cases(self) -> list[tuple[str, str]]:
        """The group and the name of each."""
        targets = dict.fromkeys(["cpu", lc.Device().name])
        kernels = [(t + math, name) for t in targets for name in WORKLOADS for math in ("", "-fast_math")]
        return [*kernels, *(("jit", name) for name in PROGRAMS)]

    def prepare(self, group: str, name: str, is_tiny: bool) -> None:
        if group == "jit":
            self._target, program = "cpu", PROGRAMS[name]
            arguments = program.arguments(program.tiny if is_tiny else program.size)
            self._run = repeatable(program.build(lc.jit), arguments)
        else:
            self._target, _, fast_math = group.partition("-")
            self._run = workload_run(self._target, name, bool(fast_math), is_tiny)
        self._run.repeat(1)
        wait_for_idle_threads()

    def take_turn(self) -> float:
        """The best time of a launch. It leaves the cores idle for the other checkout."""
        run, launches, times = self._run, LAUNCHES[self._target], []
        begin_turn(run, self._target)
        while sum(times) < TURN_SECONDS:
            run.reset()
            start = time.perf_counter()
            run.repeat(launches)
            times.append(time.perf_counter() - start)
        if self._target == "cpu":
            wait_for_idle_threads()
        return min(times) / launches


def main() -> None:
    turn_off_disk_cache()
    worker = Worker()
    for method, *arguments in map(json.loads, sys.stdin):
        try:
            with redirect_stdout(sys.stderr):
                answer = {"result": getattr(worker, method)(*arguments)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
