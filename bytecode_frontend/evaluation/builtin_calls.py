"""What Python's builtins mean in a kernel."""

import copy
import enum
import functools
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import (
    attributes,
    compile_time,
    iteration,
    iterator_tools,
    matching,
    math_calls,
    natives,
    operators,
    prelude,
    searching,
    sorting,
    strings,
)
from bytecode_frontend.evaluation.evaluator import Restart, by_cases, evaluator
from bytecode_frontend.evaluation.local_lists import RunTimeList
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import comptime
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import IR_TYPES
from bytecode_frontend.values.number_operators import BINARY, COMPARISONS, UNARY, python_operator
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.references import Reference, deep_copy

Handler = Callable[..., Any]


@operators.by_texts
def _print(
    *values: object, sep: object = " ", end: object = "\n", file: object = None, flush: bool = False
) -> None:
    state = evaluator()
    pieces = [str(operators.to_text(value)) for value in values]
    line = text.Text(str(" " if sep is None else sep).join(pieces) + str("\n" if end is None else end))
    if line.is_specializable() and not state.paths.is_controlled():
        state.printed.append(partial(print, line.specialized(), end="", file=file, flush=flush))
        state.journal.append(state.printed.pop)
    elif file is not None:
        raise CompileError("a kernel prints only to `sys.stdout`", "Leave out `file`.")
    else:
        text.emit_print(line.template)


def _str(value: object = "", *args: object, **kwargs: object) -> Any:
    if args or kwargs:
        return evaluator().call(attributes.load(value, "decode"), *args, **kwargs)
    return operators.to_text(value)


def _get_attribute(value: object, name: str, *default: object) -> Any:
    name = natives.on_host(name)
    return default[0] if default and not _has_attribute(value, name) else attributes.load(value, name)


@by_cases
def _has_attribute(value: object, name: str) -> Any:
    if (cls := matching.type_of(value)) is not type(value):
        return hasattr(cls, name)
    if natives.is_evaluated(getattr(getattr(cls, name, None), "fget", None)):
        return True
    if not attributes.belongs_to_host(value):
        return hasattr(value, name)
    return evaluator().inputs.capture(value, (name, hasattr), partial(hasattr, value, name), name)


def _next(iterator: object, *default: object) -> Any:
    if isinstance(iterator, Symbolic):
        return evaluator().call(prelude.first, iterator, *default)
    return natives.run(next, iterator, *default)


def _iter(iterable: object) -> Any:
    if isinstance(iterable, Iterator | iteration.Generator):
        return iterable
    source = iteration.start(iterable)
    counted = iteration.counted(source)
    if isinstance(source, iteration.Generator) or (
        counted is not None and not iteration.has_known_length(counted)
    ):
        return evaluator().call(prelude.each, iterable)
    return pytrees.adopt(iteration.unrolled(source))


def _collection(cls: type) -> Handler:
    def build(*args: object, **kwargs: object) -> Any:
        if len(args) == 1 and not (cls is dict and hasattr(args[0], "keys")):
            args = (iteration.collect(args[0]),)
        return pytrees.adopt(natives.run(cls, *args, **kwargs))

    return build


def _list(*args: object) -> Any:
    """A list of a run-time number of items lies in memory."""
    state = evaluator()
    if (key := state.occurrence("list()")) in state.restart_state.long_calls:
        return state.call(prelude.listed, *args)
    try:
        return _collection(list)(*args)
    except iteration.UnknownLength:
        state.restart_state.long_calls.add(key)
        raise Restart from None


def _join(separator: object, parts: object) -> Any:
    """The result stays text if the number of parts is known."""
    state = evaluator()
    if (key := state.occurrence("join")) in state.restart_state.long_calls:
        return state.call(attributes.load(strings.as_run_time(separator), "join"), parts)
    try:
        items = iteration.collect(parts)
    except CompileError:
        if state.resources is None:
            raise
        state.restart_state.long_calls.add(key)
        raise Restart from None
    shown = [str(part) if matching.type_of(part) is str else part for part in map(_one_text, items)]
    return natives.run(str.join, separator, shown)


def _one_text(value: object) -> Any:
    return text.Text(str(value)) if isinstance(value, Choice) else value


def _get(table: dict[object, object], key: object, default: object = None, /) -> Any:
    if is_run_time(key := strings.materialize(key)) or isinstance(key, text.String):
        return evaluator().call(prelude.look_up, table, key, default)
    return by_cases(lambda known: table.get(natives.on_host(known), default))(key)


@by_cases
def _index(value: object) -> Any:
    is_integer = isinstance(value, Number) and not IR_TYPES[value.kind].is_float
    if isinstance(value, Number) and not is_integer:
        raise TypeError(f"expected an integer, not {text.noun(value)}")
    return cast(value, int) if is_integer else natives.run(operator.index, value)


@by_cases
def _copy(value: object) -> Any:
    if isinstance(value, Reference):
        return value._copy_()
    if isinstance(value, RunTimeList):
        return value.copy()
    if attributes.belongs_to_host(value):
        evaluator().guard_contents(value)
    return pytrees.adopt(natives.run(copy.copy, value))


def _deep_copy(value: object) -> Any:
    seen = set()
    for item, node in pytrees.walk(value):
        is_rebuilt = isinstance(item, Reference) or (node and not isinstance(item, tuple))
        is_shared = not node and (
            id(item) in evaluator().owned or isinstance(item, NumberList | RunTimeList | KernelArray | Choice)
        )
        if is_shared or (is_rebuilt and id(item) in seen):
            what = text.noun(item) + ("" if is_shared else " that is held twice")
            cause = f"`copy.deepcopy` cannot copy {what} in a kernel"
            raise CompileError(cause, "Copy the parts one by one.")
        seen.add(id(item))
    return deep_copy(value)


def _search(original: Handler, function: Handler) -> Handler:
    def call(*args: object) -> Any:
        if natives.is_symbolic_in(args):
            return evaluator().call(function, *args)
        return natives.run(original, *args)

    return call


@by_cases
def to_enum(cls: type[enum.Enum], value: object) -> Any:
    if not isinstance(value, Number):
        return natives.run(cls, value)
    members = list(cls)
    return operators.load_item(
        members, evaluator().call(prelude.position_of, [m.value for m in members], value)
    )


STRUCTURAL: dict[object, Handler] = {
    comptime: compile_time.known,
    isinstance: matching.is_instance,
    type: matching.type_of,
    len: operators.length,
    getattr: _get_attribute,
    hasattr: _has_attribute,
    callable: lambda value: natives.is_evaluated(value) or callable(value),
    super: super,
}
"""These look at a value's type or shape, so they apply inside `lc.comptime(...)` too."""

HANDLERS: dict[object, Handler] = {
    **STRUCTURAL,
    **{cls: _collection(cls) for cls in (tuple, set, frozenset, dict)},
    list: _list,
    **math_calls.HANDLERS,
    **sorting.HANDLERS | searching.HANDLERS | iterator_tools.HANDLERS,
    **{python_operator(name): partial(operators.binary, name) for name in (*BINARY, "matmul")},
    **{python_operator(name): partial(operators.compare, name) for name in COMPARISONS},
    **{python_operator(name): partial(operators.unary, name) for name in UNARY},
    **{cls.index: _search(cls.index, prelude.position_of) for cls in (tuple, list)},
    **{cls.count: _search(cls.count, prelude.count_of) for cls in (tuple, list)},
    operator.getitem: operators.load_item,
    operator.setitem: operators.store_item,
    operator.delitem: operators.delete_item,
    operator.index: _index,
    **{python_operator(f"i{name}"): partial(operators.in_place, name) for name in BINARY.keys() - {"divmod"}},
    operator.iconcat: partial(operators.in_place, "add"),
    operator.not_: operators.negate,
    abs: partial(operators.unary, "abs"),
    bool: lambda value=False: operators.truth(value),
    setattr: attributes.store,
    object.__setattr__: attributes.store_plainly,
    range: by_cases(partial(natives.run, iteration.make_range)),
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    iter: _iter,
    next: _next,
    map: lambda function, *columns: evaluator().call(prelude.mapped, function, iteration.make_zip(*columns)),
    filter: math_calls.evaluated(prelude.filtered),
    any: math_calls.evaluated(prelude.is_any),
    all: math_calls.evaluated(prelude.is_all),
    functools.reduce: math_calls.evaluated(prelude.reduce),
    print: _print,
    str: _str,
    repr: lambda value: operators.to_text(value, repr),
    format: operators.format_value,
    str.join: _join,
    dict.get: _get,
    copy.copy: _copy,
    copy.deepcopy: _deep_copy,
    breakpoint: lambda: None,  # it stops on the "python" device
}
