"""The public core of the language. `luisa_lang` is this and the libraries, which are written with it."""

# ruff: noqa: F403
from bytecode_frontend.errors import CompileError as CompileError
from bytecode_frontend.errors import KernelWarning as KernelWarning
from bytecode_frontend.markers import comptime as comptime
from bytecode_frontend.settings import settings as settings
from lowering.backends.cuda.numba_adapter import CudaUnavailable as CudaUnavailable
from lowering.backends.interface import DeviceUnavailable as DeviceUnavailable
from luisa_lang.autodiff import Tape as Tape
from luisa_lang.autodiff import custom_backward as custom_backward
from luisa_lang.autodiff import custom_vjp as custom_vjp
from luisa_lang.autodiff import detach as detach
from luisa_lang.autodiff import grad as grad
from luisa_lang.autodiff import jvp as jvp
from luisa_lang.autodiff import value_and_grad as value_and_grad
from luisa_lang.autodiff import vjp as vjp
from luisa_lang.functions import copy as copy
from luisa_lang.functions import func as func
from luisa_lang.functions import trace as trace
from luisa_lang.intrinsics.atomics import *
from luisa_lang.intrinsics.cooperation import *
from luisa_lang.intrinsics.elementwise import *
from luisa_lang.intrinsics.printing import print as print
from luisa_lang.intrinsics.threads import block_id as block_id
from luisa_lang.intrinsics.threads import dispatch_id as dispatch_id
from luisa_lang.intrinsics.threads import dispatch_size as dispatch_size
from luisa_lang.intrinsics.threads import thread_id as thread_id
from luisa_lang.runtime.arrays import view as view
from luisa_lang.runtime.buffer import Buffer as Buffer
from luisa_lang.runtime.command import BoundKernel as BoundKernel
from luisa_lang.runtime.command import Command as Command
from luisa_lang.runtime.device import Device as Device
from luisa_lang.runtime.devices.python.races import DataRaceError as DataRaceError
from luisa_lang.runtime.grid import sync_grid as sync_grid
from luisa_lang.runtime.kernel import Kernel as Kernel
from luisa_lang.runtime.kernel import kernel as kernel
from luisa_lang.runtime.ownership import owned as owned
from luisa_lang.runtime.profiling import Profile as Profile
from luisa_lang.runtime.profiling import profile as profile
from luisa_lang.runtime.stream import Stream as Stream
from luisa_lang.types.array import Array as Array
from luisa_lang.types.complexes import complex64 as complex64
from luisa_lang.types.complexes import complex128 as complex128
from luisa_lang.types.layout import sizeof as sizeof
from luisa_lang.types.matrix import Matrix as Matrix
from luisa_lang.types.named import *
from luisa_lang.types.structs import pytree as pytree
from luisa_lang.types.structs import struct as struct
from luisa_lang.types.vector import Vector as Vector
