"""A kernel language inside Python: CPython's answers, on SIMD CPUs and CUDA GPUs."""

# ruff: noqa: F403
from bytecode_frontend.errors import CompileError as CompileError
from bytecode_frontend.errors import KernelWarning as KernelWarning
from bytecode_frontend.markers import add_library as _add_library
from bytecode_frontend.markers import comptime as comptime
from bytecode_frontend.settings import settings as settings
from lowering.backends.cuda.numba_adapter import CudaUnavailable as CudaUnavailable
from luisa_lang import algorithms as algorithms
from luisa_lang import autodiff as autodiff
from luisa_lang import fields as fields
from luisa_lang import io as io
from luisa_lang import patterns as patterns
from luisa_lang import strings as _strings  # noqa: F401
from luisa_lang.autodiff import Tape as Tape
from luisa_lang.autodiff import custom_vjp as custom_vjp
from luisa_lang.autodiff import detach as detach
from luisa_lang.autodiff import grad as grad
from luisa_lang.autodiff import jvp as jvp
from luisa_lang.autodiff import value_and_grad as value_and_grad
from luisa_lang.autodiff import vjp as vjp
from luisa_lang.dropin.jit import jit as jit
from luisa_lang.dropin.ranges import ndrange as ndrange
from luisa_lang.dropin.ranges import prange as prange
from luisa_lang.dropin.vectorize import vectorize as vectorize
from luisa_lang.functions import copy as copy
from luisa_lang.functions import func as func
from luisa_lang.functions import trace as trace
from luisa_lang.heap import Dict as Dict
from luisa_lang.heap import List as List
from luisa_lang.heap import SharedDict as SharedDict
from luisa_lang.heap import heap_scope as heap_scope
from luisa_lang.heap import malloc as malloc
from luisa_lang.interop.export.compiler import Compiler as Compiler
from luisa_lang.interop.numba_calls import arrays as _numba_arrays  # noqa: F401
from luisa_lang.intrinsics.atomics import *
from luisa_lang.intrinsics.cooperation import *
from luisa_lang.intrinsics.grid import sync_grid as sync_grid
from luisa_lang.intrinsics.ownership import owned as owned
from luisa_lang.intrinsics.printing import print as print
from luisa_lang.intrinsics.threads import block_id as block_id
from luisa_lang.intrinsics.threads import dispatch_id as dispatch_id
from luisa_lang.intrinsics.threads import dispatch_size as dispatch_size
from luisa_lang.intrinsics.threads import thread_id as thread_id
from luisa_lang.math.decompositions import polar_decompose as polar_decompose
from luisa_lang.math.decompositions import svd as svd
from luisa_lang.math.elementwise import *
from luisa_lang.math.geometry import *
from luisa_lang.math.random import Random as Random
from luisa_lang.runtime.arrays import view as view
from luisa_lang.runtime.buffer import Buffer as Buffer
from luisa_lang.runtime.command import BoundKernel as BoundKernel
from luisa_lang.runtime.command import Command as Command
from luisa_lang.runtime.device import Device as Device
from luisa_lang.runtime.kernel import Kernel as Kernel
from luisa_lang.runtime.kernel import kernel as kernel
from luisa_lang.runtime.profiling import Profile as Profile
from luisa_lang.runtime.profiling import profile as profile
from luisa_lang.runtime.python.races import DataRaceError as DataRaceError
from luisa_lang.runtime.stream import Stream as Stream
from luisa_lang.types.array import Array as Array
from luisa_lang.types.layout import sizeof as sizeof
from luisa_lang.types.matrix import Matrix as Matrix
from luisa_lang.types.named import *
from luisa_lang.types.struct import pytree as pytree
from luisa_lang.types.struct import struct as struct
from luisa_lang.types.vector import Vector as Vector

__version__ = "0.1.0"

# Without this, `import *` would bind the subpackage `math` over Python's own.
__all__ = [name for name in dir() if name[0] != "_" and name not in ("math", "types")]

_add_library(__name__)
