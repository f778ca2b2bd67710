"""Runs a case in CPython, one thread after another, and notes what compiled code may have to report.

The source is rewritten so that each operator, call and subscript goes through a `Trace`.
"""

import ast
import contextlib
import functools
import operator
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

import luisa_lang as lc
from tests.fuzz.cases import Overflow

FAULTS = (IndexError, ZeroDivisionError, ValueError, OverflowError)

_OPERATORS = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv"}
_OPERATORS |= {"Mod": "mod", "Pow": "pow", "LShift": "lshift", "RShift": "rshift", "MatMult": "matmul"}
_OPERATORS |= {"BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
_OPERATORS |= {"USub": "neg", "UAdd": "pos", "Invert": "invert", "Not": "not"}
_WRAPPING = {"add", "sub", "mul", "pow", "neg", "abs"}
_PROPAGATING = {"add", "sub", "mul", "neg", "lshift", "or", "xor", "invert"}

_INTEGERS = (lc.i8, lc.u8, lc.i16, lc.u16, lc.i32, lc.u32, lc.i64, lc.u64)
_BITS = {cls: 8 * np.dtype(kind).itemsize for kind in _INTEGERS for cls in (kind, np.dtype(kind).type)}
_NARROW = {cls for cls, bits in _BITS.items() if bits < 32} | {np.int32}  # a kernel's i32 wraps


@dataclass(frozen=True)
class Wrapped:
    """A narrow integer that differs from what unbounded arithmetic gives."""

    value: object
    exact: int


def _plain(value):
    return value.value if isinstance(value, Wrapped) else value


def _exact(value):
    return value.exact if isinstance(value, Wrapped) else int(value)


def _is_huge(value):
    if type(value) is tuple:
        return any(map(_is_huge, value))
    return type(value) is int and not -(2**63) <= value < 2**63


class Trace:
    """What happened in one call."""

    def __init__(self, case, takes_every_branch=False):
        self._takes_every_branch = takes_every_branch
        self.errors = set()  # the types that threads raised
        self.has_overflowed = False  # a Python int left 64 bits, or a narrow integer wrapped
        self.has_observed = False  # such a value was used where its high bits matter
        self._case, self._size, self._thread, self._launch = case, None, None, 0
        self._accesses = defaultdict(list)  # for each launch and address: (thread, sort, value stored)

    def run(self, arguments):
        """The function's result."""
        namespace = {"__name__": "traced", "trace": self}
        exec(_rewritten(self._case.source), namespace)
        function = namespace["function"]
        if self._case.form == "kernel":
            self._size = (*arguments[0].shape[::-1], 1)[:2]
            for y, x in np.ndindex(self._size[::-1]):
                with self.thread((x, y)):
                    function(*arguments)
            return None
        if self._case.form == "vectorize":
            results = []
            for position, row in enumerate(zip(*arguments, strict=True)):
                with self.thread(position):
                    results.append(self.stored(function(*row), np.dtype(np.int64)))
            return results
        with self.thread(None):
            return self.observe(function(*arguments))
        return None

    @functools.cached_property
    def conflict(self):
        """Between two threads of a launch: "harmful", "same value" for stores alone, or None."""
        found = None
        for accesses in self._accesses.values():
            threads, sorts, values = map(set, zip(*accesses, strict=True))
            if len(threads) > 1 and sorts not in ({"load"}, {"update"}):
                if sorts != {"store"} or len(values) > 1:
                    return "harmful"
                found = "same value"
        return found

    # What the rewritten source calls

    @contextlib.contextmanager
    def thread(self, position):
        """An error ends this thread alone, as a target may report that of any."""
        self._thread = position
        try:
            yield
        except FAULTS as error:
            self.errors.add(type(error))
        self._thread = None

    def test(self, condition):
        return self._takes_every_branch or condition

    def observe(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.observe, value))
        self.has_observed |= isinstance(value, Wrapped)
        return _plain(value)

    def operate(self, name, *operands, in_place=False):
        for operand in operands[in_place:]:
            self._record(operand, "load")
        result = getattr(operator, f"__{'i' * in_place}{name}__")(*map(_plain, operands))
        if type(result) is complex:
            raise ValueError("a negative number to a fractional power")
        self.has_overflowed |= _is_huge(result)
        if self._case.form == "prange" and in_place and name == "sub" and type(operands[1]) is int:
            self.has_overflowed |= _is_huge(-operands[1])  # a thread's share of a reduction starts from 0
        wrapped = [operand for operand in operands if isinstance(operand, Wrapped)]
        if name == "and" or self._case.overflow is Overflow.NEVER:
            return result
        if (
            any(type(each.value) is not type(result) for each in wrapped)
            or name not in _PROPAGATING | _WRAPPING
        ):
            self.observe(operands)
            wrapped, operands = [], map(_plain, operands)
        if type(result) not in _NARROW or not (wrapped or name in _WRAPPING):
            return result
        exact = getattr(operator, f"__{name}__")(*map(_exact, operands))
        self.has_overflowed |= exact != int(result)
        return result if exact == int(result) else Wrapped(result, exact)

    def call(self, function, *arguments, **keywords):
        if function is lc.dispatch_id:
            return lc.int3(*self._thread, 0)
        if function is lc.dispatch_size:
            return lc.int3(*self._size, 1)
        if function is abs:
            return self.operate("abs", *arguments)
        self._launch += function in (lc.prange, lc.ndrange)
        if function in _BITS:
            return function(self._converted(arguments[0], _BITS[function]))
        is_own = getattr(function, "__module__", None) == "traced"
        result = function(*(arguments if is_own else self.observe(arguments)), **keywords)
        self.has_overflowed |= _is_huge(result)
        return result

    def load(self, array, index):
        value = array[index := self.observe(index)]
        if not isinstance(value, np.ndarray | lc.Buffer):  # a view is read by the operator that takes it
            self._record(array, "load", index)
        return value

    def store(self, array, index, value, sort="store"):
        self._record(value, "load" if sort == "store" else sort)
        array[index := self.observe(index)] = self.stored(value, getattr(array, "dtype", None))
        self._record(array, sort, index)

    def update(self, array, index, name, operand):
        before = array[self.observe(index)]
        self.store(array, index, self.operate(name, before, operand(), in_place=True), "update")

    def target(self, array):
        return _Target(self, array)

    def stored(self, value, dtype):
        bits = 8 * dtype.itemsize if dtype is not None and dtype.kind in "iu" else float("inf")
        self.has_observed |= bits == 64 and _is_huge(value)
        return self._converted(value, bits)

    def _converted(self, value, bits):
        is_widened = isinstance(value, Wrapped) and bits > _BITS[type(value.value)]
        return self.observe(value) if is_widened else _plain(value)

    def _record(self, array, sort, index=()):
        if self._case.may_conflict and self._thread is not None and isinstance(array, np.ndarray | lc.Buffer):
            view = np.asarray(array)[(*np.index_exp[index], ...)]
            for position in np.ndindex(view.shape):
                address = view.ctypes.data + sum(map(operator.mul, position, view.strides))
                self._accesses[self._launch, address].append((self._thread, sort, view[position].item()))


class _Target:
    """Stands for an array on the left of an assignment."""

    def __init__(self, trace, array):
        self._trace, self._array = trace, array

    def __setitem__(self, index, value):
        self._trace.store(self._array, index, value)


@functools.lru_cache(maxsize=1)
def _rewritten(source):
    return compile(ast.fix_missing_locations(_Rewriter().visit(ast.parse(source))), "traced", "exec")


def _hook(name, *arguments, keywords=()):
    method = ast.Attribute(ast.Name("trace", ast.Load()), name, ast.Load())
    return ast.Call(method, list(arguments), list(keywords))


def _name(node):
    return ast.Constant(_OPERATORS[type(node.op).__name__])


class _Rewriter(ast.NodeTransformer):
    def visit_ClassDef(self, node):
        return node

    def visit_FunctionDef(self, node):
        node.decorator_list = []
        return None if node.name == "calls" else self.generic_visit(node)

    def visit_For(self, node):
        is_parallel = ast.unparse(node.iter).startswith(("lc.prange", "lc.ndrange"))
        self.generic_visit(node)
        if is_parallel:
            counters = ast.parse(ast.unparse(node.target), mode="eval").body
            node.body = [ast.With([ast.withitem(_hook("thread", counters))], node.body)]
        return node

    def visit_If(self, node):
        self.generic_visit(node)
        node.test = _hook("test", node.test)
        return node

    def visit_BinOp(self, node):
        return _hook("operate", _name(node), self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node):
        return _hook("operate", _name(node), self.visit(node.operand))

    def visit_Compare(self, node):
        left, *others = (_hook("observe", self.visit(each)) for each in (node.left, *node.comparators))
        return ast.Compare(left, node.ops, others)

    def visit_Call(self, node):
        self.generic_visit(node)
        return _hook("call", node.func, *node.args, keywords=node.keywords)

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            return ast.Subscript(_hook("target", node.value), node.slice, node.ctx)
        return _hook("load", node.value, node.slice)

    def visit_AugAssign(self, node):
        target, operand = node.target, self.visit(node.value)
        if isinstance(target, ast.Subscript):
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), operand)  # after the load
            return ast.Expr(
                _hook("update", self.visit(target.value), self.visit(target.slice), _name(node), later)
            )
        if isinstance(target, ast.Name):
            in_place = [ast.keyword("in_place", ast.Constant(True))]
            value = _hook("operate", _name(node), ast.Name(target.id, ast.Load()), operand, keywords=in_place)
            return ast.Assign([target], value)
        return ast.AugAssign(self.visit(target), node.op, operand)
