"""Runs a function on the host, operation by operation, so that a subclass can take over its loops."""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.handlers import Handler
from bytecode_frontend.decoding.structure import (
    Branch,
    Goto,
    LabelledScope,
    Node,
    SourceLoop,
    Target,
    structure,
)
from bytecode_frontend.errors import CompileError, traceback_lines
from bytecode_frontend.evaluation import matching
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.stack import Stack
from bytecode_frontend.evaluation.variables import UNBOUND, Unjoinable
from bytecode_frontend.values.number_operators import python_operator
from lowering.ir.nodes import Position, Site

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_FUNCTION_ATTRIBUTES = {1: "__defaults__", 2: "__kwdefaults__"}
_CLOSURE = 8


def _computing(function: Callable[..., Any], count: int) -> Callable[[Interpreter, object], None]:
    return lambda self, _: self.push(self.compute(function, *self.take(count)))


class Interpreter(Stack):
    """Control gives the target that it has jumped to, or None once the function has returned."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__()
        self.function, code = function, function.__code__
        self.locals: dict[str, Any] = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.result: Any = None
        self.position = Position(code.co_filename, code.co_name, code.co_firstlineno)

    def call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        function, code = self.function, self.function.__code__
        cells, defaults = function.__closure__ or (), (function.__defaults__, function.__kwdefaults__)
        values = Closure(code, function.__globals__, cells, *defaults).bind(args, kwargs)
        self.locals.update(zip(code.co_varnames, values, strict=False))
        try:
            if code.co_flags & _RESUMABLE:
                self.do_refuse("`yield` or `async`")
            self.run(structure(code, True).body)
        except CompileError as error:
            error.site = error.site or Site(self.position)
            raise
        except Exception as error:  # the function has no frame in the traceback
            error.add_note("\n".join(traceback_lines(Site(self.position))))
            raise
        return self.result

    def compute(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """All that looks into a value goes through here."""
        return function(*args, **kwargs)

    def run(self, nodes: Sequence[Node]) -> Target | None:
        for node in nodes:
            if type(node) is Operation:
                self.position = node.position
                getattr(self, "do_" + node.name)(node.arg)
            elif type(node) is Branch:
                if self.compute(bool, self.stack.pop()) is node.when:
                    return self.run(node.arm)
            elif type(node) is Goto:
                return node.target
            elif type(node) is LabelledScope:
                if (target := self.run(node.body)) != node.target:
                    return target
            elif type(node) is SourceLoop:
                self.position = node.position
                return self.loop(node)
        return None

    def loop(self, node: SourceLoop) -> Target | None:
        stack, depth = self.stack, node.iterable_depth
        if node.exhausted is None:
            while (target := self.run(node.body)) == node.latch:
                pass
            return target
        for item in self.compute(iter, stack[-depth]):
            stack.append(item)
            if (target := self.run(node.body)) != node.latch:
                return target
        return self.run(node.exhausted)

    def do_return(self, _: None) -> None:
        self.result = self.stack.pop()

    def do_return_none(self, _: None) -> None:
        self.result = None

    def do_raise(self, count: int) -> None:
        error, *cause = self.take(count) or [RuntimeError("No active exception to reraise")]
        if cause:
            raise error from cause[0]
        raise error

    def do_refuse(self, construct: str) -> None:
        fix = "Move it into an undecorated function."
        raise CompileError(f"{construct} is not available in an @lc.jit function", fix)

    def do_protect(self, handler: Handler | None) -> None:
        if handler and handler.kind == "try":
            self.do_refuse("`try`")

    def do_load_special(self, name: str) -> None:
        self.do_refuse("`with`")

    # Variables. One that a compiled loop could not hand back holds a `Unjoinable`.

    @staticmethod
    def _checked(name: str, value: object) -> Any:
        if value is UNBOUND:
            raise UnboundLocalError(f"`{name}` is read before it is assigned")
        if type(value) is Unjoinable:
            raise value.error(f"`{name}`")
        return value

    def held(self, name: str) -> Any:
        """A variable's value, whether or not it is in a cell."""
        value = self.locals.get(name, UNBOUND)
        try:
            return value.cell_contents if type(value) is CellType else value
        except ValueError:
            return UNBOUND

    def assign(self, name: str, value: object) -> None:
        if type(cell := self.locals.get(name)) is CellType:
            cell.cell_contents = value
        else:
            self.locals[name] = value

    def do_load_local(self, name: str) -> None:
        self.stack.append(self._checked(name, self.locals.get(name, UNBOUND)))

    def do_store_local(self, name: str) -> None:
        self.locals[name] = self.stack.pop()

    def do_save_local(self, name: str) -> None:
        self.push(self.locals.pop(name, UNBOUND))

    def do_delete_local(self, name: str) -> None:
        self._checked(name, self.locals.pop(name, UNBOUND))

    def do_make_cell(self, name: str) -> None:
        value = self.locals.get(name, UNBOUND)
        self.locals[name] = CellType() if value is UNBOUND else CellType(value)

    def do_load_cell(self, name: str) -> None:
        self.push(self._checked(name, self.held(name)))

    def do_store_cell(self, name: str) -> None:
        self.locals[name].cell_contents = self.stack.pop()

    def do_delete_cell(self, name: str) -> None:
        del self.locals[name].cell_contents

    def do_load_global(self, name: str) -> None:
        value = self.function.__globals__.get(name, UNBOUND)
        if value is UNBOUND and (value := vars(builtins).get(name, UNBOUND)) is UNBOUND:
            raise NameError(f"name '{name}' is not defined")
        self.stack.append(value)

    def do_import(self, name: str) -> None:
        level, names = self.take(2)
        self.push(__import__(name, self.function.__globals__, None, names, level))

    def do_import_from(self, name: str) -> None:
        self.push(getattr(self.stack[-1], name))

    # Values

    do_load_item = _computing(operator.getitem, 2)
    do_truth, do_not = _computing(bool, 1), _computing(operator.not_, 1)
    do_format, do_call_super = _computing(format, 2), _computing(operator.call, 3)

    def do_load_attribute(self, name: str) -> None:
        self.stack.append(self.compute(getattr, self.stack.pop(), name))

    def do_store_attribute(self, name: str) -> None:
        value, target = self.take(2)
        self.compute(setattr, target, name, value)

    def do_store_item(self, _: None) -> None:
        value, container, key = self.take(3)
        self.compute(operator.setitem, container, key, value)

    def do_delete_item(self, _: None) -> None:
        operator.delitem(*self.take(2))

    def do_binary(self, name: str) -> None:
        self.stack.append(self.compute(python_operator(name), *self.take(2)))

    do_compare = do_binary

    def do_in_place(self, name: str) -> None:
        self.do_binary("i" + name)

    def do_unary(self, name: str) -> None:
        self.push(self.compute(python_operator(name), self.stack.pop()))

    def do_is(self, is_negated: int) -> None:
        self.push(operator.is_(*self.take(2)) != bool(is_negated))

    def do_contains(self, is_negated: int) -> None:
        self.push(self.compute(operator.contains, *self.take(2)[::-1]) != bool(is_negated))

    def do_convert(self, convert: Callable[[Any], str]) -> None:
        self.push(self.compute(convert, self.stack.pop()))

    def do_build_string(self, count: int) -> None:
        self.push("".join(self.take(count)))

    def do_build_list(self, count: int) -> None:
        self.push(self.take(count))

    def do_build_set(self, count: int) -> None:
        self.push(set(self.take(count)))

    def do_build_dict(self, count: int) -> None:
        items = self.take(2 * count)
        self.push(dict(zip(items[::2], items[1::2], strict=True)))

    def do_build_keyed_dict(self, count: int) -> None:
        *values, keys = self.take(count + 1)
        self.push(dict(zip(keys, values, strict=True)))

    def do_grow(self, arg: tuple[str, int, int]) -> None:
        method, count, depth = arg
        operands = self.take(count)
        if method == "merge" and (repeated := self.stack[-depth].keys() & operands[0].keys()):
            raise TypeError(f"got multiple values for keyword argument '{repeated.pop()}'")
        self.compute(getattr(self.stack[-depth], "update" if method == "merge" else method), *operands)

    def do_unpack(self, counts: tuple[int, int | None]) -> None:
        (before, after), items = counts, self.items_of(self.stack.pop())
        end = len(items) - (after or 0)
        if end < before or (after is None and end > before):
            least = "" if after is None else "at least "
            raise ValueError(f"cannot unpack {len(items)} values into {least}{before + (after or 0)} names")
        self.stack += reversed(items if after is None else [*items[:before], items[before:end], *items[end:]])

    def do_length(self, _: None) -> None:
        self.push(len(self.stack[-1]))

    def do_match_class(self, positional: int) -> None:
        subject, cls, names = self.take(3)
        self.push(matching.fields_for(subject, cls, positional, names, getattr))

    # Functions

    def do_make_function(self, _: None) -> None:
        code = self.stack.pop()
        self.push(
            FunctionType(code, self.function.__globals__, closure=(*(CellType() for _ in code.co_freevars),))
        )

    def do_function_attribute(self, flag: int) -> None:
        value, function = self.take(2)
        if flag == _CLOSURE:  # the first that is given
            function = FunctionType(function.__code__, function.__globals__, closure=value)
        elif flag in _FUNCTION_ATTRIBUTES:
            setattr(function, _FUNCTION_ATTRIBUTES[flag], value)
        self.push(function)

    def items_of(self, iterable: object) -> list[Any]:
        items: list[Any] = self.compute(list, iterable)
        return items

    def invoke(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if type(function) is FunctionType and function.__code__.co_varnames[:1] == (".0",):
            args = [self.compute(iter, *args)]  # a comprehension's code trusts that it gets an iterator
        return self.compute(function, *args, **keywords)
