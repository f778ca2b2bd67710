"""Runs a case on the targets, and says whether each outcome is one that CPython's run allows."""

import contextlib
import io
import math
import warnings
from typing import NamedTuple

import numpy as np

import luisa_lang as lc
from tests.fuzz.cases import Overflow
from tests.fuzz.oracle import FAULTS, Trace
from tests.fuzz.verdicts import (
    CPU_WIDTHS,
    GPUS,
    Verdict,
    array_difference,
    device_for,
    general,
    load,
    settings,
)
from tests.support.cpp_runner import run_dispatch
from tests.support.launches import every_loop_launched

_PRECEDENCE = ("mismatch", "refused", "fault", "agreed")


class Outcome(NamedTuple):
    result: object
    arrays: list
    printed: str
    warnings: list
    error: Exception | None


def judge(case, targets):
    """The gravest verdict of any call on any target."""
    namespace = load(case.source)
    verdicts, warned = [], []
    for number in range(len(list(namespace["calls"](lambda values, type: np.asarray(values))))):
        trace = Trace(case)
        expected = _outcome(case, namespace, number, "python", trace.run)
        if expected.error:
            raise expected.error
        for target in ["python", *targets]:
            if _applies(case, trace, target):
                found = _outcome(
                    case, namespace, number, target, _runner(case, namespace["function"], target)
                )
                warned += found.warnings  # one may be given only once for a function
                status, cause, detail = _verdict(case, trace, expected, found._replace(warnings=warned))
                if status == "mismatch" and _is_possible_overlap(case, namespace, number, found.error):
                    status, cause = "refused", "threads may meet through an overlap"
                cause = f"{target}: {cause}" if status == "mismatch" else cause
                verdicts.append(Verdict(status, cause, detail and f"call {number}: {detail}"))
    return min(verdicts, key=lambda v: (_PRECEDENCE.index(v.status), not v.cause), default=Verdict("skipped"))


def _is_possible_overlap(case, namespace, number, error):
    """Whether overlapping arguments were refused for a conflict that other data would bring about."""
    if not (case.form == "kernel" and isinstance(error, lc.CompileError) and "which overlaps" in error.cause):
        return False
    trace = Trace(case, takes_every_branch=True)
    _outcome(case, namespace, number, "python", trace.run)
    return trace.conflict == "harmful"


def _applies(case, trace, target):
    if target == "python":  # `py_func` or the "python" device, which the rewritten source must agree with
        return not (trace.errors or trace.has_observed or trace.conflict)
    return target != "cpp" or (case.form == "kernel" and not trace.conflict)


def _runner(case, function, target):
    def run(arguments):
        if case.form == "kernel":
            size = arguments[0].shape[::-1]
            if target == "cpp":
                return run_dispatch(function, arguments, size)
            return lc.Device(target.partition("-")[0]).run(function(*arguments).dispatch(size))
        if target != "python":
            return function(*arguments)
        if case.form == "vectorize":
            return list(map(function.py_func, *arguments))
        return function.py_func(*arguments)

    return run


def _outcome(case, namespace, number, target, run):
    made, device = [], device_for(target)

    def array(values, type):
        dtype = np.dtype(type)
        values = np.array(values, dtype.base)
        if case.form == "kernel" or target in GPUS:
            values = device.from_numpy(values, type)
        made.append(values)
        return values

    calls = namespace["calls"](array)
    for _ in range(number + 1):
        made.clear()
        arguments = next(calls)
    printed, result, error = io.StringIO(), None, None
    with (
        settings(simd_width=CPU_WIDTHS.get(target)),
        every_loop_launched(),
        contextlib.redirect_stdout(printed),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        try:
            result = run(arguments)
        except (lc.CompileError, *FAULTS) as raised:
            error = raised
    ours = [str(warning.message) for warning in caught if issubclass(warning.category, lc.KernelWarning)]
    return Outcome(_python_value(result), [*map(_on_host, made)], printed.getvalue(), ours, error)


def _on_host(array):
    return array.numpy() if isinstance(array, lc.Buffer) else array


def _python_value(value):
    """Types are left out, as a join gives one type to all paths."""
    if isinstance(value, tuple | list):
        return [*map(_python_value, value)]
    return _on_host(value).tolist() if isinstance(value, np.ndarray | np.generic | lc.Buffer) else value


def _verdict(case, trace, expected, found):
    error, conflict = found.error, trace.conflict
    if isinstance(error, lc.CompileError):
        if conflict:
            return Verdict("refused", "threads conflict")
        return Verdict("mismatch", f"refused: {general(error.cause)}", str(error))
    if error:
        may_overflow = {Overflow.NEVER: False, Overflow.ALLOWED: True}.get(
            case.overflow, trace.has_overflowed
        )
        if type(error) in trace.errors or (type(error) is OverflowError and may_overflow):
            return Verdict("fault")
        return Verdict(
            "mismatch", f"unjustified {type(error).__name__}", f"{error}\nCPython has {trace.errors}"
        )
    if trace.errors:
        return Verdict("mismatch", f"no {min(each.__name__ for each in trace.errors)}", "CPython raises it")
    if trace.has_observed and case.overflow is Overflow.REQUIRED:
        return Verdict("mismatch", "no OverflowError", "a value that had overflowed was observed")
    if conflict == "harmful" and (case.form == "kernel" or not found.warnings):
        return Verdict("mismatch", "a conflict was accepted", "two threads use an element, and one writes it")
    if text := _difference(expected, found, case.tolerance):
        return Verdict("mismatch", "results differ" + " after a conflict" * bool(conflict), text)
    if found.warnings:
        return Verdict("agreed", f"with a warning: {general(found.warnings[0])}", found.warnings[0])
    return Verdict("agreed")


def _difference(expected, found, tolerance):
    if not _is_same(expected.result, found.result, tolerance):
        return f"the result is {found.result}, but {expected.result} in CPython"
    if found.printed != expected.printed:
        return f"it printed {found.printed!r}, but {expected.printed!r} in CPython"
    for number, (a, b) in enumerate(zip(expected.arrays, found.arrays, strict=True)):
        if not (tolerance and _is_same(a.tolist(), b.tolist(), tolerance)):
            if text := array_difference(f"array {number}", a, b):
                return text
    return None


def _is_same(a, b, tolerance):
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(_is_same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=tolerance) or (math.isnan(a) and math.isnan(b))
    return a == b
