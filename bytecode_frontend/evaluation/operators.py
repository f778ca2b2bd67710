"""Python's operators, truth and indexing, on any mix of compile-time and run-time values."""

import operator
import typing
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError, catchable, compile_error_like
from bytecode_frontend.evaluation import (
    containers,
    iteration,
    matching,
    natives,
    objects,
    prelude,
    rows,
    sequences,
    strings,
)
from bytecode_frontend.evaluation.attributes import special
from bytecode_frontend.evaluation.evaluator import by_cases, by_inner_cases, evaluator
from bytecode_frontend.evaluation.local_lists import LocalList
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, check, convert, logical_not, number_kind, select_among
from bytecode_frontend.values.complex_numbers import ComplexParts, is_complex, lifted
from bytecode_frontend.values.context import Allocated, Symbolic
from bytecode_frontend.values.deferred import Deferred, is_run_time, specialize
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.indexing import Indexable, KernelArray
from bytecode_frontend.values.kinds import IR_TYPES, i32
from bytecode_frontend.values.number_operators import python_operator
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import KernelPlace
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import String, Text, noun, percent
from lowering.ir import ops

F = TypeVar("F", bound=Callable[..., Any])

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_IN_PLACE_CONTAINERS = (list, set, dict)


def _is_default(value: object, method: str) -> bool:
    return getattr(type(value), method) is getattr(object, method)


def _methods(a: object, b: object, forward: str, backward: str) -> Any:
    """Python's dispatch, if a method of the user's may take part. Otherwise NotImplemented."""
    if any(is_run_time(x) or isinstance(x, ComplexParts) for x in (a, b)):
        a, b = lifted(a), lifted(b)
    attempts = [(a, forward, b), (b, backward, a)]
    if not (special(a, forward) or special(b, backward)):
        return NotImplemented
    is_overridden = getattr(type(a), backward, None) is not getattr(type(b), backward, None)
    if type(a) is not type(b) and isinstance(b, type(a)) and (is_overridden or forward[2:-2] in _MIRRORED):
        attempts.reverse()
    for receiver, name, other in attempts:
        method = special(receiver, name) or getattr(type(receiver), name, None)
        result = evaluator().call(method, receiver, other) if method else NotImplemented
        if result is not NotImplemented:
            return result
    if forward in ("__eq__", "__ne__"):
        return (a is b) == (forward == "__eq__")
    fix = "; a complex number takes no typed one, so write float(x)" * any(
        is_complex(x) and is_run_time(y) for x, y in ((a, b), (b, a))
    )
    error = TypeError(f"unsupported operands for {forward}: {noun(a)} and {noun(b)}{fix}")
    raise catchable(error, natives.are_as_on_host([a, b]))


def _beside_floats(operate: F) -> F:
    """Python converts an int that meets a float. So there a choice between the two needs no cases."""

    def converted(value: object, other: object) -> object:
        if type(value) is not Choice or {*map(kind_of, value.options)} != {int, float}:
            return value
        if not kind_of(other) or not IR_TYPES[number_kind(other)].is_float:
            return value
        return select_among(value.index, [cast(option, float) for option in value.options])

    def wrapper(name: str, a: object, b: object) -> Any:
        return operate(name, converted(a, b), converted(b, a))

    return typing.cast(F, wrapper)


@_beside_floats
@by_cases
def binary(name: str, a: object, b: object) -> Any:
    if (result := evaluator().dialect.operate(name, a, b)) is not NotImplemented:
        return result
    if (
        name == "pow"
        and kind_of(a) is int
        and is_run_time(b)
        and b.kind is int
        and evaluator().follows_python
    ):
        tag = cast(check(ops.LT, b, 0), i32)  # a launch may prove that no exponent is negative
        return evaluator().split(Choice(tag, [int, float]), lambda kind: cast(a, kind) ** b)
    if not (kind_of(a) and kind_of(b)):
        if name == "mul" and (is_run_time(a) or is_run_time(b)):
            if list in (type(a), type(b)) and evaluator().dialect is LANGUAGE:
                return evaluator().call(prelude.repeated, *((a, b) if type(a) is list else (b, a)))
            a, b = strings.as_run_time(a), strings.as_run_time(b)
        elif name == "mul":
            a, b = strings.materialize(a), strings.materialize(b)
        if (result := _methods(a, b, f"__{name}__", f"__r{name}__")) is not NotImplemented:
            return result
        if name == "mod" and isinstance(a, str):
            return by_texts(natives.run)(percent, a, b)
        if name == "mul" and (isinstance(a, list | tuple | str) or isinstance(b, list | tuple | str)):
            a, b = specialize(a), specialize(b)
    return natives.run(python_operator(name), a, b)


@_beside_floats
@by_cases
def in_place(name: str, a: object, b: object) -> Any:
    if (result := evaluator().dialect.operate("i" + name, a, b)) is not NotImplemented:
        return result
    if method := special(a, f"__i{name}__"):
        if (result := evaluator().call(method, a, b)) is not NotImplemented:
            return result
    elif hasattr(type(a), f"__i{name}__") and not special(b, f"__r{name}__"):
        if isinstance(a, _IN_PLACE_CONTAINERS):
            containers.change(a)
            b = iteration.collect(b) if isinstance(a, list) and name == "add" else specialize(b)
        elif not isinstance(a, Reference | Symbolic):
            containers.change(a)
        return natives.run(python_operator("i" + name), a, b)
    return binary(name, a, b)


@by_cases
def unary(name: str, a: object) -> Any:
    if (result := evaluator().dialect.operate(name, a)) is not NotImplemented:
        return result
    method = special(a, f"__{name}__")
    return evaluator().call(method, a) if method else natives.run(python_operator(name), a)


@by_cases
def compare(name: str, a: object, b: object) -> Any:
    if (result := evaluator().dialect.operate(name, a, b)) is not NotImplemented:
        return result
    if not (kind_of(a) and kind_of(b)):
        a, b = (natives.pinned(strings.materialize(value)) for value in (a, b))
        a, b = (list(value) if isinstance(value, sequences.NumberList) else value for value in (a, b))
        if name == "ne" and special(a, "__eq__") and _is_default(a, "__ne__"):
            return negate(compare("eq", a, b))
        if (result := _methods(a, b, f"__{name}__", f"__{_MIRRORED[name]}__")) is not NotImplemented:
            return result
        is_object = pytrees.is_record(a) or _is_stand_in(a) or _is_stand_in(b)
        if name in ("eq", "ne") and type(a) is type(b) and _is_default(a, "__eq__") and is_object:
            return is_identical(a, b) == (name == "eq")
        if name in ("eq", "ne") and type(a) is type(b) is dict and _is_opaque([a, b]):
            return evaluator().call(prelude.are_equal_dicts, a, b) == (name == "eq")
        if any(isinstance(a, cls) and isinstance(b, cls) for cls in (tuple, list)) and _is_opaque([a, b]):
            return evaluator().call(prelude.compare_sequences, python_operator(name), a, b)
    return natives.run(python_operator(name), a, b)


def _is_opaque(value: object) -> bool:
    """Whether native code cannot compare what is in it."""
    return any(
        natives.is_symbolic(leaf) or special(leaf, "__eq__") or _is_stand_in(leaf)
        for leaf in pytrees.leaves(value)
    )


@by_cases
def truth(value: object) -> Any:
    """A bool, or a run-time one."""
    if is_run_time(value):
        return cast(value, bool)
    if (result := evaluator().dialect.truth(value)) is not NotImplemented:
        return result
    if natives.is_evaluated(value):
        return True
    value = strings.materialize(value)
    if method := special(value, "__bool__"):
        return truth(evaluator().call(method, value))
    if special(value, "__len__") or isinstance(value, iteration.Counted | rows.StoredList):
        return truth(length(value))
    return natives.run(bool, value)


def negate(value: object) -> Any:
    known = truth(value)
    return logical_not(known) if isinstance(known, Number) else not known


@by_cases
def length(value: object) -> Any:
    value = strings.materialize(value)
    if method := special(value, "__len__"):
        return evaluator().call(method, value)
    return value._length_() if isinstance(value, Indexable | iteration.Counted) else natives.run(len, value)


@by_cases
def is_identical(a: Any, b: Any) -> Any:
    if a is not None and b is not None:
        a, b = natives.pinned(a), natives.pinned(b)
    a, b = (specialize(value) if kind_of(other) else value for value, other in ((a, b), (b, a)))
    if isinstance(a, Number) or isinstance(b, Number):
        if kind_of(a) is not kind_of(b):
            return False
        if kind_of(a) is bool:
            return a == b
        raise CompileError("`is` cannot compare run-time numbers", "Use `==`.")
    if (is_one_row := rows.are_one_row(a, b)) is not None:
        return is_one_row
    if isinstance(a, Handle | rows.StoredList) and type(a) is type(b) and a is not b:
        cause = f"`is` cannot tell in a kernel whether this is the same {a.type_name}"
        raise CompileError(cause, "Use `==`.")
    is_allocated = isinstance(a, Allocated) or isinstance(b, Allocated)
    if a is not b and is_allocated and matching.type_of(a) is matching.type_of(b):
        raise CompileError(
            f"`is` cannot tell in compiled code whether this is the same {natives.type_name(a)}"
        )
    if isinstance(a, KernelArray) and isinstance(b, KernelArray) and a is not b:
        cause = "`is` cannot tell in a kernel whether two arrays are one"
        raise CompileError(cause, "Test it on the host, and pass the answer.")
    if a is not b and type(a) is type(b) and (_is_joined(a) or _is_joined(b)):
        cause = f"which {a._noun_} this is depends on a run-time condition"
        raise CompileError(cause, "Compare the values instead.")
    if a is not b and type(a) is type(b) and (_is_stand_in(a) or _is_stand_in(b)):
        cause = f"a kernel cannot tell which {type(a).__name__} this is, because it sees only the contents"
        raise CompileError(cause, "Compare the contents, or use an enum.")
    return a is b


def _is_stand_in(value: object) -> bool:
    """Whether the compiler may have rebuilt this container, as it does for arguments and at joins."""
    owned = evaluator().owned.get(id(value))
    return isinstance(value, tuple) or (owned is not None and owned.is_stand_in)


def _is_joined(value: object) -> bool:
    place = value._size_ if isinstance(value, LocalList) else isinstance(value, Reference) and value._place_
    return isinstance(place, KernelPlace) and place.region.is_join_copy


@by_cases
def contains(container: object, item: object) -> Any:
    container, item = strings.materialize(container), strings.materialize(item)
    container = strings.as_run_time(container) if isinstance(item, String) else container
    if method := special(container, "__contains__"):
        return truth(evaluator().call(method, container, item))
    if isinstance(container, range | iteration.Counted) and isinstance(item, Number):
        span = iteration.counted(container[:] if isinstance(container, range) else container)
        if span is not None and span.item is iteration.Counted.item:
            has_begun = item >= span.start if span.step > 0 else item <= span.start
            return has_begun & negate(span.is_over(item)) & ((item - span.start) % span.step == 0)
    is_ours = isinstance(container, Symbolic | Reference) or special(container, "__iter__")
    if is_ours or _is_opaque([item, list(container) if isinstance(container, dict) else container]):
        return evaluator().call(prelude.contains, container, item)
    return natives.run(operator.contains, container, item)


def _indexes_itself(value: object) -> bool:
    """Whether its native methods take run-time keys, and emit the access."""
    is_ours = isinstance(value, Composite) and id(value) in evaluator().owned
    return is_ours or isinstance(value, Symbolic | Reference)


@by_cases
def load_item(container: object, key: object) -> Any:
    state, container, key = evaluator(), strings.materialize(container), strings.materialize(key)
    if isinstance(key, slice) and natives.has_run_time(key):
        container = strings.as_run_time(container)
    if method := special(container, "__getitem__"):
        return state.call(method, container, key)
    if _indexes_itself(container):
        return by_inner_cases(partial(natives.run, operator.getitem, container))(key)
    if is_run_time(key) and isinstance(container, tuple | list | str | bytes):
        return natives.run(sequences.pick, container, key)
    if (is_run_time(key) or isinstance(key, String)) and type(container) is dict:
        return state.call(prelude.look_up, container, key)
    if is_run_time(key) and isinstance(container, range):
        return natives.run(
            operator.getitem, iteration.Counted(container.start, container.stop, container.step), key
        )
    if type(key) is Deferred and isinstance(container, tuple | list) and all(map(kind_of, container)):
        return natives.run(sequences.pick_deferred, container, key)
    key = natives.on_host(key)
    if (
        pytrees.split(container)
        or isinstance(container, str | bytes | range | type)
        or id(container) in state.owned
    ):
        return natives.run(operator.getitem, container, key)
    label = f"{type(container).__name__}[{key!r}]"
    read = partial(operator.getitem, container, key)
    return state.inputs.capture(container, label, read, label, is_raw=state.is_comptime)


def store_item(container: Any, key: Any, value: Any) -> None:
    if type(container) is Choice or type(key) is Choice:
        by_cases(lambda *place: store_item(*place, value))(container, key)  # type: ignore[call-arg]
    elif method := special(container, "__setitem__"):
        evaluator().call(method, container, key, value)
    elif type(container) is list and not isinstance(key, slice):
        sequences.store(container, key, value)
    elif not (type(container) is dict and objects.store(container, natives.on_host(key), value)):
        if not _indexes_itself(container) and hasattr(container, "__setitem__"):
            containers.change(container)
            natives.run(operator.setitem, container, natives.on_host(key), value)
        else:
            by_inner_cases(partial(natives.run, operator.setitem, container))(key, _stored(value, container))


def _stored(value: object, array: object) -> object:
    """A choice among numbers needs only one store, of the element's type."""
    kind = (
        getattr(array, "element", None) if isinstance(getattr(array, "_place_", None), KernelPlace) else None
    )
    if type(value) is Choice and kind in IR_TYPES and all(map(kind_of, value.options)):
        return select_among(value.index, [convert(option, kind) for option in value.options])
    return value


@by_cases
def delete_item(container: object, key: object) -> None:
    if isinstance(container, Symbolic) and (method := special(container, "__delitem__")):
        evaluator().call(method, container, key)
        return
    if isinstance(container, sequences.NumberList):
        del container[key]
    if isinstance(container, Symbolic | Reference):
        raise compile_error_like(TypeError)(f"the elements of {noun(container)} cannot be deleted")
    containers.change(container)
    natives.run(operator.delitem, container, natives.on_host(key))


def has_run_time_text(choice: Choice) -> bool:
    """Otherwise a message can list the texts of all its options."""
    return natives.is_symbolic_in(choice.options) or any(isinstance(x, BaseException) for x in choice.options)


def by_texts(function: F) -> F:
    return by_inner_cases(function, has_run_time_text)


@by_texts
def to_text(value: Any, show: Any = str) -> Any:
    """`str`, `repr` or `ascii`."""
    value = natives.pinned(value)
    has_own_str = (show is str and not _is_default(value, "__str__")) or isinstance(value, ComplexParts)
    method = special(value, "__str__" if has_own_str else "__repr__")
    if method and not pytrees.is_record(value):  # a dataclass's `repr` guards against recursion with `try`
        return evaluator().call(method, value)
    for record in (item for item, _ in pytrees.walk(value) if pytrees.is_record(item)):
        evaluator().guard_contents(record)
    return natives.run(show, value)


@by_texts
def format_value(value: object, spec: object = "") -> Any:
    spec = spec.specialized() if isinstance(spec, Text) else spec
    if method := special(value, "__format__"):
        return evaluator().call(method, value, spec)
    if isinstance(spec, Text):
        raise CompileError("a format specification must be known at compile time")
    return to_text(value) if _is_default(value, "__format__") else natives.run(format, value, spec)
