"""Random programs give CPython's answers. `python -m tests.fuzz` runs longer batches of the same."""

import contextlib
import shutil

import pytest

from tests.fuzz.compare import CPU_WIDTHS, check
from tests.fuzz.programs import Program, generate
from tests.fuzz.reducer import reduce
from tests.fuzz.summary import Summary
from tests.fuzz.workers import Worker

MAX_REFUSED_SHARE = 0.1


def assert_agreement(seeds, targets):
    summary = Summary()
    for seed in seeds:
        summary.add(seed, check(generate(seed), targets))
    report = f"{summary}\nTo shrink one: python -m tests.fuzz --targets {','.join(targets)} --reduce SEED"
    assert summary.count("mismatch") == 0, report
    assert summary.count("refused") <= MAX_REFUSED_SHARE * len(seeds), report


@pytest.mark.parametrize(("target", "first"), [("cpu-1", 0), ("cpu-8", 100), ("cpu-native", 200)])
def test_the_cpu_agrees_with_cpython(target, first):
    assert_agreement(range(first, first + 30), [target])


def test_the_gpu_agrees_with_cpython(gpu):
    assert_agreement(range(100), ["cuda"])


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_exported_cpp_agrees_with_cpython():
    assert_agreement(range(8), ["cpp"])


# The fuzzer itself


def written(*body, prelude=""):
    lines = ["import luisa_lang as lc", prelude, "@lc.kernel", "def kernel(own_f32, own_i32, own_float3):"]
    lines += [f"    {line}" for line in ("i = lc.dispatch_id().x", *body)]
    return Program(0, "\n".join([*lines, ""]), (9, 1), 0, ((0, 0.0),), {})


# Kernels see the first of these when they are instantiated, and the oracle sees the second when it runs.
TWO_FACED = "values = iter([{}] + [{}] * 99)"
NEXT = "lc.comptime(next(values))"


@pytest.mark.parametrize(
    ("statement", "compiled", "in_cpython", "cause"),
    [
        (f"own_i32[i] = {NEXT}", "1", "2", "results differ"),
        (f"own_f32[i] = {NEXT}", "0.0", "-0.0", "results differ"),
        (f"lc.print({NEXT})", "1", "2", "printed text differs"),
        (f"assert i != {NEXT}", "3", "50", "faults differ"),
        (f"assert i != {NEXT}", "50", "3", "faults differ"),
    ],
)
def test_a_difference_is_noticed(statement, compiled, in_cpython, cause):
    program = written(statement, prelude=TWO_FACED.format(compiled, in_cpython))
    assert check(program, ["cpu-8"])[:2] == ("mismatch", f"cpu-8: {cause}")


def test_any_faulting_thread_may_be_the_one_reported():
    program = written("assert i != 5", "own_i32[i] //= i - 2")  # lanes meet the assertion first
    assert check(program, list(CPU_WIDTHS)).status == "fault"


def test_a_refusal_is_not_a_mismatch():
    assert check(written("if i > 2:", "    x = 1", "own_i32[i] = x"), ["cpu-1"]).status == "refused"


def test_a_worker_outlives_a_crash_and_a_hang():
    with contextlib.closing(Worker(timeout=60)) as worker:
        assert worker.check(written(prelude="import os; os._exit(3)"), ["cpu-1"]).cause == "crash"
        assert worker.check(written("own_i32[i] += 1"), ["cpu-1"]).status == "agreed"
        worker.timeout = 0.2
        assert worker.check(written(prelude="while True: pass"), ["cpu-1"]).cause == "hang"


def test_the_reducer_keeps_only_what_matters():
    program = written("x = 1", "for k in range(3):", "    if i > k:", "        own_i32[i] = 7", "    x += 2")
    reduced = reduce(program, lambda smaller: "= 7" in smaller.source)
    assert reduced.source.endswith("def kernel(own_i32):\n    own_i32[i] = 7\n")


# Programs that the fuzzer found, reduced


@pytest.mark.parametrize("unrelated", ["pass", "for k in range(3): pass"])
def test_a_loop_in_a_branch_does_not_turn_a_rebinding_into_a_refusal(unrelated):
    program = written(
        "a = lc.float3(own_f32[i])",
        "v = own_float3[i]",
        "if i == 1:",
        f"    {unrelated}",
        "    v = a",
        "own_f32[i] = v.x",
    )
    assert check(program, ["cpu-1"])[:2] == ("agreed", "")
