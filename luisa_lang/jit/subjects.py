"""A decorated function, with the options that it was given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from bytecode_frontend.markers import is_library, plain_function
from lowering.ir.module import Options
from luisa_lang.jit import signatures
from luisa_lang.jit.signatures import Signature
from luisa_lang.jit.staging import Offload

_FAST_MATH = {"nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"}


def fast_math_flags(given: Any) -> set[str]:
    """What Numba's `fastmath` allows: it is a bool, a set of LLVM's flags, or a dict from those to bools."""
    if not isinstance(given, Set | dict):
        if given not in (True, False, None):
            raise TypeError(f"fastmath is a bool, or a set or dict of flags, not {given!r}")
        return _FAST_MATH if given else set()
    if unknown := sorted(set(given) - _FAST_MATH - {"fast"}):
        raise ValueError(f"fastmath has no flag {unknown[0]!r}; it has fast, {', '.join(sorted(_FAST_MATH))}")
    flags = {flag for flag in given if not isinstance(given, dict) or given[flag]}
    return _FAST_MATH if "fast" in flags else flags


def options_for(fastmath: Any, checked: bool) -> Options:
    flags = fast_math_flags(fastmath)
    return Options(checked, flags == _FAST_MATH, fuse_multiply_add="contract" in flags, is_coarse=True)


@dataclass(frozen=True, eq=False)
class Subject:
    function: FunctionType
    signatures: Sequence[Signature]
    options: Options
    local_types: Mapping[str, Any]
    is_parallel: bool
    raises_on_division: bool
    releases_gil: bool
    must_inline: bool
    offload: Offload | None = None
    follows_python: bool = False  # it must give what it gives undecorated, and not what Numba would

    @classmethod
    def of(cls, function: FunctionType, declared: Any, given: Mapping[str, Any]) -> Subject:
        is_parallel = bool(given.get("parallel"))
        return cls(
            function,
            signatures.parse(declared),
            options_for(given.get("fastmath"), given.get("boundscheck") is not False),
            given.get("locals") or {},
            is_parallel,
            given.get("error_model", "python") == "python",
            bool(given.get("nogil")),
            given.get("inline") == "always",
        )


def attached_to(function: Any) -> Subject | None:
    """Of one of our decorators' results. `functools.wraps` copies their attributes to a user's wrapper."""
    found = getattr(function, "__dict__", {}).get("_subject_")
    return found if isinstance(found, Subject) and is_library(type(function).__module__) else None


def python_function(function: Any, decorator: str) -> FunctionType:
    """Also the one inside a function that has been decorated already."""
    inner = function if isinstance(function, FunctionType) else getattr(function, "py_func", function)
    return plain_function(inner, decorator)
