"""Runs a program in CPython and on the targets, and says whether they agree."""

import contextlib
import functools
import io
import re
import traceback
import warnings
from typing import NamedTuple

import luisa_lang as lc
from tests.fuzz import functions, inputs
from tests.fuzz.cases import Case
from tests.fuzz.inputs import Argument
from tests.fuzz.judge import judge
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

_FAULTS = (IndexError, ZeroDivisionError, AssertionError, ValueError, OverflowError)


class Fault(NamedTuple):
    error: str
    line: int
    thread: tuple


class Outcome(NamedTuple):
    arrays: dict
    printed: str
    fault: Fault | None


def check(program, targets):
    """`targets` is a list of names from `verdicts.TARGETS`."""
    with settings(fuse_multiply_add=False, show_internals=True, cache_dir=None), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return {Case: judge, functions.Function: functions.judge}.get(type(program), _check)(
                program, targets
            )
        except lc.CompileError as error:
            return Verdict("refused", general(error.cause), str(error))
        except ChildProcessError as error:  # g++, or its sanitizer
            complaint = str(error).partition("error: ")[2] or "the program failed"
            return Verdict("mismatch", f"cpp: {general(complaint)}", str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {frame.name}: {general(str(error))}"
            return Verdict("mismatch", cause, "".join(traceback.format_exception(error, limit=-6)))


def _check(program, targets):
    namespace = load(program.source)
    kernel, has_faulted = namespace["kernel"], False
    for number, call in enumerate(program.calls):
        given = inputs.arguments(program, namespace, call)
        expected = _outcome(_on_python, kernel, given, program.size)
        has_faulted |= expected.fault is not None
        # Python numbers are constants in the first call only, and one target will do for that instantiation.
        for name in targets[:1] if number == 0 and len(program.calls) > 1 else targets:
            found = _outcome(_RUNNERS[name], kernel, given, program.size)
            if found.fault and expected.fault and found.fault != expected.fault:
                # Any faulting thread may be the one reported, so ask CPython about that one.
                alone = _only_thread(kernel, found.fault.thread)
                difference = _difference(_outcome(_on_python, alone, given, program.size), found)
            else:
                difference = _difference(expected, found)
            if difference:
                return Verdict("mismatch", f"{name}: {difference[0]}", f"call {call}: {difference[1]}")
    return Verdict("fault" if has_faulted else "agreed")


def _host_values(values):
    return [value.on_host() if isinstance(value, Argument) else value for value in values]


def _on_python(kernel, values, size):
    lc.Device("python").run(kernel(*_host_values(values)).dispatch(size))


def _on_cpu(kernel, values, size, width):
    with settings(simd_width=width):
        lc.Device("cpu").run(kernel(*_host_values(values)).dispatch(size))


def _on_gpu(kernel, values, size, name):
    device = device_for(name)
    moved = [device.from_numpy(v.array, v.element) if isinstance(v, Argument) else v for v in values]
    device.run(kernel(*moved).dispatch(size))
    for value, buffer in zip(values, moved, strict=True):
        if isinstance(value, Argument):
            value.array[...] = buffer.numpy()


def _on_cpp(kernel, values, size):
    run_dispatch(kernel, _host_values(values), size)


_RUNNERS = {name: functools.partial(_on_cpu, width=width) for name, width in CPU_WIDTHS.items()}
_RUNNERS |= {name: functools.partial(_on_gpu, name=name) for name in GPUS} | {"cpp": _on_cpp}


def _only_thread(kernel, thread):
    function = kernel.function

    @lc.kernel
    def alone(*args):
        if lc.all(lc.dispatch_id() == thread):
            function(*args)

    return alone


def _outcome(run, kernel, given, size):
    values = {name: value.copy() if isinstance(value, Argument) else value for name, value in given.items()}
    printed, fault = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(printed):
            run(kernel, list(values.values()), size)
    except _FAULTS as error:
        where = re.search(r"line (\d+).*In thread \((\d+), (\d+), (\d+)\)", str(error), re.DOTALL)
        if not where or isinstance(error, lc.CompileError):
            raise
        line, *thread = map(int, where.groups())
        fault = Fault(type(error).__name__, line, tuple(thread))
    arrays = {name: value.storage for name, value in values.items() if isinstance(value, Argument)}
    return Outcome(arrays, printed.getvalue(), fault)


def _difference(expected, found):
    """Its sort and its description, or None. What a dispatch wrote before a fault is unspecified."""
    if expected.fault != found.fault:
        return "faults differ", f"CPython has {expected.fault}, the target {found.fault}"
    if expected.fault:
        return None
    for name, array in expected.arrays.items():
        if text := array_difference(name, array, found.arrays[name]):
            return "results differ", text
    if found.printed != expected.printed:
        return "printed text differs", f"CPython has {expected.printed!r}, the target {found.printed!r}"
    return None
