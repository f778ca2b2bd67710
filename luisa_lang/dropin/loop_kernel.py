"""What serial and parallel loops share: each is a kernel whose arguments are the function's variables."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.decoding.structure import SourceLoop
from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.frame import Frame
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.evaluation.variables import UNBOUND, Variable
from bytecode_frontend.interpreter import Interpreter
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values import pytrees
from lowering.ir.module import Options
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.jit.complexes import Complex, parts
from luisa_lang.runtime.instances import CompiledInstances

_READS = ("load_local", "save_local", "delete_local", "load_cell", "make_cell")


@dataclass(frozen=True, eq=False)
class Below:
    """Stands for what lay on the host's stack when the loop began."""

    position: int


class SameAs(NamedTuple):
    """Stands for the array in another variable, so that the kernel knows them to be one."""

    name: str


class LoopKernel(CompiledInstances):
    """Its keyword arguments are the variables, and others whose names begin with a dot."""

    def __init__(
        self, function: FunctionType, node: SourceLoop, depth: int, options: Options, rules: type[NumpyRules]
    ) -> None:
        super().__init__(function, options)
        self.node, self.depth, self.rules, code = node, depth, rules, function.__code__
        self.assigned = [*dict.fromkeys(op.arg for op in node.assigned)]
        read = {op.arg for op in node.operations if op.name in _READS}
        self._read = sorted((read & {*node.latch[0].live, *code.co_cellvars}) - {*code.co_freevars})

    def variables(self, host: Interpreter) -> dict[str, Any]:
        found: dict[str, Any] = {}
        arrays: dict[int, str] = {}
        for name in self._read:
            value = host.held(name)
            if isinstance(value, np.ndarray):
                first = arrays.setdefault(id(value), name)
                found[name] = value if first is name else SameAs(first)
            elif value is not UNBOUND:
                self._refuse_stale_cell(host, value)
                found[name] = value if type(value) in (int, float) else pytrees.map_leaves(to_argument, value)
        return found

    def _refuse_stale_cell(self, host: Interpreter, value: Any) -> None:
        for cell in (value.__closure__ or ()) if type(value) is FunctionType else ():
            for name in self.assigned:
                if host.locals.get(name) is cell:
                    cause = f"this loop assigns `{name}`, which `{value.__name__}` would not see"
                    raise CompileError(cause, f"Pass `{name}` to it as an argument.")


def to_argument(value: Any) -> Any:
    """A complex number is passed as its parts."""
    return Complex(*parts(value)) if isinstance(value, complex | np.complexfloating) else value


class LoopFrame(Frame):
    """A frame that begins at a loop."""

    def __init__(
        self, kernel: LoopKernel, dialect: Dialect, inputs: Inputs, arguments: dict[str, Any]
    ) -> None:
        # The arguments come first, as at each call.
        self.given = {name: inputs.argument(value, name.lstrip(".")) for name, value in arguments.items()}
        closure = closure_of(kernel.function)
        closure.dialect, code = dialect, closure.code
        super().__init__(closure)
        self._at(kernel.node.position)
        self.kernel = kernel
        for name, value in self.given.items():
            if name in self.locals:
                self.paths.bind(self.locals[name], self.given[value.name] if type(value) is SameAs else value)
        for name in code.co_cellvars:
            if name not in {op.arg for op in kernel.node.operations if op.name == "make_cell"}:
                self.do_make_cell(name)
        for name, cell in zip(code.co_freevars, closure.cells, strict=True):
            self.paths.bind(self.locals[name], cell)
        self.stack[:] = map(Below, range(kernel.depth))
        self.paths.stacks.append(self.stack)

    def variable(self, name: str) -> Variable:
        """The local, or the cell that it holds."""
        held = self.held(name)
        return held if isinstance(held, Variable) else self.locals[name]


class PerThread(threading.local):
    def __init__(self, make: Callable[[], Any]) -> None:
        self.value = make()
