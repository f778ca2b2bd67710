"""The only file that touches Numba's CPU target, whose entry points are semi-private."""

import functools
import itertools
from collections.abc import Callable

import llvmlite.binding as llvm
import numba
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

PARALLEL_FOR = "numba_parallel_for"
THREAD_COUNT = "get_num_threads"

_serials = itertools.count()


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimises once. Numba's three rounds serve its reference counts and its loop vectoriser."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout
        module.triple = llvm.get_process_triple()

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder(opt=2, loop_vectorize=False, slp_vectorize=False)
        builder.getModulePassManager().run(self._final_module, builder)


@functools.cache
def _codegen() -> codegen.JITCPUCodegen:
    return cpu_target.target_context.codegen()


@functools.cache
def features() -> frozenset[str]:
    """The instruction sets that code is generated for, as `NUMBA_CPU_FEATURES` may have limited them."""
    return frozenset(flag[1:] for flag in _codegen().magic_tuple()[2].split(",") if flag.startswith("+"))


def processor() -> str:
    return str(_codegen().magic_tuple()[1])


def start_threads() -> str:
    """Start Numba's threading layer, which defines `PARALLEL_FOR` and `THREAD_COUNT`, and name it."""
    numba.get_num_threads()
    return str(numba.threading_layer())


def thread_count() -> int:
    return int(numba.get_num_threads())


class MachineCode:
    """Compiled LLVM text. `@entry` in it is renamed, as all code shares one table of symbols."""

    def __init__(self, text: str) -> None:
        name = f"luisa_lang_{next(_serials)}"
        with global_compiler_lock:
            self._library = _Library(_codegen(), name)
            module = llvm.parse_assembly(text.replace("@entry(", f"@{name}("))
            module.verify()
            self._library.add_llvm_module(module)
            self._library.finalize()
            self.address: int = self._library.get_pointer_to_function(name)

    def assembly(self) -> str:
        with global_compiler_lock:
            return str(self._library.get_asm_str())


compile_text: Callable[[str], MachineCode] = functools.lru_cache(maxsize=1024)(MachineCode)
