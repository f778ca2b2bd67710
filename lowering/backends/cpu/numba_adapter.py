"""All that kernels need of Numba's CPU target, whose entry points are semi-private."""

import functools
import gc
import hashlib
import itertools
import mmap
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

import llvmlite.binding as llvm
import numba
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core import codegen, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.ufunc import parallel

from lowering.backends.interface import Fetch

_KEPT_UNUSED = 64
"""So many recent functions stay loaded, for a program that defines the same kernel again and again."""
_SPARE_MAPPINGS = 8
_USES_OF_A_PASS_BUILDER = 32
"""llvmlite leaks 1.5 KB with each builder, but each use leaves a callback that slows the later ones."""

_LONG_TEXT = 150_000  # characters


class _Pipeline(NamedTuple):
    opt: int
    loop_vectorize: bool
    slp_vectorize: bool = False


def _pipeline_for(text: str, is_serial: bool) -> _Pipeline:
    """For gangs, higher levels give no faster code. The time of the highest grows faster than the text."""
    return _Pipeline(1 if not is_serial else 2 if len(text) > _LONG_TEXT else 3, is_serial)


@functools.cache
def _codegen() -> codegen.JITCPUCodegen:
    return cpu_target.target_context.codegen()


@functools.cache
def features() -> frozenset[str]:
    """The instruction sets that code is generated for, as `NUMBA_CPU_FEATURES` may have limited them."""
    return frozenset(flag[1:] for flag in _codegen().magic_tuple()[2].split(",") if flag.startswith("+"))


def processor() -> str:
    return str(_codegen().magic_tuple()[1])


def thread_counter() -> int:
    """The C function behind `numba.get_num_threads`.

    Ask only for parallel work: once Numba has loaded GNU OpenMP, its own loops abort in a forked child.
    """
    numba.get_num_threads()
    return int(llvm.address_of_symbol("get_num_threads"))


def most_threads() -> int:
    return int(parallel.NUM_THREADS)


def thread_count() -> int:
    """Asking Numba would start its threads. Until they are started, nobody can have set their number."""
    return int(numba.get_num_threads() if parallel._is_initialized else parallel.NUM_THREADS)


def define_symbol(name: str, address: int) -> None:
    """Code that is loaded from now on can call this C function."""
    llvm.add_symbol(name, address)


class MachineCode:
    """A loaded function, whose `address` is valid while this object lives.

    An engine frees its memory only as a whole, and Numba's lasts for ever, so each function has its own.
    """

    def __init__(self, object_code: bytes) -> None:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        with llvm.parse_assembly("") as empty:
            engine = llvm.create_mcjit_compiler(empty, machine, config.USE_LLVMLITE_MEMORY_MANAGER)
            engine.remove_module(empty)  # or it would be compiled, which takes longer than all the rest
        if config.ENABLE_PROFILING:
            engine.enable_jit_events()
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        engine.finalize_object()
        self._engine, self.address = engine, int(engine.get_function_address("entry"))


_loaded: WeakValueDictionary[bytes, MachineCode] = WeakValueDictionary()
_recent: deque[MachineCode] = deque(maxlen=_KEPT_UNUSED)
_optimisations = itertools.count()


def load(text: str, fetch: Fetch, is_serial: bool = False) -> MachineCode:
    """The function `@entry` of this LLVM text."""

    def compile_text() -> bytes:
        with _optimised(text, is_serial) as module:
            return bytes(_codegen()._tm.emit_object(module))

    with global_compiler_lock:
        pipeline = _pipeline_for(text, is_serial)
        compiler = _codegen().magic_tuple(), numba.__version__, llvm.llvm_version_info, pipeline
        source = f"{compiler}\n{text}"
        key = hashlib.sha256(source.encode()).digest()
        if (code := _loaded.get(key)) is None:
            _make_room()
            code = _loaded[key] = MachineCode(fetch(source, compile_text))
        _recent.append(code)
        return code


def _make_room() -> None:
    """LLVM does not check whether the system has given it a mapping, and would crash."""
    if not _can_map():
        _recent.clear()
        gc.collect()
        if not _can_map():
            raise MemoryError(
                "there is no room for more machine code, as this process has used up its memory or its "
                "mappings; drop kernels that are no longer needed, or on Linux raise vm.max_map_count"
            )


def _can_map() -> bool:
    try:
        return bool([mmap.mmap(-1, mmap.PAGESIZE) for _ in range(_SPARE_MAPPINGS)])
    except OSError:
        return False


def assembly(text: str, is_serial: bool) -> str:
    with global_compiler_lock, _optimised(text, is_serial) as module:
        return str(_codegen()._tm.emit_assembly(module))


@functools.lru_cache(maxsize=3)
def _pass_builder(pipeline: _Pipeline, generation: int) -> llvm.PassBuilder:
    return _codegen()._pass_builder(**pipeline._asdict())


@contextmanager
def _optimised(text: str, is_serial: bool) -> Iterator[llvm.ModuleRef]:
    """Parse and optimise in a new LLVM context, since a context keeps every constant that it has seen."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout, module.triple = _codegen()._data_layout, llvm.get_process_triple()
        module.verify()
        builder = _pass_builder(
            _pipeline_for(text, is_serial), next(_optimisations) // _USES_OF_A_PASS_BUILDER
        )
        passes = builder.getModulePassManager()
        try:
            passes.run(module, builder)
        finally:
            NewPassManager._dispose(passes)  # `close` finds the empty `_dispose` of another base class
            passes.detach()
        yield module
