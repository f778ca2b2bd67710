"""Random programs give CPython's answers. `python -m tests.fuzz` runs longer batches of the same."""

import contextlib
import shutil

import numpy as np
import pytest

from tests.conftest import CHOSEN
from tests.fuzz.cases import Overflow, case, for_each
from tests.fuzz.compare import check
from tests.fuzz.families import FAMILIES, generate
from tests.fuzz.families.dynamic import THEMES
from tests.fuzz.oracle import Trace
from tests.fuzz.programs import Program
from tests.fuzz.reducer import reduce
from tests.fuzz.summary import Summary
from tests.fuzz.verdicts import CPU_WIDTHS
from tests.fuzz.workers import Worker

MAX_REFUSED_SHARE = 0.1
SMALL_FAMILIES = [family for family in FAMILIES if family not in ("kernels", *THEMES)]


def assert_agreement(family, seeds, targets):
    summary = Summary()
    for seed in seeds:
        summary.add(family, seed, check(generate(family, seed), targets))
    command = f"python -m tests.fuzz --targets {','.join(targets)} --reduce {family}:SEED"
    report = f"{summary}\nTo shrink one: {command}"
    assert summary.count("mismatch") == 0, report
    if family not in SMALL_FAMILIES:  # in those, a refusal without a conflict is a mismatch
        assert summary.count("refused") <= MAX_REFUSED_SHARE * len(seeds), report


@pytest.mark.parametrize(
    ("target", "first"),
    [("cpu-1", 0), pytest.param("cpu-8", 100, marks=pytest.mark.slow), ("cpu-native", 200)],
)
def test_the_cpu_agrees_with_cpython(target, first):
    assert_agreement("kernels", range(first, first + 30), [target])


def test_the_gpu_agrees_with_cpython(gpu):
    assert_agreement("kernels", range(100), ["cuda"])


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.slow
def test_exported_cpp_agrees_with_cpython():
    assert_agreement("kernels", range(8), ["cpp"])


@pytest.mark.no_ptx
@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_small_programs_agree_with_cpython_agrees(family):
    assert_agreement(family, range(6), ["cpu-1"])
    assert_agreement(family, range(6, 12), ["cpu-native"])


@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_small_programs_agree_with_cpython_on_the_gpu(gpu, family):
    assert_agreement(family, range(8), ["cuda"])


FIRST_SEEDS = dict.fromkeys(THEMES, 1000) | {"exceptions": 1004, "recursion": 1004}


@pytest.mark.no_ptx
@pytest.mark.parametrize("family", THEMES)
def test_plain_functions_agree_with_cpython_agrees(family):
    assert_agreement(family, range(FIRST_SEEDS[family], FIRST_SEEDS[family] + 4), ["cpu-8"])


@pytest.mark.parametrize("family", THEMES)
def test_plain_functions_agree_with_cpython_on_the_gpu(gpu, family):
    assert_agreement(family, range(FIRST_SEEDS[family], FIRST_SEEDS[family] + 4), ["cuda"])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", [CHOSEN] if CHOSEN else [])
def test_the_chosen_device_agrees_with_cpython(name, family):
    first = FIRST_SEEDS.get(family, 0)
    assert_agreement(family, range(first, first + 4), [name])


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


@pytest.mark.slow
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


def small(form, *body, **rules):
    calls = ["yield array([0, 0, 0], lc.i64), array([200, 100, 1], lc.u8)"]
    return case(form, "out, a", for_each(form, body), calls, **rules)


def traced(*body, **rules):
    trace = Trace(small("prange", *body, **rules))
    with np.errstate(all="ignore"):
        trace.run([np.zeros(3, "i8"), np.array([200, 100, 1], "u1")])
    return trace


@pytest.mark.parametrize(
    ("statement", "has_overflowed", "has_observed"),
    [
        ("out[i] = a[i] + 1", False, False),
        ("out[i] = a[i] << 4", False, False),
        ("out[i] = a[i] + 100", True, True),
        ("out[i] = (a[i] * 2 ^ 1) // 3", True, True),
        ("out[i] = int(-a[i] > 3)", True, True),
        ("out[i] = (a[i] + 100) & 15", True, False),
        ("out[i] = np.uint8(a[i] + 100)", True, False),
        ("a[i] += 100", True, False),
        ("out[i] = int(a[i]) << 55", False, False),
        ("out[i] = (int(a[i]) << 56) % 7", True, False),
    ],
)
def test_the_oracle_sees_overflow(statement, has_overflowed, has_observed):
    trace = traced(statement)
    assert (trace.has_overflowed, trace.has_observed) == (has_overflowed, has_observed)


@pytest.mark.parametrize(
    ("statement", "conflict"),
    [
        ("a[i] = a[i] + 1", None),
        ("out[i] = a[0]", None),
        ("a[0] += 1", None),
        ("a[0] = 5", "same value"),
        ("a[0] = i", "harmful"),
        ("a[i] += a[i - 1]", "harmful"),
        ("a[i : i + 1] = a[:1] + 1", "harmful"),
    ],
)
def test_the_oracle_sees_conflicts(statement, conflict):
    assert traced(statement, may_conflict=True).conflict == conflict


# The oracle runs a copy of the program, under another name.
COMPILED = "__name__ == 'fuzzed'"


@pytest.mark.parametrize("form", ["kernel", "prange"])
@pytest.mark.parametrize(
    ("statement", "rules", "cause"),
    [
        (f"out[i] = {COMPILED}", {}, "results differ"),
        (f"out[i] = a[i + ({COMPILED})]", {}, "unjustified IndexError"),
        (f"out[i] = a[i + 1 - ({COMPILED})]", {}, "no IndexError"),
        (f"out[i] = a[i] + (0 if {COMPILED} else 100)", {"overflow": Overflow.REQUIRED}, "no OverflowError"),
        (f"a[i if {COMPILED} else 0] = i", {"may_conflict": True}, "a conflict was accepted"),
    ],
)
def test_a_difference_in_a_small_program_is_noticed(form, statement, rules, cause):
    verdict = check(small(form, statement, **rules), ["cpu-8"])
    assert (verdict.status, verdict.cause.partition(": ")[2]) == ("mismatch", cause)


def test_an_overflow_is_no_excuse_where_only_low_bits_are_used():
    body = ("out[i] = int(a[i]) ** 9 & 7", f"if {COMPILED} and i == 1:", "    raise OverflowError")
    assert check(small("serial", *body), ["cpu-1"]).status == "fault"
    assert check(small("serial", *body, overflow=Overflow.NEVER), ["cpu-1"]).status == "mismatch"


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
