"""The short names of types."""

import builtins
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import kinds
from bytecode_frontend.values.arithmetic import operand, run_time
from bytecode_frontend.values.context import active
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.pytrees import map_leaves
from luisa_lang.types.matrix import Matrix
from luisa_lang.types.vector import Vector

if TYPE_CHECKING:
    # Typed and Python numbers mix freely, and a store converts, so a type checker sees only Python's.
    boolean: TypeAlias = builtins.bool
    i8: TypeAlias = builtins.int
    i16: TypeAlias = builtins.int
    i32: TypeAlias = builtins.int
    i64: TypeAlias = builtins.int
    u8: TypeAlias = builtins.int
    u16: TypeAlias = builtins.int
    u32: TypeAlias = builtins.int
    u64: TypeAlias = builtins.int
    f16: TypeAlias = builtins.float
    f32: TypeAlias = builtins.float
    f64: TypeAlias = builtins.float
else:
    from bytecode_frontend.values.kinds import boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

__all__ = [  # noqa: RUF022
    "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64",
    "bool", "bool2", "bool3", "bool4",
    "byte", "byte2", "byte3", "byte4", "ubyte", "ubyte2", "ubyte3", "ubyte4",
    "short", "short2", "short3", "short4", "ushort", "ushort2", "ushort3", "ushort4",
    "int", "int2", "int3", "int4", "uint", "uint2", "uint3", "uint4",
    "long", "long2", "long3", "long4", "ulong", "ulong2", "ulong3", "ulong4",
    "float", "float2", "float3", "float4", "double", "double2", "double3", "double4",
    "float2x2", "float3x3", "float4x4", "double2x2", "double3x3", "double4x4",
    "vec2", "vec3", "vec4", "ivec2", "ivec3", "ivec4", "uvec2", "uvec3", "uvec4", "mat2", "mat3", "mat4",
]  # fmt: skip

runs_natively(__name__)

M = TypeVar("M", bound=Matrix[Any, Any, Any])

_2: TypeAlias = Literal[2]
_3: TypeAlias = Literal[3]
_4: TypeAlias = Literal[4]

int8 = i8
byte = i8
uint8 = u8
ubyte = u8
int16 = i16
short = i16
uint16 = u16
ushort = u16
int32 = i32
int = i32
uint32 = u32
uint = u32
int64 = i64
long = i64
uint64 = u64
ulong = u64
float16 = f16
float32 = f32
float = f32
float64 = f64
double = f64
bool = boolean

bool2 = Vector[boolean, _2]
bool3 = Vector[boolean, _3]
bool4 = Vector[boolean, _4]
byte2 = Vector[i8, _2]
byte3 = Vector[i8, _3]
byte4 = Vector[i8, _4]
ubyte2 = Vector[u8, _2]
ubyte3 = Vector[u8, _3]
ubyte4 = Vector[u8, _4]
short2 = Vector[i16, _2]
short3 = Vector[i16, _3]
short4 = Vector[i16, _4]
ushort2 = Vector[u16, _2]
ushort3 = Vector[u16, _3]
ushort4 = Vector[u16, _4]
int2 = Vector[i32, _2]
int3 = Vector[i32, _3]
int4 = Vector[i32, _4]
uint2 = Vector[u32, _2]
uint3 = Vector[u32, _3]
uint4 = Vector[u32, _4]
long2 = Vector[i64, _2]
long3 = Vector[i64, _3]
long4 = Vector[i64, _4]
ulong2 = Vector[u64, _2]
ulong3 = Vector[u64, _3]
ulong4 = Vector[u64, _4]
float2 = Vector[f32, _2]
float3 = Vector[f32, _3]
float4 = Vector[f32, _4]
double2 = Vector[f64, _2]
double3 = Vector[f64, _3]
double4 = Vector[f64, _4]
float2x2 = Matrix[f32, _2, _2]
float3x3 = Matrix[f32, _3, _3]
float4x4 = Matrix[f32, _4, _4]
double2x2 = Matrix[f64, _2, _2]
double3x3 = Matrix[f64, _3, _3]
double4x4 = Matrix[f64, _4, _4]

vec2 = float2
vec3 = float3
vec4 = float4
ivec2 = int2
ivec3 = int3
ivec4 = int4
uvec2 = uint2
uvec3 = uint3
uvec4 = uint4


def mat2(*rows: object) -> float2x2:
    """A `float2x2`, written row by row, or a `double2x2` if an entry is an f64."""
    return _by_rows(float2x2, double2x2, rows)


def mat3(*rows: object) -> float3x3:
    """As `mat2`."""
    return _by_rows(float3x3, double3x3, rows)


def mat4(*rows: object) -> float4x4:
    """As `mat2`."""
    return _by_rows(float4x4, double4x4, rows)


def _by_rows(single: type[M], double: type[M], given: tuple[object, ...]) -> M:
    """Nothing, one number and one matrix mean what they do to the constructor."""
    cls = double if any(map(_has_f64, given)) else single
    if not given or (len(given) == 1 and (isinstance(given[0], Matrix) or kind_of(given[0]))):
        return cls(*given)
    return cls.from_rows(*(map_leaves(_as_provisional, given) if cls is single and active() else given))


def _has_f64(part: object) -> builtins.bool:
    if isinstance(part, tuple | list):
        return any(map(_has_f64, part))
    dtype = getattr(part, "dtype", None)
    return kind_of(part) is kinds.f64 or (dtype is not None and dtype.base == np.float64)


def _as_provisional(entry: Any) -> Any:
    """So that a Python float is whole again in a product with f64 numbers."""
    return (
        Number(operand(run_time(entry), kinds.f32), kinds.f32) if kind_of(entry) is builtins.float else entry
    )
