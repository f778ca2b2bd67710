"""All that kernels need of Numba's CPU target, whose entry points are semi-private."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager

import llvmlite.binding as llvm
import numba
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.misc import appdirs

from lowering.llvm.target import Fetch

PARALLEL_FOR = "numba_parallel_for"
THREAD_COUNT = "get_num_threads"

_PIPELINES = {
    False: {"opt": 1, "loop_vectorize": False, "slp_vectorize": False},
    True: {"opt": 3, "loop_vectorize": True, "slp_vectorize": False},
}
"""By whether the code is serial. For gangs, higher levels take longer and give no faster code."""

user_cache_dir: Callable[[str], str] = appdirs.user_cache_dir

numba_lock: AbstractContextManager[object] = global_compiler_lock
"""It is our compiler's too: each calls the other, so with two locks they could wait for one another."""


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


_addresses: dict[str, int] = {}


def load(text: str, fetch: Fetch, is_serial: bool = False) -> int:
    """The address of `@entry` in this LLVM text. It is renamed, as all code shares one table of symbols."""
    name = "luisa_lang_" + hashlib.sha256(f"{is_serial}{text}".encode()).hexdigest()[:32]
    with global_compiler_lock:
        if name not in _addresses:
            compiler = (
                _codegen().magic_tuple(),
                numba.__version__,
                llvm.llvm_version_info,
                _PIPELINES[is_serial],
            )
            code = fetch(
                f"{compiler} {name}\n{text}",
                lambda: _codegen()._tm.emit_object(_optimised(text, name, is_serial)),
            )
            engine = _codegen()._engine
            engine._ee.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[name] = engine.get_function_address(name)
        return _addresses[name]


def assembly(text: str, is_serial: bool) -> str:
    with global_compiler_lock:
        return str(_codegen()._tm.emit_assembly(_optimised(text, "kernel", is_serial)))


def _optimised(text: str, name: str, is_serial: bool) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text.replace("@entry(", f"@{name}("))
    module.data_layout, module.triple = _codegen()._data_layout, llvm.get_process_triple()
    module.verify()
    builder = _codegen()._pass_builder(**_PIPELINES[is_serial])
    builder.getModulePassManager().run(module, builder)
    return module
