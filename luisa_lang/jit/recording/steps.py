"""Tells a derivative what a library does with a program's arrays."""

from collections.abc import Sequence
from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from luisa_lang.jit.native import entry, recorder
from luisa_lang.jit.native.layouts import call_api
from luisa_lang.jit.recording import recordings
from luisa_lang.jit.recording.recordings import Step
from luisa_lang.jit.recording.rules import Rule
from luisa_lang.jit.unit import called, table, unit

runs_natively(__name__)


def origins_of(values: Sequence[Any]) -> list[frozenset[str]]:
    """Empty for a value that is no array of floats."""
    return [x.origins if hasattr(x, "origins") and x.dtype.kind in "fc" else frozenset() for x in values]


def declare(function: Any, inputs: Sequence[Any], rule: Rule | None) -> Step:
    """Its outputs are set once they are known."""
    name = getattr(function, "__name__", function)
    step = Step(name, rule, evaluator().builder.site, origins_of(inputs), frozenset())
    steps = unit().steps
    assert steps is not None
    steps.append(step)
    evaluator().journal.append(steps.pop)
    return step


def mark(step: Step, outputs: Sequence[Any]) -> None:
    """After a call of Python that has told the recording of the step."""
    step.outputs = frozenset[str]().union(*origins_of(outputs))
    recorder.mark_step(table()[entry.RECORDER])


def _track(array: Any) -> None:
    recordings.current.get().track(recordings.span_of(array))


def track(address: Any) -> None:
    """Of one of the caller's arrays."""
    call_api("Py_IncRef", None, address)
    call_api("Py_DecRef", None, called(_track, address))
