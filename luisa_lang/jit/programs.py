"""A function, compiled for the forms of its arguments, as a builtin function that CPython calls directly."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bytecode_frontend.bodies import argument_names
from bytecode_frontend.errors import file_and_line, traceback_lines
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.natives import module_of
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.instantiate import compiling, instantiate
from bytecode_frontend.signature.arguments import FlatArguments
from bytecode_frontend.signature.guards import Guard
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, logical_not, run_time
from bytecode_frontend.values.numbers import Number
from lowering.backends.cpu.host import HostCode
from lowering.backends.llvm.target import HEADER, launch_codec
from lowering.host.routines import Routine
from lowering.ir.nodes import Value
from lowering.ir.types import I64
from luisa_lang.jit import arguments, results
from luisa_lang.jit.arguments import Form, Reader
from luisa_lang.jit.handoff import NumbasError
from luisa_lang.jit.native import entry
from luisa_lang.jit.native.layouts import call_api, word_at
from luisa_lang.jit.rules import Rules, call_subject
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import Unit, arena, table, unsupported
from luisa_lang.runtime import disk_cache, profiling, reports

_FASTCALL_WITH_KEYWORDS = 0x82
_OF_CONSTANTS = ("builtins", "numpy", "numba", "bytecode_frontend")  # as modules, functions and dtypes are
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)


class Call(NamedTuple):
    """What a program is compiled for."""

    forms: tuple[Form, ...]
    names: tuple[str, ...]  # of the last arguments


class _Table(np.ndarray[Any, Any]):
    """The builtin's `__self__`. It keeps alive all that its words point to."""

    kept: list[object]


class Program:
    def __init__(self, subject: Subject, call: Call, history: NumberHistory) -> None:
        self._subject, self._call = subject, call
        self._params = [Value(I64) for _ in range(4)]
        with compiling(), profiling.compilation(subject.function):
            self._instance = instantiate(
                subject.function, self._body, subject.options, arguments.as_captured, history
            )
            _require_fixed(self._instance.guards)
            module = self._instance.module
            module.entry.params = self._params
            self._host = HostCode(Routine(module.entry, subject.options))
            self._code = self._host.as_method(
                module.inputs, len(self._unit.words), entry.finish.symbol, disk_cache.fetch
            )
        self._name = ctypes.create_string_buffer(subject.function.__name__.encode())
        self._definition = (ctypes.c_size_t * 4)(
            ctypes.addressof(self._name), self._code.address, _FASTCALL_WITH_KEYWORDS, 0
        )
        if not self.refresh():
            raise unsupported("globals that change each time that they are read")

    def _body(self, inputs: Inputs) -> Sequence[Value]:
        state, subject, (forms, names) = evaluator(), self._subject, self._call
        self._unit, builder = Unit(), state.builder
        state.dialect, state.paths = Rules(self._unit, subject), Paths(lambda: True)
        done = builder.label()

        def require(condition: Any) -> None:
            with builder.when(logical_not(run_time(condition)).ir):
                builder.jump(done, [ir_of(0)])

        reader, count = Reader(require), len(forms) - len(names)
        labels = [*argument_names(subject.function, count)[:count], *names]
        values = arguments.read_call(reader, forms, labels, names, [Number(x, int) for x in self._params[1:]])
        require(entry.guards_hold(table()[entry.GUARDS]) != 0)
        with suppress(PathEnded):
            rules = state.dialect
            if subject.releases_gil:
                arena().thread_state = call_api("PyEval_SaveThread", int)
            result = call_subject(
                self._unit,
                subject,
                tuple(values[:count]),
                dict(zip(names, values[count:], strict=True)),
                is_entry=True,
            )
            state.dialect = rules
            if subject.releases_gil:
                call_api("PyEval_RestoreThread", None, arena().thread_state)
                arena().thread_state = 0
            made = results.boxed(result)
            results.write_back(reader.lists)
            builder.jump(done, [ir_of(made)])
        return builder.land(done)

    def refresh(self) -> bool:
        """Read again what the program takes from the host. False if that has changed too much."""
        flat = FlatArguments(arguments.as_captured)
        if self._instance.complete(flat) is not None:
            return False
        packed = launch_codec(self._instance.module.inputs).pack(*[0] * len(HEADER), *flat.words)
        self._read = np.frombuffer(packed, np.uint64)[len(HEADER) :], [*self._watches()], flat
        return True

    def builtin(self, following: Callable[..., Any]) -> Callable[..., Any]:
        """It calls `following` if the arguments have other forms, or if a name has been bound anew."""
        (inputs, watches, _), report = self._read, self._report
        guards = np.array(
            [word for *words, value in watches for word in (*words, id(value))] + [0] * 3, np.uint64
        )
        fixed = [id(following), id(report), guards.ctypes.data, *self._unit.words[entry.FIXED_WORDS :]]
        words = np.concatenate([np.array(fixed, np.uint64), inputs]).view(_Table)
        words.kept = [following, report, guards, self._read]
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(self._definition), words, None)
        return made

    def remarks(self) -> list[str]:
        notes = self._unit.notes | {site: planner.describe() for site, planner in self._unit.planners.items()}
        ordered = sorted(
            (site.position.line, file_and_line(site), text) for site, text in notes.items() if site
        )
        return [*dict.fromkeys(f"{place} {text}" for _, place, text in ordered)]

    def _watches(self) -> Iterator[tuple[int, int, object]]:
        """The places that `guards_hold` looks at. It notices a name that is bound to another object."""
        for guard in self._instance.guards:
            owner, name = guard.source or (None, None)
            namespace = vars(owner) if isinstance(owner, ModuleType) else owner
            if type(namespace) is dict and name in namespace:
                yield id(namespace), _position_in(namespace, name), namespace[name]
            elif isinstance(owner, CellType | FunctionType) and guard.slot is None:
                value = (
                    owner.cell_contents if isinstance(owner, CellType) else getattr(owner, str(name), None)
                )
                slots = range(id(owner), id(owner) + type(owner).__basicsize__, 8)
                yield from [(0, slot, value) for slot in slots if word_at(slot) == id(value)][:1]

    def _report(self, address: int) -> NoReturn:
        record = reports.read(ctypes.string_at(address, reports.FAULT_BYTES), self._host.messages)
        error = reports.exception(record.message, record.text)
        if isinstance(error, NumbasError):
            error.reraise()
        error.args = (record.text,) if record.text else ()
        error.add_note("\n".join(traceback_lines(record.message.site)))
        raise error


def _require_fixed(guards: Sequence[Guard]) -> None:
    """A program notices only names that are bound anew, so it must not read what can change in place."""
    for guard in guards:
        owner = guard.source[0] if guard.source else None
        value = None if guard.slot is not None else guard.read()
        is_plain = isinstance(owner, dict | type | enum.Enum) or module_of(type(owner)) in _OF_CONSTANTS
        is_keywords = guard.label.endswith("__kwdefaults__")
        has_container = any(isinstance(x, list | dict | set) for x, _ in pytrees.walk(value))
        if not is_plain or (has_container and not is_keywords):
            raise unsupported(f"`{guard.label}`, which may change between calls")


def _position_in(namespace: dict[Any, Any], name: object) -> int:
    position, key = ctypes.c_ssize_t(), ctypes.c_void_p()
    while _next_entry(namespace, ctypes.byref(position), ctypes.byref(key), None):
        if ctypes.cast(key, ctypes.py_object).value == name:
            break
    return position.value - 1
