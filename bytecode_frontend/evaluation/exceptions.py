"""Exceptions at run time. Raising one is a jump to the handler that is active, or else a fault.

The exception itself stays a compile-time object, whose message may hold run-time numbers. Where several can
arrive, the handler gets a run-time choice among them.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError, can_be_caught, catchable
from bytecode_frontend.evaluation.paths import Exit, PathEnded, Paths
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values import text
from bytecode_frontend.values.context import current
from lowering.ir.builder import Builder

_BAD_VALUES = (LookupError, ValueError, ArithmeticError)
_MISUSES = (TypeError, AttributeError, *_BAD_VALUES)


class ActiveHandler(NamedTuple):
    exit: Exit
    operands: Callable[[BaseException], list[object]]  # the stack that it starts with
    builder: Builder
    in_generator: bool = False  # the exception would leave a generator on its way


def jump_to_handler(paths: Paths, error: BaseException) -> bool:
    """False if nothing can catch this error here."""
    context = current()
    handler: ActiveHandler | None = context.handler
    if handler is None or handler.builder is not context.builder or not can_be_caught(error):
        return False
    if handler.in_generator and isinstance(error, StopIteration):
        return False
    context.raised_at.setdefault(id(error), (error, context.builder.site))
    error.args = tuple(map(text.hide_placeholders, error.args))
    state = paths.state
    paths.state = {v: x for v, x in state.items() if v.born < handler.exit.opened or v.outlives_call}
    paths.leave(handler.exit, handler.operands(error))
    paths.state = state
    return True


def raise_when_run(paths: Paths, error: Exception) -> None:
    """An operation has failed while compiling. End the path, if that should fail only when it is reached.

    That is so under a handler, and in one case of a union. Under run-time control it is so for CPython's own
    complaints about values, and for a misuse of None, which a loop may yet turn into a union. Any other error
    is reported at once, so this returns.
    """
    context = current()
    is_misuse = isinstance(error, _MISUSES)
    message = error.cause if isinstance(error, CompileError) else str(error)
    is_about_none = isinstance(error, TypeError | AttributeError) and _NONE.search(message) is not None
    fault = error
    if isinstance(error, CompileError) and is_misuse:
        fault = type(error).__bases__[-1](message)
    if is_about_none:
        catchable(fault)
    elif not can_be_caught(error, by_default=False):
        catchable(fault, False)
    if jump_to_handler(paths, fault):
        raise PathEnded from None
    may_pass = is_about_none or (isinstance(error, _BAD_VALUES) and can_be_caught(error, by_default=False))
    if is_misuse and (context.case_errors or (may_pass and paths.is_controlled())):
        if context.case_errors and not is_about_none:
            context.case_errors[-1].append((error, context.builder.site))
        text.emit_fault(fault)
        raise PathEnded from None


_NONE = re.compile(r"'NoneType'|\bnot None(Type)?\b|^None\b|unpack None\b")


def in_cases(paths: Paths, choice: Choice, evaluate: Callable[[Any], object]) -> object:
    """If the operation fails for all options, the reason is reported at once."""
    context, errors = current(), list[tuple[Exception, Any]]()

    def case(option: object) -> object:
        depth = paths.depth
        try:
            return evaluate(option)
        except _MISUSES as error:
            if paths.depth == depth:
                raise_when_run(paths, error)
            raise

    context.case_errors.append(errors)
    try:
        return paths.split(choice, case)
    except PathEnded:
        if not errors:
            raise
        error, context.builder.site = errors[0]
        raise error from None
    finally:
        context.case_errors.pop()
