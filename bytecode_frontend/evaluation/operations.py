"""One short handler for each of the decoder's operations, except those that move control."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType
from typing import Any

from bytecode_frontend.decoding.structure import Structure
from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError, can_be_caught, catchable, compile_error_like
from bytecode_frontend.evaluation import (
    advice,
    attributes,
    containers,
    iteration,
    local_lists,
    matching,
    natives,
    operators,
    sequences,
    strings,
)
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.functions import ArgumentCell, Closure
from bytecode_frontend.evaluation.list_methods import ThreadList
from bytecode_frontend.evaluation.local_lists import RunTimeList
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.stack import Stack
from bytecode_frontend.evaluation.variables import UNBOUND, Binding, Variable, binding_in
from bytecode_frontend.markers import comptime
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import fault_if
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.numbers import kind_of
from lowering.ir.nodes import Position, Site

_FIXES = {
    "`except*`": "Use `except`.",
    "a class definition": "Define the class outside the kernel.",
    "a store to a global": "Write to a buffer instead.",
}
_FUNCTION_ATTRIBUTES = {1: "defaults", 2: "keyword_defaults", 8: "cells"}


class Operations(Stack):
    """The stack and variables of one call."""

    def __init__(self, closure: Closure, structure: Structure) -> None:
        super().__init__()
        self.closure, self.evaluator = closure, evaluator()
        self.dialect = closure.dialect or self.evaluator.dialect
        self.paths = self.evaluator.paths
        self.value_site: Site | None = None  # of the expression on top of the stack
        self.position: Position | None = None  # in its own code, also if that is a library's
        self.cells: list[Variable] = []
        self.receiver: Any = None  # the first argument, for `super()`
        code, born = closure.code, self.evaluator.tick()
        self.handling = Variable("the exception", born, resting=Binding(None))
        excuses = dict.fromkeys(structure.loop_variables, "its loop never ran")
        self.locals = {
            name: Variable(name, born, name in structure.read, excuses.get(name, self.dialect.if_unbound))
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        }

    def held(self, name: str) -> Any:
        return binding_in(self.paths.state, self.locals[name]).value

    @property
    def is_comptime(self) -> bool:
        return self.closure.is_within_comptime or any(value is comptime for value in self.stack)

    # Variables

    def on_assignment(self, value: object) -> Any:
        return sequences.on_assignment(value if self.closure.is_library else strings.on_assignment(value))

    def do_load_local(self, name: str) -> None:
        self.push(self.paths.read(self.locals[name]))

    def do_store_local(self, name: str) -> None:
        self.paths.bind(self.locals[name], self.on_assignment(self.stack.pop()), self.value_site)

    def do_save_local(self, name: str) -> None:
        self.push(self.held(name))
        self.paths.bind(self.locals[name], UNBOUND)

    def do_delete_local(self, name: str) -> None:
        self.paths.read(self.locals[name])
        self.paths.bind(self.locals[name], UNBOUND)

    def do_make_cell(self, name: str) -> None:
        cell = Variable(
            name, self.evaluator.tick(), if_unbound=self.locals[name].if_unbound, outlives_call=True
        )
        self.cells.append(cell)
        self.paths.bind(cell, self.held(name))
        self.paths.bind(self.locals[name], cell)

    def do_load_cell(self, name: str) -> None:
        cell = self.held(name)
        if isinstance(cell, Variable):
            self.push(self.paths.read(cell))
        elif isinstance(cell, ArgumentCell):
            self.push(cell.read(is_raw=self.is_comptime))
        else:
            self.push(self._capture(cell, name, partial(_contents, cell, name)))

    def do_store_cell(self, name: str) -> None:
        if not isinstance(cell := self.held(name), Variable):
            cause = f"a kernel cannot assign `{name}`, a variable of the host"
            raise CompileError(cause, "Write to a buffer instead.")
        self.paths.bind(cell, self.on_assignment(self.stack.pop()), self.value_site)

    def do_delete_cell(self, name: str) -> None:
        self.push(UNBOUND)
        self.do_store_cell(name)

    def do_load_global(self, name: str) -> None:
        namespace = self.closure.globals
        read = partial(namespace.get, name, vars(builtins).get(name, UNBOUND))
        if read() is UNBOUND:
            raise compile_error_like(NameError)(f"name `{name}` is not defined")
        self.push(self._capture(namespace, name, read))

    def _capture(self, owner: object, name: str, read: Callable[[], Any]) -> Any:
        if self.closure.is_library:
            return read()
        return self.evaluator.inputs.capture(owner, name, read, name, is_raw=self.is_comptime)

    def do_import(self, name: str) -> None:
        level, names = self.take(2)
        self.push(__import__(name, self.closure.globals, None, names, level))

    def do_import_from(self, name: str) -> None:
        self.push(attributes.load(self.stack[-1], name))

    # Attributes and items

    def do_load_attribute(self, name: str) -> None:
        self.evaluator.is_comptime = self.is_comptime
        self.push(attributes.load(self.stack.pop(), name))

    def do_load_special(self, name: str) -> None:
        self.push(_special_method(self.stack.pop(), name))

    def do_store_attribute(self, name: str) -> None:
        value, target = self.take(2)
        attributes.store(target, name, value)

    def do_load_item(self, _: None) -> None:
        self.evaluator.is_comptime = self.is_comptime
        self.push(self._apply_and_note(operators.load_item, *self.take(2)))

    def do_store_item(self, _: None) -> None:
        value, container, key = self.take(3)
        operators.store_item(container, key, value)

    def do_delete_item(self, _: None) -> None:
        operators.delete_item(*self.take(2))

    # Operators

    def do_binary(self, name: str) -> None:
        self.push(self._apply_and_note(operators.binary, name, *self.take(2)))

    def do_in_place(self, name: str) -> None:
        self.apply(partial(operators.in_place, name), 2)

    def do_compare(self, name: str) -> None:
        self.apply(partial(operators.compare, name), 2)

    def do_unary(self, name: str) -> None:
        self.apply(partial(operators.unary, name), 1)

    def do_truth(self, _: None) -> None:
        self.apply(operators.truth, 1)

    def do_not(self, _: None) -> None:
        self.apply(operators.negate, 1)

    def do_is(self, is_negated: int) -> None:
        # From Python 3.13 on, a dataclass's `==` begins with `self is other`, which only saves time.
        is_generated = self.closure.code.co_qualname.startswith("__create_fn__")
        self.apply(operator.is_ if is_generated else operators.is_identical, 2)
        if is_negated:
            self.do_not(None)

    def do_contains(self, is_negated: int) -> None:
        self.do_swap(2)
        self.apply(operators.contains, 2)
        if is_negated:
            self.do_not(None)

    # Containers

    def _new_list(self, value: Any, since: int) -> object:
        """`value`, or if it is a list that has been made since that tick, what `local_lists` makes of it."""
        owned = self.evaluator.owned.get(id(value)) if type(value) is list else None
        is_new = owned and owned.born > since and not (owned.origin or owned.is_stand_in)
        make = ThreadList if self.dialect is LANGUAGE else self.dialect.list_in_memory
        return local_lists.on_creation(value, make, self.position) if is_new and make else value

    def _apply_and_note(self, function: Callable[..., Any], *args: object, **kwargs: object) -> object:
        since = self.evaluator.tick()
        return self._new_list(function(*args, **kwargs), since)

    def do_build_list(self, count: int) -> None:
        self.push(self._new_list(pytrees.adopt(self.take(count)), 0))

    def do_build_set(self, count: int) -> None:
        self.push(pytrees.adopt(set(natives.on_host(self.take(count)))))

    def do_build_dict(self, count: int) -> None:
        items = self.take(2 * count)
        self.push(pytrees.adopt(dict(zip(natives.on_host(items[::2]), items[1::2], strict=True))))

    def do_build_keyed_dict(self, count: int) -> None:
        *values, keys = self.take(count + 1)
        self.push(pytrees.adopt(dict(zip(keys, values, strict=True))))

    def do_grow(self, arg: tuple[str, int, int]) -> None:
        method, count, depth = arg
        operands = self.take(count)
        container = self.stack[-depth]
        if isinstance(container, Symbolic):
            self.evaluator.call(getattr(container, method), *operands)
            return
        cause = "how many items this comprehension gives depends on a run-time condition"
        refusal = CompileError(cause, "Use a `for` loop, a list, or `sum` of a generator.")
        origin = self.evaluator.owned[id(container)].origin
        containers.change(container, lambda: containers.move_to_memory(origin) or refusal)
        if method == "merge" and (repeated := container.keys() & operands[0].keys()):
            raise TypeError(f"got multiple values for keyword argument '{repeated.pop()}'")
        if method == "extend" or (method == "update" and isinstance(container, set)):
            with growing(origin):
                operands[0] = iteration.collect(operands[0])
        elif method in ("add", "__setitem__"):
            operands[0] = natives.on_host(operands[0])
        getattr(container, "update" if method == "merge" else method)(*operands)

    def do_to_tuple(self, _: None) -> None:
        items = self.stack.pop()
        self.push(tuple(self.items_of(items) if isinstance(items, RunTimeList) else items))

    def do_unpack(self, counts: tuple[int, int | None]) -> None:
        self.stack += reversed(_unpack(self.stack.pop(), *counts))

    # Text

    def do_convert(self, convert: Callable[[Any], str]) -> None:
        self.push(operators.to_text(self.stack.pop(), convert))

    def do_format(self, _: None) -> None:
        self.apply(operators.format_value, 2)

    def do_build_string(self, count: int) -> None:
        self.apply(_concatenated, count)

    # Patterns

    def do_length(self, _: None) -> None:
        self.push(operators.length(self.stack[-1]))

    def do_match_class(self, positional: int) -> None:
        subject, cls, names = self.take(3)
        self.push(matching.fields_for(subject, cls, positional, names))

    # Functions

    def do_make_function(self, _: None) -> None:
        code, namespace = self.stack.pop(), self.closure.globals
        self.push(Closure(code, namespace, is_within_comptime=self.is_comptime, dialect=self.dialect))

    def do_function_attribute(self, flag: int) -> None:
        value, closure = self.take(2)
        if flag in _FUNCTION_ATTRIBUTES:
            setattr(closure, _FUNCTION_ATTRIBUTES[flag], value)
        self.push(closure)

    def do_call_super(self, _: None) -> None:
        function, cls, receiver = self.take(3)
        self.push(self.evaluator.call(function, cls, receiver))

    def items_of(self, iterable: object) -> list[Any]:
        return iteration.collect(iterable)

    def invoke(self, function: object, args: list[object], keywords: dict[str, object]) -> Any:
        if function is super and not args:
            self.do_load_cell("__class__")
            args = [self.stack.pop(), self.receiver]
        self.evaluator.is_comptime = self.is_comptime
        return self._apply_and_note(partial(self.evaluator.call, function, *args, **keywords))

    # Errors

    def do_raise(self, count: int) -> None:
        error = self.take(count)[0] if count else self.paths.read(self.handling)
        if error is None and not count:
            raise CompileError("this function has no exception to raise again", "Pass it in, and raise that.")
        raise_error(error, self.closure.is_library)

    def do_reraise(self, _: int) -> None:
        raise_error(self.stack.pop(), True)

    def do_begin_handling(self, _: None) -> None:
        self.stack.insert(-1, self.paths.read(self.handling))
        self.paths.bind(self.handling, self.stack[-1])

    def do_end_handling(self, _: None) -> None:
        self.paths.bind(self.handling, self.stack.pop())

    def do_match_exception(self, _: None) -> None:
        classes = self.stack.pop()
        self.push(matching.is_instance(self.stack[-1], classes))

    def do_exit_with_exception(self, depth: int) -> None:
        error = self.stack[-1]
        self.push(self.evaluator.call(self.stack[-depth], matching.type_of(error), error, _Traceback()))

    def do_refuse(self, construct: str) -> None:
        fix = _FIXES.get(construct, "")
        if self.closure.globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
            fix = (
                f"{advice.INSTEAD_OF_A_CALL} With constant arguments, make the call inside lc.comptime(...)."
            )
        raise CompileError(f"{construct} is not available in kernels", fix)


def _contents(cell: CellType, name: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise NameError(f"name '{name}' is not yet assigned in the enclosing scope") from None


@by_cases
def _unpack(value: object, before: int, after: int | None) -> tuple[Any, ...]:
    value = strings.materialize(value)
    source = iteration.counted(value)
    if source is not None and after is None and is_run_time(count := source._length_()):
        fault_if(count != before, lambda: ValueError(f"cannot unpack {count} values into {before} names"))
        return tuple(map(source.at, range(before)))
    if kind_of(value):
        raise catchable(compile_error_like(TypeError)(f"cannot unpack {text.noun(value)}"))
    items = iteration.collect(value)
    evaluator().count_unrolled(-len(items))
    least = before + (after or 0)
    if len(items) < least or (after is None and len(items) > least):
        error = compile_error_like(ValueError) if natives.has_run_time(items) else ValueError
        names = f"{'' if after is None else 'at least '}{least} names"
        raise catchable(error(f"cannot unpack {len(items)} values into {names}"))
    if after is None:
        return tuple(items)
    end = len(items) - after
    return *items[:before], pytrees.adopt(items[before:end]), *items[end:]


@operators.by_texts
def _concatenated(*pieces: object) -> object:
    return text.hide_placeholders("".join(map(str, pieces)))


class _Traceback(Symbolic):
    type_name = "traceback"

    def describe(self) -> str:
        return "a traceback"


@by_cases
def _special_method(manager: object, name: str) -> object:
    if not hasattr(type(manager), name):
        raise compile_error_like(TypeError)(f"{text.noun(manager)} cannot be used in a `with` statement")
    if not (isinstance(manager, Symbolic) or attributes.special(manager, name)):
        raise CompileError(f"`with` cannot enter {text.noun(manager)} in a kernel", "Use it on the host.")
    return attributes.load(manager, name)


@contextmanager
def growing(origin: object) -> Iterator[None]:
    """If the items for the list from that operation cannot be counted now, it moves to memory."""
    try:
        yield
    except iteration.UnknownLength as error:
        raise containers.move_to_memory(origin) or error from None


@by_cases
def raise_error(error: object, is_as_given: bool) -> None:
    """The user's own `raise` can always be caught. Any other leaves that to the error."""
    state = evaluator()
    error = error() if isinstance(error, type) else error
    if not isinstance(error, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    if id(error) in state.raised_at:
        state.builder.site = state.raised_at[id(error)][1]
    catchable(error, can_be_caught(error) or not is_as_given)
    if state.catch(error):
        raise PathEnded
    operators.by_texts(partial(_end_with, error))(*error.args)


def _end_with(error: BaseException, *args: object) -> None:
    state, error.args = evaluator(), args
    message = text.hide_placeholders(text.error_text(error))
    if state.paths.is_controlled() or (isinstance(message, text.Text) and not message.is_specializable()):
        text.emit_fault(error)
        raise PathEnded
    error.args = natives.on_host(error.args)
    raise error
