"""A kernel language inside Python: CPython's answers, on SIMD CPUs and CUDA GPUs."""

# ruff: noqa: F403
from bytecode_frontend.markers import add_library as _add_library
from luisa_lang import algorithms as algorithms
from luisa_lang import autodiff as autodiff
from luisa_lang import extend as extend
from luisa_lang import fields as fields
from luisa_lang import io as io
from luisa_lang import patterns as patterns
from luisa_lang import pickles as pickles
from luisa_lang import sparse as sparse
from luisa_lang import strings as _strings  # noqa: F401
from luisa_lang.graphics.media import *
from luisa_lang.graphics.rays import *
from luisa_lang.graphics.textures import *
from luisa_lang.graphics.tools import *
from luisa_lang.heap import Dict as Dict
from luisa_lang.heap import List as List
from luisa_lang.heap import SharedDict as SharedDict
from luisa_lang.heap import heap_scope as heap_scope
from luisa_lang.heap import malloc as malloc
from luisa_lang.interop import arrays as _foreign_arrays  # noqa: F401
from luisa_lang.interop import numba_types as _numba_types  # noqa: F401
from luisa_lang.interop.export.compiler import Compiler as Compiler
from luisa_lang.interop.pickling.naming import publish as _publish
from luisa_lang.jit.guvectorize import guvectorize as guvectorize
from luisa_lang.jit.jit import jit as jit
from luisa_lang.jit.njit import njit as njit
from luisa_lang.jit.ranges import ndrange as ndrange
from luisa_lang.jit.ranges import prange as prange
from luisa_lang.jit.vectorize import vectorize as vectorize
from luisa_lang.language import *
from luisa_lang.math.decompositions import *
from luisa_lang.math.eigen import *
from luisa_lang.math.geometry import *
from luisa_lang.math.random import Random as Random
from luisa_lang.math.systems import *
from luisa_lang.neighbors import *
from luisa_lang.old_pickles import install_old_names as _install_old_names
from luisa_lang.volumes import *

__version__ = "0.1.0"

# Without this, `import *` would bind the subpackage `math` over Python's own.
__all__ = [name for name in dir() if name[0] != "_" and name not in ("math", "types")]

_add_library(__name__)
_publish(
    __name__, ["algorithms", "autodiff", "fields", "fields.quant", "io", "patterns", "pickles", "sparse"]
)
_install_old_names()
