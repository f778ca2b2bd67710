"""Decides when text and constants become run-time strings, which take room in a thread's heap."""

from typing import Any

from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.text import String, Text

runs_natively(__name__)


def materialize(value: object) -> Any:
    """`value`, with its characters at hand if it is text."""
    if type(value) is not Text:
        return value
    return value.specialized() if value.is_specializable() else as_run_time(value)


def as_run_time(value: object) -> Any:
    """The same for a constant. Anything else is left alone."""
    restart_state = evaluator().restart_state
    if type(value) is Text and value.is_named and not restart_state.spells_named_text:
        restart_state.spells_named_text = True
        raise Restart
    cls = String.classes.get(str if type(value) is Text else type(value))
    return cls._from_(value) if cls else value


def on_assignment(value: object) -> Any:
    """`value`, as a variable takes it. If a kernel reads such text, it is spelled once, not at each use."""
    if type(value) is not Text or value.is_specializable():
        return value
    if evaluator().restart_state.spells_named_text:
        return as_run_time(value)
    value.is_named = True
    return value
