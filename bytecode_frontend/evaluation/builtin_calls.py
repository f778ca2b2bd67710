"""What Python's builtins mean in a kernel."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import (
    attributes,
    containers,
    iteration,
    matching,
    natives,
    operators,
    prelude,
)
from bytecode_frontend.evaluation.machine import by_cases, machine
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values import pytrees, scalar_math, text
from bytecode_frontend.values.arithmetic import BINARY, COMPARISONS, UNARY, cast, python_operator
from bytecode_frontend.values.context import COMPTIME_FIX, Symbolic
from bytecode_frontend.values.deferred import Deferred, derive
from bytecode_frontend.values.markers import comptime
from bytecode_frontend.values.numbers import TYPED, Kind, Number, kind_of
from bytecode_frontend.values.places import Indexable, Reference

Handler = Callable[..., Any]


def _comptime(value: Any) -> Any:
    state = machine()
    if isinstance(value, iteration.Generator | iteration.Counted):
        return iteration.collect(value)
    if isinstance(value, Deferred | text.Text | tuple):
        value = natives.on_host(value)
    if isinstance(value, Number | text.Text | Choice) or (
        isinstance(value, Reference) and natives.is_symbolic(value)
    ):
        if not isinstance(value, Indexable):
            what = value.describe() if isinstance(value, Symbolic) else f"a run-time {type(value).__name__}"
            raise CompileError(f"`lc.comptime` was given {what}", COMPTIME_FIX)
    if id(value) not in state.owned and not natives.has_run_time(value):
        value = state.inputs.constant(value)
    state.to_unroll[id(value)] = value
    return value


def _print(*values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: bool = False) -> None:
    state = machine()
    pieces = [str(operators.to_text(value)) for value in values]
    line = text.Text(str(" " if sep is None else sep).join(pieces) + str("\n" if end is None else end))
    if line.is_settled() and not state.paths.is_controlled():
        state.printed.append(partial(print, line.settled(), end="", file=file, flush=flush))
        state.journal.append(state.printed.pop)
    elif file is not None:
        raise CompileError("a kernel prints only to `sys.stdout`", "Leave out `file`.")
    else:
        text.emit_print(line.template)


def _get_attribute(value: Any, name: str, *default: Any) -> Any:
    name = natives.on_host(name)
    return default[0] if default and not _has_attribute(value, name) else attributes.load(value, name)


@by_cases
def _has_attribute(value: Any, name: str) -> Any:
    if (cls := matching.type_of(value)) is not type(value):
        return hasattr(cls, name)
    if natives.is_evaluated(getattr(getattr(cls, name, None), "fget", None)):
        return True
    if not attributes.belongs_to_host(value):
        return hasattr(value, name)
    return machine().inputs.capture(value, (name, hasattr), partial(hasattr, value, name), name)


def _next(iterator: Any, *default: Any) -> Any:
    if isinstance(iterator, Symbolic):
        return machine().call(prelude.first, iterator, *default)
    containers.change(iterator)
    return natives.run(next, iterator, *default)


def _iter(iterable: Any) -> Any:
    if isinstance(iterable, Iterator | iteration.Generator):
        return iterable
    source = iteration.start(iterable)
    counted = iteration.counted(source)
    if isinstance(source, iteration.Generator) or (
        counted is not None and not iteration.has_known_length(counted)
    ):
        return machine().call(prelude.each, iterable)
    return pytrees.adopt(iteration.unrolled(source))


def _collection(cls: type) -> Handler:
    def build(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not (cls is dict and hasattr(args[0], "keys")):
            args = (iteration.collect(args[0]),)
        return pytrees.adopt(natives.run(cls, *args, **kwargs))

    return build


def _evaluated(function: Handler, *first: Any) -> Handler:
    return lambda *args, **kwargs: machine().call(function, *first, *args, **kwargs)


def _unless_known(original: Handler, handler: Handler) -> Handler:
    """On compile-time numbers CPython's own result stands, and on deferred ones it does at each call."""

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = pytrees.leaves([args, kwargs])
        if all(kind_of(leaf) and not isinstance(leaf, Number) for leaf in leaves):
            return natives.run(original, *args, **kwargs)
        if any(type(arg) is Deferred for arg in args) and all(
            kind_of(x) and type(x) is not Number for x in leaves
        ):
            if all(map(kind_of, args)) and not natives.is_symbolic_in(kwargs):
                return derive(partial(original, **kwargs), *args)
        return handler(*args, **kwargs)

    return call


def _on_numbers(original: Handler, function: Handler, method: str = "") -> Handler:
    @by_cases
    def call(*args: Any, **kwargs: Any) -> Any:
        if method and args and (own := attributes.special(args[0], method)):
            return machine().call(own, *args, **kwargs)
        is_ours = any(isinstance(arg, Number) for arg in pytrees.leaves(args)) or original is math.dist
        if not is_ours and args and isinstance(args[0], Reference) and not hasattr(args[0], method):
            cause = f"`{original.__name__}` takes a number, not a {type(args[0]).__name__}"
            raise CompileError(cause, "The functions of `lc` work on each component.")
        return natives.run(function if is_ours else original, *args, **kwargs)

    return _unless_known(original, call)


def _cast(kind: Kind, value: Any) -> Any:
    return cast(value, kind)


def _power(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        raise CompileError(
            "`pow` with a modulus needs compile-time arguments", "Square and multiply in a loop."
        )
    return operators.binary("pow", base, exponent)


def _with_text(method: Handler) -> Handler:
    """`str.join` and `str.format` pass on the run-time numbers in their arguments."""

    def call(template: str, *args: Any, **kwargs: Any) -> Any:
        if method is str.join:
            args = (
                [
                    str(part) if isinstance(part, text.Text | Choice) else part
                    for part in iteration.collect(*args)
                ],
            )
        return natives.run(method, template, *args, **kwargs)

    return call


def _search(original: Handler, function: Handler) -> Handler:
    def call(*args: Any) -> Any:
        return (
            machine().call(function, *args) if natives.is_symbolic_in(args) else natives.run(original, *args)
        )

    return call


@by_cases
def to_enum(cls: type[enum.Enum], value: Any) -> Any:
    if not isinstance(value, Number):
        return natives.run(cls, value)
    members = list(cls)
    return operators.load_item(
        members, machine().call(prelude.position_of, [m.value for m in members], value)
    )


STRUCTURAL: dict[Any, Handler] = {
    comptime: _comptime,
    isinstance: matching.is_instance,
    type: matching.type_of,
    len: operators.length,
    getattr: _get_attribute,
    hasattr: _has_attribute,
    super: super,
}
"""These look at a value's type or shape, so they apply inside `lc.comptime(...)` too."""

_SPECIAL_METHODS = {int: "__int__", float: "__float__", round: "__round__"}
_SPECIAL_METHODS |= {function: f"__{function.__name__}__" for function in (math.floor, math.ceil, math.trunc)}
_NUMPY_TYPES = {kind.dtype.type: kind for kind in TYPED.values()} | {np.bool_: bool}

HANDLERS: dict[Any, Handler] = {
    **STRUCTURAL,
    **{cls: _collection(cls) for cls in (list, tuple, set, frozenset, dict)},
    **{f: _on_numbers(f, ours, _SPECIAL_METHODS.get(f, "")) for f, ours in scalar_math.MATH.items()},
    **{cls: _on_numbers(cls, partial(_cast, kind)) for cls, kind in _NUMPY_TYPES.items()},
    **{python_operator(name): partial(operators.binary, name) for name in (*BINARY, "matmul")},
    **{python_operator(name): partial(operators.compare, name) for name in COMPARISONS},
    **{python_operator(name): partial(operators.unary, name) for name in UNARY},
    **{cls.index: _search(cls.index, prelude.position_of) for cls in (tuple, list)},
    **{cls.count: _search(cls.count, prelude.count_of) for cls in (tuple, list)},
    operator.getitem: operators.load_item,
    operator.not_: operators.negate,
    abs: partial(operators.unary, "abs"),
    pow: _unless_known(pow, _power),
    bool: lambda value=False: operators.truth(value),
    setattr: attributes.store,
    object.__setattr__: attributes.store_plainly,
    range: by_cases(partial(natives.run, iteration.make_range)),
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    iter: _iter,
    next: _next,
    map: lambda function, *columns: machine().call(prelude.mapped, function, iteration.make_zip(*columns)),
    filter: _evaluated(prelude.filtered),
    any: _evaluated(prelude.is_any),
    all: _evaluated(prelude.is_all),
    sum: _unless_known(sum, _evaluated(prelude.total)),
    min: _unless_known(min, _evaluated(prelude.extremum, False)),
    max: _unless_known(max, _evaluated(prelude.extremum, True)),
    math.prod: _unless_known(math.prod, _evaluated(prelude.product)),
    np.clip: _unless_known(np.clip, _evaluated(prelude.clip)),
    functools.reduce: _evaluated(prelude.reduce),
    print: _print,
    str: lambda value="": operators.to_text(value),
    repr: lambda value: operators.to_text(value, repr),
    format: operators.format_value,
    str.join: _with_text(str.join),
    str.format: _with_text(str.format),
    breakpoint: lambda: None,  # it stops on the "python" device
}
