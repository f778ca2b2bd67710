"""Rotations as quaternions."""

import math
from collections.abc import Sequence
from typing import Any, Self

from luisa_lang import language as lc
from luisa_lang.extend import cast, kind_of, matrix_of, noun, runs_natively, vector_of
from luisa_lang.graphics.tools.operands import is_sequence, number, numbers, precision, require, unit, vectors
from luisa_lang.graphics.tools.precision import FloatStruct, pair
from luisa_lang.graphics.tools.surfaces import ROUNDING, perpendicular
from luisa_lang.language import Matrix, f32, f64, struct
from luisa_lang.math.geometry import cross, dot, length, length_squared

runs_natively(__name__)

# Near an angle of zero, power series in its square take the place of a square root, which has no derivative.
_SERIES_BELOW = 1e-3
_HALF_SINE_OVER_ANGLE = [(-1) ** k / (2 * 4**k * math.factorial(2 * k + 1)) for k in range(4)]
_HALF_COSINE = [(-1) ** k / (4**k * math.factorial(2 * k)) for k in range(4)]
_ARCTANGENT_OVER_TANGENT = [(-1) ** k / (2 * k + 1) for k in range(6)]


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    total: Any = 0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


class _Quaternion(FloatStruct):
    __slots__ = ()
    __array_priority__ = 1000  # so that `np.float32(2) * q` is ours to compute
    x: Any
    y: Any
    z: Any
    w: Any

    def __new__(cls, *parts: Any, **named: Any) -> Self:
        """From nothing, from `x, y, z, w`, from a vector and `w`, or from one sequence of all four."""
        if len(parts) == 1 and isinstance(parts[0], _Quaternion):
            parts = tuple(parts[0].xyzw)
        elif parts and is_sequence(parts[0]):
            count = 4 if len(parts) == 1 and not named else 3
            parts = (*numbers("the vector given to lc.Quaternion()", parts[0], count), *parts[1:])
        remaining = set("xyzw"[len(parts) :])
        if len(parts) > 4 or named.keys() - remaining or (parts and remaining - named.keys()):
            raise TypeError(
                "lc.Quaternion() takes x, y, z and w, once each; for a rotation about an axis, use "
                "lc.Quaternion.from_axis_angle(axis, angle)"
            )
        given = {"x": 0, "y": 0, "z": 0, "w": 1} | dict(zip("xyzw", parts, strict=False)) | named
        return cls._of_(*(number(f"`{name}` of lc.Quaternion()", value) for name, value in given.items()))

    @classmethod
    def identity(cls) -> Self:
        return cls()

    @classmethod
    def from_axis_angle(cls, axis: Any, angle: Any) -> Self:
        """The right-handed rotation about an axis of any length but zero, by an angle in radians."""
        number("the angle of a rotation", angle)
        (axis,) = vectors("a rotation", cls._kind_(0), angle, axis=axis)
        require(
            lc.any(axis != 0),
            "the axis of a rotation is zero; lc.Quaternion.from_rotation_vector(axis * angle) allows that",
        )
        half = cast(angle, precision(axis)) / 2
        return cls._of_(*(unit(axis) * lc.sin(half)), lc.cos(half))

    @classmethod
    def from_rotation_vector(cls, v: Any) -> Self:
        """The rotation about `v` by its length, which may be zero."""
        (v,) = vectors("Quaternion.from_rotation_vector()", cls._kind_(0), v=v)
        square = length_squared(v)
        is_small = square < _SERIES_BELOW
        angle = lc.sqrt(lc.where(is_small, 1, square))
        scale = lc.where(is_small, _polynomial(_HALF_SINE_OVER_ANGLE, square), lc.sin(angle / 2) / angle)
        return cls._of_(
            *(v * scale), lc.where(is_small, _polynomial(_HALF_COSINE, square), lc.cos(angle / 2))
        )

    @classmethod
    def from_matrix(cls, m: Any) -> Self:
        """The rotation of a 3x3, 3x4 or 4x4 matrix, without its scaling and translation."""
        if not isinstance(m, Matrix) or (m._height_, m._width_) not in ((3, 3), (3, 4), (4, 4)):
            raise TypeError(
                f"Quaternion.from_matrix() takes a 3x3, 3x4 or 4x4 matrix, not {noun(m)}; "
                "lc.float3x3(array) and lc.float4x4(array) convert an array"
            )
        a, b, c = map(unit, vectors("a matrix", cls._kind_(0), a=m[0].xyz, b=m[1].xyz, c=m[2].xyz))
        require(dot(a, cross(b, c)) > 0, "a matrix that mirrors or flattens space has no quaternion")
        # Each row is the quaternion times one of its components. The largest of those is the most accurate.
        rows = [
            [1 + a.x - b.y - c.z, a.y + b.x, c.x + a.z, b.z - c.y],
            [a.y + b.x, 1 - a.x + b.y - c.z, b.z + c.y, c.x - a.z],
            [c.x + a.z, b.z + c.y, 1 - a.x - b.y + c.z, a.y - b.x],
            [b.z - c.y, c.x - a.z, a.y - b.x, 1 + a.x + b.y + c.z],
        ]
        best, largest = vector_of(rows[3]), rows[3][3]
        for index, row in enumerate(rows[:3]):
            best = lc.where(row[index] > largest, vector_of(row), best)
            largest = lc.max(largest, row[index])
        return cls._of_(*unit(lc.where(best.w < 0, -best, best)))

    @classmethod
    def between(cls, source: Any, target: Any) -> Self:
        """The smallest rotation that turns one direction into another. Opposite ones give some half turn."""
        a, b = vectors("Quaternion.between()", cls._kind_(0), source=source, target=target)
        require(lc.any(a != 0) & lc.any(b != 0), "a direction given to Quaternion.between() is zero")
        a, b = unit(a), unit(b)
        halfway = a + b  # unlike `1 + dot(a, b)`, this stays accurate for directions that are nearly opposite
        axis, w = cross(a, halfway), length_squared(halfway) / 2
        is_opposite = (w < 1) & (length_squared(axis) < (4 * ROUNDING[precision(a)]) ** 2)
        return cls._of_(
            *unit(lc.where(is_opposite, vector_of([*perpendicular(a), 0]), vector_of([*axis, w])))
        )

    @property
    def xyz(self) -> Any:
        """The imaginary part, as a new vector."""
        return vector_of([self.x, self.y, self.z])

    @property
    def xyzw(self) -> Any:
        """All four components, as a new vector."""
        return vector_of([self.x, self.y, self.z, self.w])

    def to_rotation_vector(self) -> Any:
        """The axis times the angle, which is from 0 to pi."""
        q = lc.where(self.w < 0, -self.xyzw, self.xyzw)
        square = length_squared(q.xyz)
        is_small = square < _SERIES_BELOW * q.w * q.w
        sine, cosine = lc.sqrt(lc.where(is_small, 1, square)), lc.where(is_small, q.w, 1)
        series = _polynomial(_ARCTANGENT_OVER_TANGENT, square / (cosine * cosine)) / cosine
        return q.xyz * (2 * lc.where(is_small, series, lc.atan2(sine, q.w) / sine))

    def to_matrix(self) -> Any:
        """The 3x3 matrix of the rotation."""
        x, y, z, w = self.xyzw
        s = 2 / self.dot(self)
        return matrix_of(
            [
                [1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w)],
                [s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w)],
                [s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y)],
            ]
        )

    def rotate(self, v: Any) -> Any:
        """The rotated vector. The quaternion's length makes no difference."""
        (v,) = vectors("Quaternion.rotate()", self.w, v=v)
        turned = cross(self.xyz, v) * (2 / self.dot(self))
        return v + self.w * turned + cross(self.xyz, turned)

    def slerp(self, other: Self, t: Any) -> Self:
        """The rotation a fraction `t` of the shorter way to `other`, at constant speed. It has length 1."""
        _require_quaternion("slerp", other)
        number("`t` of Quaternion.slerp()", t)
        start = self.astype(precision(self.w, other.w, t)).normalized()
        step = (start.conjugate() * other).to_rotation_vector()
        result: Self = start * self.from_rotation_vector(step * t)
        return result

    def dot(self, other: Self) -> Any:
        _require_quaternion("dot", other)
        return dot(self.xyzw, other.xyzw)

    def length(self) -> Any:
        return length(self.xyzw)

    def normalized(self) -> Self:
        return self._of_(*unit(self.xyzw))

    def conjugate(self) -> Self:
        return self._of_(*-self.xyz, self.w)

    def inverse(self) -> Self:
        return self._of_(*(self.conjugate().xyzw / self.dot(self)))

    def __mul__(self, other: Any) -> Self:
        """`p * q` rotates by `q` first, as a product of matrices does."""
        if kind_of(other):
            return self._of_(*(self.xyzw * other))
        if not isinstance(other, _Quaternion):
            fix = "; to rotate a vector, use q.rotate(v)" * is_sequence(other)
            raise TypeError(f"cannot multiply a quaternion by {noun(other)}{fix}")
        u, v = self.xyz, other.xyz
        return self._of_(*(self.w * v + other.w * u + cross(u, v)), self.w * other.w - dot(u, v))

    def __rmul__(self, other: Any) -> Self:
        return self * other if kind_of(other) else NotImplemented

    def __truediv__(self, other: Any) -> Self:
        return self._of_(*(self.xyzw / other)) if kind_of(other) else NotImplemented

    def __add__(self, other: Self) -> Self:
        return self._of_(*(self.xyzw + other.xyzw)) if isinstance(other, _Quaternion) else NotImplemented

    def __sub__(self, other: Self) -> Self:
        return self._of_(*(self.xyzw - other.xyzw)) if isinstance(other, _Quaternion) else NotImplemented

    def __neg__(self) -> Self:
        return self._of_(*-self.xyzw)


def _require_quaternion(method: str, other: object) -> None:
    if not isinstance(other, _Quaternion):
        raise TypeError(f"Quaternion.{method}() takes another lc.Quaternion, not {noun(other)}")


def _in_place(name: str) -> Any:
    """`q *= r` changes `q` and keeps its type, as it does for a vector."""

    def method(self: Any, other: object) -> Any:
        result = getattr(self, f"__{name}__")(other)
        return result if result is NotImplemented else self._update_(list(result.xyzw))

    return method


for _name in ("add", "sub", "mul", "truediv"):
    setattr(_Quaternion, f"__i{_name}__", _in_place(_name))


@struct
class Quaternion(_Quaternion):
    """A rotation, stored as `x, y, z, w` with the real part last. `Quaternion()` is the identity."""

    x: f32
    y: f32
    z: f32
    w: f32 = f32(1)


@struct
class _DoubleQuaternion(_Quaternion):
    x: f64
    y: f64
    z: f64
    w: f64 = f64(1)


pair(Quaternion, _DoubleQuaternion)
