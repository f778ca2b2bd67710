"""Checks programs in other processes, so that a crash or a hang costs one verdict and not the run."""

import faulthandler
import multiprocessing
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.fuzz.compare import check
from tests.fuzz.families import generate
from tests.fuzz.verdicts import Verdict

_PROGRAMS_PER_PROCESS = 500  # machine code is never freed


def _serve(connection):
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process
    connection.send("ready")
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        start = time.process_time()
        connection.send((check(*request), time.process_time() - start))


class Worker:
    def __init__(self, timeout):
        self.timeout = timeout
        self.seconds = 0.0  # of CPU time, for the last program
        self._process = self._connection = None
        self._served = 0

    def check(self, program, targets):
        if self._served >= _PROGRAMS_PER_PROCESS:
            self.close()
        if self._process is None:
            self._start()
        self._served, self.seconds = self._served + 1, 0.0
        try:
            self._connection.send((program, targets))
            if self._connection.poll(self.timeout):
                verdict, self.seconds = self._connection.recv()
                return verdict
            verdict = Verdict("mismatch", "hang", f"no answer in {self.timeout} s")
        except (EOFError, ConnectionError):
            self._process.join()
            verdict = Verdict("mismatch", "crash", f"exit code {self._process.exitcode}")
        self.close()
        return verdict

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        self._connection.recv()

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process, self._served = None, 0


def check_all(programs, targets_for, jobs=1, timeout=60):
    """For each family and seed in order, those two, the verdict and its CPU time.

    `targets_for(seed)` names the targets to compare.
    """
    workers, idle = [Worker(timeout) for _ in range(jobs)], queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def check_one(program):
        (family, seed), worker = program, idle.get()
        try:
            verdict = worker.check(generate(family, seed), targets_for(seed))
            return family, seed, verdict, worker.seconds
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield from threads.map(check_one, programs)
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
