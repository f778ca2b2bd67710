"""NumPy's modes for floating-point errors. Compiled code notices none, so it runs only if none raises."""

import contextvars
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic
from luisa_lang.jit.guards import Watch
from luisa_lang.jit.native import entry
from luisa_lang.jit.unit import unsupported

runs_natively(__name__)

_LENIENT = {"ignore", "warn", None}

(_context := contextvars.Context()).run(np.seterr, all="ignore")
(_MODES,) = _context  # NumPy keeps them in the only variable that this has set


def _are_lenient() -> bool:
    return _LENIENT.issuperset(np.geterr().values())


WATCHES = (
    Watch(entry.SKIP_IF_UNSET, id(_MODES), 0, _MODES),
    Watch(entry.CALLED, id(_are_lenient), id(True), _are_lenient),
)


def require_lenient() -> None:
    if not _are_lenient():
        raise CompileError(
            "NumPy has been told to act on floating-point errors, which compiled code does not notice; "
            'use np.errstate(all="warn") around it'
        )


class ErrorState(Symbolic):
    """`np.errstate`, in compiled code."""

    def __init__(self, **modes: Any) -> None:
        if not all(type(x) in (str, type(None)) and x in _LENIENT for x in modes.values()):
            raise unsupported("a way to act on floating-point errors")
        np.errstate(**modes)  # it checks the names

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        return None
