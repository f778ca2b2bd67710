"""Plain functions of one int, which CPython runs as they are: the same number, or the same exception."""

import re
from dataclasses import dataclass, field

import numpy as np

import luisa_lang as lc
from lowering.backends.cuda.gpu import open_gpu
from tests.fuzz.verdicts import CPU_WIDTHS, Verdict, device_for, general, load, settings
from tests.support.cpp_runner import run_dispatch

KERNEL = """@lc.kernel
def kernel(out, inputs):
    i = lc.dispatch_id().x
    out[i] = function(int(inputs[i]))
"""
_INPUTS = range(-4, 20)
_FAULTS_TRIED = 4  # each takes a dispatch of its own
_MAX_LIST_LENGTH = 32  # no program reaches it
_MAX_CALL_DEPTH = 40
_DOCUMENTED = re.compile(
    "has passed a run-time choice|a kernel cannot change (this|a result|an argument)"
    "|would refer to a different"
)


@dataclass(frozen=True)
class Function:
    source: str  # defines `function`, and ends with KERNEL
    expressions: dict = field(default_factory=dict)  # the kind of each, for the reducer

    def __str__(self):
        return self.source


def judge(program, targets):
    namespace = load(program.source)
    results, errors = {}, {}
    for n in _INPUTS:
        try:
            results[n] = float(namespace["function"](n))
        except (NameError, RecursionError):  # only the reducer writes such a program
            return Verdict("skipped")
        except Exception as error:
            errors[n] = error
    for target in targets:
        try:
            difference = _difference(namespace["kernel"], target, results, errors)
        except lc.CompileError as error:
            if _DOCUMENTED.search(error.cause):
                return Verdict("refused", general(error.cause), str(error))
            return Verdict("mismatch", f"refused: {general(error.cause)}", str(error))
        except Exception as error:
            if results or type(error) not in map(type, errors.values()):
                raise
            continue  # every thread would raise, so compiling has
        if difference:
            return Verdict("mismatch", f"{target}: {difference[0]}", difference[1])
    return Verdict("fault" if errors else "agreed")


def _difference(kernel, target, results, errors):
    """Its sort and its description, or None."""
    found = _run(kernel, target, [*results]) if results else []
    if isinstance(found, Exception):
        return f"unjustified {type(found).__name__}", str(found)
    for (n, expected), number in zip(results.items(), found, strict=True):
        if number != expected:
            return "results differ", f"for {n} the result is {number}, but {expected} in CPython"
    for n in [*errors][:: len(errors) // _FAULTS_TRIED + 1]:
        found = _run(kernel, target, [n])
        if not isinstance(found, type(errors[n])):
            return f"no {type(errors[n]).__name__}", f"for {n} it gives {found!r}, but CPython {errors[n]!r}"
    return None


def _run(kernel, target, inputs):
    """The results, or the exception of a thread."""
    device = device_for(target)
    out, inputs = device.from_numpy(np.zeros(len(inputs))), device.from_numpy(np.array(inputs))
    try:
        with settings(
            simd_width=CPU_WIDTHS.get(target),
            max_list_length=_MAX_LIST_LENGTH,
            max_call_depth=_MAX_CALL_DEPTH,
        ):
            if target == "cpp":
                run_dispatch(kernel, [out, inputs], (len(inputs),))
            else:
                device.run(kernel(out, inputs).dispatch(len(inputs)))
    except Exception as error:
        if isinstance(error, lc.CompileError) or "In thread" not in str(error):
            raise
        return error
    finally:
        if target == "cuda":  # many processes share the GPU, and the driver would keep the largest stack
            gpu = open_gpu(0)
            gpu.call(gpu.driver.cuCtxSetLimit, gpu.driver.CUlimit.CU_LIMIT_STACK_SIZE, 1024)
    return out.numpy().tolist()
