"""Running native code, and the language's own, while compiling."""

import enum
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError, can_be_caught, catchable
from bytecode_frontend.evaluation import advice, containers, host_state
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.functions import AnyCell, ArgumentCell, Closure
from bytecode_frontend.evaluation.variables import UNBOUND, binding_in
from bytecode_frontend.markers import DeviceFunction, is_library, is_native
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import Deferred, specialize
from bytecode_frontend.values.numbers import from_numpy, kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import Text, hide_placeholders

_PURE_MODULES = {"math", "cmath", "_operator", "itertools", "numpy", "fractions", "typing"}
_PURE_BUILTINS = {abs, ascii, bin, chr, divmod, format, hex, issubclass, oct, ord, sorted}
_PURE_TYPES = (bool, int, float, complex, str, bytes, tuple, list, dict, set, frozenset, range, slice, object)
_IMPURE_IN_NUMPY = (
    "empty", "load", "save", "from", "genfrom", "get", "set", "memmap", "copyto", "put", "place", "fill",
)  # fmt: skip
MUTATORS = {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse", "update"}
MUTATORS |= {"setdefault", "add", "discard", "__setitem__", "__delitem__", "__setattr__", "__next__"}
MUTATORS |= {"__init__", *(f"__i{name}__" for name in ("add", "mul", "or", "and", "sub", "xor"))}
MUTATORS |= {f"{name}_update" for name in ("difference", "intersection", "symmetric_difference")}
_SEE_NO_STATE = (getattr, bool, operator.setitem, object.__setattr__, list.append)


def is_evaluated(function: object) -> bool:
    """Whether this is Python code that the evaluator must step through."""
    if isinstance(function, FunctionType):
        return not is_native(function) and module_of(function) not in (*_PURE_MODULES, "enum", "pathlib")
    return isinstance(function, Closure | DeviceFunction | FunctionArgument)


def module_of(function: object) -> str:
    module = getattr(function, "__module__", None) or ""
    return module if module.startswith("numpy.random") else module.partition(".")[0]


def is_pure(function: Any) -> bool:
    if isinstance(function, np.ufunc):  # one from `np.frompyfunc` runs the user's code
        return not function.__name__.endswith("(vectorized)")
    if isinstance(function, type):
        is_simple = function in _PURE_TYPES or function is functools.partial
        if is_simple or issubclass(function, BaseException | enum.Enum | Reference):
            return True
    elif owner := getattr(function, "__objclass__", None):  # a method, not bound
        return owner in _PURE_TYPES
    elif (receiver := getattr(function, "__self__", None)) is not None and not isinstance(receiver, type(np)):
        return issubclass(receiver if isinstance(receiver, type) else type(receiver), _PURE_TYPES[:-1]) or (
            receiver is object or module_of(function) in _PURE_MODULES or is_library(module_of(function))
        )
    module = module_of(function)
    if module == "pathlib":  # all but what touches the disk
        return isinstance(function, type) or function.__qualname__.startswith("PurePath")
    if module == "numpy":
        return not getattr(function, "__name__", "").startswith(_IMPURE_IN_NUMPY)
    is_builtin = any(function is builtin for builtin in _PURE_BUILTINS)
    return is_builtin or module in _PURE_MODULES or is_library(module)


def is_symbolic(value: object) -> bool:
    """Whether this exists only in the kernel. Containers are not looked into."""
    return isinstance(value, Symbolic) or (isinstance(value, Reference) and value._place_.home is not None)


def type_name(value: object) -> str:
    return value.type_name if isinstance(value, Symbolic) else type(value).__name__


def is_symbolic_in(value: object) -> bool:
    return any(map(is_symbolic, pytrees.reachable(value)))


def has_run_time(value: object) -> bool:
    return any(is_symbolic(part) and type(part) is not Deferred for part in pytrees.reachable(value))


@functools.lru_cache(maxsize=1024)
def _hides_its_reads(cls: type) -> bool:
    """Whether native code reads the state of such an object, as in `poly1d(x)` or through `__index__`."""
    if is_library(cls.__module__) or issubclass(cls, np.ndarray | np.generic | np.dtype | enum.Enum):
        return False
    is_number_like = any(
        is_evaluated(getattr(cls, f"__{name}__", None)) for name in ("index", "int", "float")
    )
    return is_number_like or cls is SimpleNamespace or any(module_of(base) == "numpy" for base in cls.__mro__)


def watch_objects(values: Any) -> None:
    """Guard all the state of the host's objects among `values`, before native code reads it."""
    owned = evaluator().owned
    for value in values:
        if not (id(value) in owned or is_symbolic(value) or isinstance(value, Closure | type)):
            host_state.watch(value, with_large_arrays=True)


def run(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call native code. If it fails over a run-time value, that is a `CompileError` too."""
    for arg in args:
        if isinstance(arg, Iterator):  # it may be advanced
            containers.change(arg)
        elif _hides_its_reads(type(arg)) and function not in _SEE_NO_STATE:  # type: ignore[arg-type]
            watch_objects([arg])
    try:
        result = function(*args, **kwargs)
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, CompileError) as error:
        if restart := _for_a_list_in_memory(function, args):
            raise restart from None
        if isinstance(error, CompileError) or can_be_caught(error, by_default=False):
            raise
        if not is_symbolic_in([function, args, kwargs]):
            raise catchable(error) from error.__cause__
        is_operator = module_of(function) == "_operator" or function in (bool, len, iter, getattr)
        raise catchable(advice.reworded(error, args), is_operator and are_as_on_host(args)) from error
    if is_symbolic(result):
        return result
    return containers.adopt_result(hide_placeholders(from_numpy(result)), [function, args, kwargs])


def are_as_on_host(operands: Sequence[object]) -> bool:
    """Whether an operator that fails for these would fail in CPython too."""
    plain = (NoneType, str, tuple, list, dict, Reference)
    return all(kind_of(x) or isinstance(x, plain) or pytrees.split_object(x) for x in operands)


def _for_a_list_in_memory(function: object, args: Sequence[object]) -> Exception | None:
    """A list's own operation needs a run-time position, or has failed on a list that a loop may yet fill."""
    state = evaluator()
    owned = state.owned.get(id(args[0])) if args and type(args[0]) is list else None
    is_its_own = getattr(function, "__objclass__", None) is list or function in (
        operator.getitem,
        operator.delitem,
    )
    if owned and is_its_own and (has_run_time(args) or state.paths.is_controlled_since(owned.born)):
        return containers.move_to_memory(owned.origin)
    return None


def pinned(value: object) -> Any:
    """A function argument as the object that it is, for more than calling it."""
    return evaluator().inputs.pin(value) if isinstance(value, FunctionArgument) else value


def on_host(value: object) -> Any:
    """`value` as code that CPython runs should see it."""

    def cell(source: AnyCell) -> CellType:
        if isinstance(source, ArgumentCell):
            return (evaluator().inputs.pin(source.argument).__closure__ or ())[source.position]
        if isinstance(source, CellType):
            return source
        held = binding_in(evaluator().paths.state, source).value
        return (
            CellType() if held is UNBOUND else CellType(held if isinstance(held, Closure) else on_host(held))
        )

    def leaf(item: object) -> Any:
        if isinstance(item, MethodType):
            return MethodType(item.__func__, on_host(item.__self__))
        if isinstance(item, Text):
            return item.specialized()
        return item.to_function(cell) if isinstance(item, Closure) else specialize(pinned(item))

    return pytrees.map_leaves(leaf, value)
