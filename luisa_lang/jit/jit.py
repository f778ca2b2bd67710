"""`@lc.jit`. A function is compiled whole, or else CPython runs it and parts of it are compiled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import numpy as np

from bytecode_frontend.decoding.lifting import lifted
from bytecode_frontend.decoding.segments import Segment
from bytecode_frontend.decoding.stretches import Stop, Stretch
from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.inputs import NumberHistory
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.numbers import from_numpy
from lowering.ir.module import Options
from luisa_lang.autodiff import hosting
from luisa_lang.interop import pickling
from luisa_lang.intrinsics.threads import running
from luisa_lang.jit import (
    error_modes,
    explanations,
    foreign,
    guards,
    signatures,
    staging,
    subjects,
    typed_operators,
)
from luisa_lang.jit.arguments import NeedsDevice
from luisa_lang.jit.derivatives import functions, taping
from luisa_lang.jit.dispatch import Dispatch
from luisa_lang.jit.entries import Call, Entry
from luisa_lang.jit.exporting import ProgramExporter
from luisa_lang.jit.forms import Forms
from luisa_lang.jit.hooks import HOT
from luisa_lang.jit.loops import Loop
from luisa_lang.jit.njit import njit
from luisa_lang.jit.numpy_rules import NumpyRules
from luisa_lang.jit.programs import Builtin, Program
from luisa_lang.jit.stretches import Statements
from luisa_lang.jit.subjects import Subject, python_function
from luisa_lang.runtime import observers, profiling
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.device import Device, device_of
from luisa_lang.runtime.kernel import checked_heap_size

runs_natively(__name__)

P = ParamSpec("P")
R = TypeVar("R")

_WITHOUT_EFFECT = {"cache", "nogil", "nopython", "boundscheck", "error_model"}
_WITHOUT_EFFECT |= {"inline", "forceinline", "debug", "identity"}
"""Numba's options. Code is always cached and checked, and runs without the GIL."""

_PATIENCE = 8
"""After so many calls in a row that could not be compiled whole, the next are not looked at."""

_MAX_USUAL = 64
_DEEP = 4  # calls in CPython at once, from which a recursion stays there

_ATTENTION = observers.registered, profiling.open_profiles, staging.open_stages
"""While any of these has an item, each call goes through Python."""

hosting.of_programs |= functions.HANDLERS

_device_named = functools.cache(Device)


def options_for(decorator: str, fastmath: Any, checked: bool, others: dict[str, Any]) -> Options:
    if unknown := sorted(others.keys() - _WITHOUT_EFFECT):
        raise TypeError(f"@lc.{decorator} has no option `{unknown[0]}`")
    return subjects.options_for(fastmath, bool(checked))


def device_for(given: Device | str | None) -> Device | None:
    return _device_named(given) if isinstance(given, str) else given


@dataclass
class _Latest:
    """Which of a function's twins ran last, and with what program, or else why it had none."""

    runner: Jit[Any, Any]
    found: Program | Exception
    transfers: list[str] | None = None  # None unless `explain` is asking


class Jit(Dispatch, Generic[P, R]):
    """It is called as `py_func` is, and gives what that gives."""

    __name__: str
    __call__: Callable[P, R]
    rules = NumpyRules

    def __init__(
        self,
        function: FunctionType,
        signature: Any,
        options: Options,
        parallel: bool,
        host_loops: bool,
        device: Device | str | None,
    ) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self.py_func = cast("Callable[P, R]", function)
        self._signature, self.signatures, self._device = signature, signatures.parse(signature), device
        self._has_host_loops, self._declines, self._skips = host_loops, 0, 0
        self._subject_ = Subject(
            function, self.signatures, options, {}, parallel, False, True, False, follows_python=True
        )
        self._depth, self._usual = 0, set[type]()  # classes of arguments that need no stand-ins
        self._strings: dict[str, set[str]] = {}
        self.loops: list[Loop] = []
        self.statements: list[Statements] = []
        self._latest = _Latest(self, CompileError("it has been told so"))  # its twins share this
        self._derivatives_: dict[object, object] = {}  # see `derivatives.runs`
        self._twins: dict[staging.Offload, _Twin] = {}
        self._lifted: tuple[object, FunctionType] = None, function  # with the code that it was made from

    # Calls that no program has taken

    def _prepare(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._skips and not (any(_ATTENTION) or running.get()):
            given = (*args, *kwargs.values())
            if self._usual.issuperset(map(type, given)) or not foreign.arrays_in(given):
                self._skips -= 1
                return self._instead(*args, **kwargs)
        if running.get():
            return _in_python_thread(self._undecorated, args, kwargs)
        if observers.is_recording():
            return taping.call(self, args, kwargs)
        start = profiling.clock()
        try:
            return self._on_its_device(args, kwargs)
        except CompileError as error:
            hide_internals(error)
            raise
        finally:
            seconds = profiling.clock() - start
            profiling.launched(self._subject_.function, lambda: seconds)

    def _on_its_device(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], needed: Device | None = None
    ) -> Any:
        arrays = foreign.arrays_in((*args, *kwargs.values()))
        view, on_gpu = next((x for x in arrays.values() if not x[0].memory.space.is_host), (None, None))
        device = device_for(self._device) or (needed if view is None else device_of(view))
        outer = staging.active.get()
        offload = staging.offload_to(device) if device else outer and outer.offload
        if offload:
            with offload.stage(arrays) as stage:
                result = self._twin_on(offload).run(stage, args, kwargs)
                if self._latest.transfers is not None:
                    self._latest.transfers = stage.transfers()
                return result if outer else stage.delivered(result, on_gpu)
        if on_gpu is not None:
            raise TypeError(f"{self.__name__} was told to run on the CPU, but an argument is on a GPU")
        if not arrays and len(self._usual) < _MAX_USUAL:
            self._usual.update(type(x) for x in (*args, *kwargs.values()) if not pytrees.split(x))
        token = staging.active.set(None)
        try:
            with (
                foreign.replaced((args, kwargs), _as_numpy)
                if arrays
                else nullcontext((args, kwargs)) as given
            ):
                if device and not device.driver.is_compiled:
                    return self._undecorated(*given[0], **given[1])
                are_numpys = arrays and not any(staging.keeps_elements(x) for _, x in arrays.values())
                is_plain = are_numpys and self._first != self._prepare and not any(_ATTENTION)
                return (self._first if is_plain else super()._prepare)(*given[0], **given[1])
        finally:
            staging.active.reset(token)

    def _twin_on(self, offload: staging.Offload) -> _Twin:
        if offload not in self._twins:
            self._twins.setdefault(offload, _Twin(self._recipe(), offload, self._latest))
        return self._twins[offload]

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Builtin] | Exception:
        found = super()._find(args, kwargs)
        self._latest.runner, self._latest.found = self, found if isinstance(found, Exception) else found[0]
        return found

    def _watched(self) -> Sequence[guards.Watch]:
        return [guards.length_of(each, 0) for each in _ATTENTION]

    def _needs_linking(self) -> bool:
        self._declines = 0
        return self._first == self._prepare or not any(_ATTENTION)

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Sequence[object]]:
        error_modes.require_lenient()
        forms = Forms(self._strings, bool(self._subject_.offload))
        return Call.of(self._subject_.function, forms, args, kwargs), forms.passed

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        for hook in self.statements:
            hook.wake()
        if inspect.isgeneratorfunction(self.py_func) or inspect.iscoroutinefunction(self.py_func):
            raise CompileError("it is resumed by CPython")
        return Program(lambda: Entry(self._subject_, call, passed), history)

    def _declined(self, reason: Exception) -> Builtin:
        if isinstance(reason, NeedsDevice) and self._device is None:
            return lambda *args, **kwargs: self._on_its_device(args, kwargs, reason.device)
        self._declines += 1
        self._skips = min(self._declines // _PATIENCE * self._declines, HOT)
        return self._instead

    def _instead(self, /, *args: Any, **kwargs: Any) -> Any:
        """CPython runs the function, and offers each loop and stretch of statements to a hook."""
        function = self._subject_.function
        if self._lifted[0] is not function.__code__:  # a notebook may have replaced it
            self.loops, self.statements = [], []
            code = lifted(function.__code__, self._hook_for, self._hook_at)
            self._lifted = function.__code__, _with_code(function, code)
        lift = self._lifted[1]
        lift.__defaults__, lift.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return self._in_cpython(lift, args, kwargs)

    def _in_cpython(self, lift: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.signatures:
            return self._call(lift, args, kwargs)
        self._depth += 1
        if is_deep := self._depth == _DEEP:
            self._first = lift  # or our own frames would use up the recursion limit
        try:
            return lift(*args, **kwargs)
        finally:
            self._depth -= 1
            if is_deep:
                self._first = self._prepare

    def _hook_for(self, segment: Segment) -> Loop:
        self.loops.append(loop := Loop(self._subject_, segment, self._has_host_loops))
        for earlier in self.loops[-2:-1]:
            earlier.at_header = loop if earlier.segment.loop is segment.loop else None
        return loop

    def _hook_at(self, stretch: Stretch, start: Stop) -> Statements:
        self.statements.append(Statements(self._subject_, stretch, start))
        return self.statements[-1]

    def _undecorated(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._subject_.function, args, kwargs)

    def _call(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.signatures:
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        signature, typed = (
            signatures.choose(self.signatures, bound.args, self.__name__),
            typed_operators.of(function),
        )
        return signatures.call_on_host(lambda args: typed(*args), signature, bound.args)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Calls the function on copies of the arguments, and says what ran each of its lines."""
        args, kwargs = explanations.copied((args, kwargs))
        self._first, self._skips = self._prepare, 0
        for hook in self._latest.runner.statements:
            hook.wake()
        self._latest.transfers = []
        try:
            self._prepare(*args, **kwargs)
        finally:
            transfers, self._latest.transfers = self._latest.transfers, None
        if isinstance(found := self._latest.found, Program):
            listing = explanations.of_whole(self._subject_.function, found.remarks())
        else:
            runner = self._latest.runner
            parts = [hook.part for hook in runner.statements]
            listing = explanations.of_parts(self._subject_.function, found, runner.loops, parts)
        return "\n".join([listing, *transfers])

    # Other callers

    @functools.cached_property
    def _as_njit(self) -> Any:
        """`@njit` code calls it with Numba's rules."""
        names = self._subject_.function.__code__.co_names
        is_parallel = self._subject_.is_parallel and not {"prange", "pndindex"}.isdisjoint(names)
        return njit(self._signature, parallel=is_parallel)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._as_njit._numba_type_

    def _exporter_(self) -> ProgramExporter:
        return ProgramExporter(self._subject_)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _recipe(self) -> tuple[Any, ...]:
        subject = self._subject_
        choices = subject.options, subject.is_parallel, self._has_host_loops, self._device
        return subject.function, self._signature, *choices

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name_or_value(self, Jit, self._recipe())

    def __repr__(self) -> str:
        return f"<lc.jit {self.__name__}>"


class _Twin(Jit[Any, Any]):
    """The same function, with programs for one device. It is called only on a stage."""

    _prepare = Dispatch._prepare  # noqa: SLF001

    def __init__(self, recipe: tuple[Any, ...], offload: staging.Offload, latest: _Latest) -> None:
        super().__init__(*recipe)
        self._latest, self._subject_ = latest, replace(self._subject_, offload=offload)

    def run(self, stage: staging.Stage, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """If the arguments are only arrays and numbers, the programs can test them by themselves."""
        is_plain = self._latest.transfers is None and all(map(stage.admits, (*args, *kwargs.values())))
        return (self._first if is_plain else self._prepare)(*args, **kwargs)

    def _watched(self) -> Sequence[guards.Watch]:
        return ()

    def _needs_linking(self) -> bool:
        return True

    def _in_cpython(self, lift: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """It needs NumPy's arrays."""
        stage = staging.active.get()
        assert stage is not None
        stage.lend_to_host(array for _, array in foreign.arrays_in((*args, *kwargs.values())).values())
        with foreign.replaced((args, kwargs), stage.staged) as given:
            return self._call(lift, *given)


def _with_code(function: FunctionType, code: Any) -> FunctionType:
    made = FunctionType(code, function.__globals__, function.__name__, None, function.__closure__)
    made.__qualname__ = function.__qualname__
    return made


def _as_numpy(array: Any) -> Any:
    return array if staging.keeps_elements(array) else np.asarray(as_array(array))


def _in_python_thread(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A kernel on the "python" device has called it."""

    def to_numpy(value: Any) -> Any:
        array = as_array(value)
        if isinstance(value, Scalar):
            return np.asarray(value)[()]
        return value if array is None else np.asarray(array)

    args, kwargs = pytrees.map_leaves(to_numpy, (args, kwargs))
    return pytrees.map_leaves(from_numpy, function(*args, **kwargs))


@overload
def jit(function: Callable[P, R], /, **options: Any) -> Jit[P, R]: ...
@overload
def jit(signature: Any = None, /, **options: Any) -> Callable[[Callable[P, R]], Jit[P, R]]: ...
def jit(
    function: Any = None,
    /,
    *,
    parallel: Any = True,
    fastmath: Any = False,
    checked: bool = True,
    host_loops: bool = False,
    device: Device | str | None = None,
    heap_size: int = Options.heap_size,
    **others: Any,
) -> Any:
    """Compile a function, which then gives what it gives undecorated. The options are `numba.njit`'s."""
    options = replace(options_for("jit", fastmath, checked, others), heap_size=checked_heap_size(heap_size))
    has_signature = function is not None and signatures.is_signature(function)

    def decorate(decorated: Any) -> Jit[Any, Any]:
        signature = function if has_signature else None
        return Jit(
            python_function(decorated, "jit"), signature, options, bool(parallel), bool(host_loops), device
        )

    return decorate if function is None or has_signature else decorate(function)
