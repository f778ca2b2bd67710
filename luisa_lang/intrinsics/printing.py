"""`lc.print`. The evaluator steps through it, so that it sees a struct's own `__str__`."""

from typing import Any

from bytecode_frontend.values.text import write


def print(*values: Any, sep: str = " ", end: str = "\n") -> None:
    """Print once in each thread. The text appears by the time that `synchronize()` returns."""
    write(sep.join([str(value) for value in values]) + end)
