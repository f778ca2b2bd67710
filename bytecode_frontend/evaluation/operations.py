"""One short handler for each of the decoder's operations, except those that move control."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any

from bytecode_frontend.decoding.structure import Structure
from bytecode_frontend.errors import CompileError, compile_error_like
from bytecode_frontend.evaluation import (
    attributes,
    containers,
    iteration,
    matching,
    natives,
    operators,
    sequences,
    strings,
)
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.functions import ArgumentCell, Closure
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.stack import Stack
from bytecode_frontend.evaluation.variables import UNBOUND, Variable, binding_in
from bytecode_frontend.markers import comptime
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import fault_if
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.numbers import kind_of
from lowering.ir.nodes import Site

_FIXES = {
    "`try`": "Test the condition with `if`. A fault can be caught on the host, around `synchronize()`.",
    "`with`": "It takes only lc.heap_scope(). Use other resources on the host.",
    "a class definition": "Define the class outside the kernel.",
    "a store to a global": "Write to a buffer instead.",
    "`yield from`": "Write `for item in ...: yield item`.",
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
        self.cells: list[Variable] = []
        self.receiver: Any = None  # the first argument, for `super()`
        code, born = closure.code, self.evaluator.tick()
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
        cell = Variable(name, self.evaluator.tick(), if_unbound=self.locals[name].if_unbound)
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
        """Only the library's managers, since a fault would skip another's `__exit__`."""
        manager = self.stack.pop()
        if not (isinstance(manager, Symbolic) and hasattr(type(manager), name)):
            self.do_refuse("`with`")
        self.push(getattr(manager, name))

    def do_store_attribute(self, name: str) -> None:
        value, target = self.take(2)
        attributes.store(target, name, value)

    def do_load_item(self, _: None) -> None:
        self.evaluator.is_comptime = self.is_comptime
        self.apply(operators.load_item, 2)

    def do_store_item(self, _: None) -> None:
        value, container, key = self.take(3)
        operators.store_item(container, key, value)

    def do_delete_item(self, _: None) -> None:
        operators.delete_item(*self.take(2))

    # Operators

    def do_binary(self, name: str) -> None:
        self.apply(partial(operators.binary, name), 2)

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

    def do_build_list(self, count: int) -> None:
        self.push(pytrees.adopt(self.take(count)))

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
        cause = "how many items this comprehension gives depends on a run-time condition"
        containers.change(
            container, lambda: CompileError(cause, "Use a `for` loop, or `sum` of a generator.")
        )
        if method == "merge" and (repeated := container.keys() & operands[0].keys()):
            raise TypeError(f"got multiple values for keyword argument '{repeated.pop()}'")
        if method == "extend" or (method == "update" and isinstance(container, set)):
            operands[0] = iteration.collect(operands[0])
        elif method in ("add", "__setitem__"):
            operands[0] = natives.on_host(operands[0])
        getattr(container, "update" if method == "merge" else method)(*operands)

    def do_unpack(self, counts: tuple[int, int | None]) -> None:
        self.stack += reversed(_unpack(self.stack.pop(), *counts))

    # Text

    def do_convert(self, convert: Callable[[Any], str]) -> None:
        self.push(operators.to_text(self.stack.pop(), convert))

    def do_format(self, _: None) -> None:
        self.apply(operators.format_value, 2)

    def do_build_string(self, count: int) -> None:
        self.push(text.hide_placeholders("".join(map(str, self.take(count)))))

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
        return self.evaluator.call(function, *args, **keywords)

    # Errors

    def do_raise(self, count: int) -> None:
        if not count:
            raise CompileError("a kernel has no exception to raise again")
        _raise(self.take(count)[0])

    def do_refuse(self, construct: str) -> None:
        fix = _FIXES.get(construct, "")
        if self.closure.globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
            fix = "To run it once, at compile time, make the call inside lc.comptime(...)."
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
        raise compile_error_like(TypeError)(f"cannot unpack {text.noun(value)}")
    items = iteration.collect(value)
    evaluator().count_unrolled(-len(items))
    least = before + (after or 0)
    if len(items) < least or (after is None and len(items) > least):
        error = compile_error_like(ValueError) if natives.has_run_time(items) else ValueError
        raise error(
            f"cannot unpack {len(items)} values into {'' if after is None else 'at least '}{least} names"
        )
    if after is None:
        return tuple(items)
    end = len(items) - after
    return *items[:before], pytrees.adopt(items[before:end]), *items[end:]


@by_cases
def _raise(error: object) -> None:
    error = error() if isinstance(error, type) else error
    if not isinstance(error, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    message = text.hide_placeholders(text.error_text(error))
    if evaluator().paths.is_controlled() or (
        isinstance(message, text.Text) and not message.is_specializable()
    ):
        text.emit_fault(error)
        raise PathEnded
    error.args = natives.on_host(error.args)
    raise error
