"""4x4 matrices that act on column vectors, so that `a @ b` applies `b` first."""

import math
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import kind_of, matrix_of, noun, runs_natively, vector_of
from luisa_lang.graphics.tools.operands import floats, number, precision, require, unit, vectors
from luisa_lang.graphics.tools.quaternion import Quaternion
from luisa_lang.graphics.tools.surfaces import ROUNDING
from luisa_lang.language import Matrix
from luisa_lang.math.geometry import cross, dot, length_squared, normalize

runs_natively(__name__)

AnyMatrix = Matrix[float, Any, Any]


def _affine(rows: Any, offset: Any = (0, 0, 0)) -> AnyMatrix:
    return matrix_of([*([*row, shift] for row, shift in zip(rows, offset, strict=True)), [0, 0, 0, 1]])


def translation(v: Any) -> AnyMatrix:
    """Moves points by `v`."""
    (v,) = vectors("lc.translation()", v=v)
    return _affine([[1, 0, 0], [0, 1, 0], [0, 0, 1]], v)


def scaling(v: Any) -> AnyMatrix:
    """Scales each axis by a component of `v`, or all three by one number."""
    (v,) = vectors("lc.scaling()", v=(v, v, v) if kind_of(v) else v)
    return _affine([[v.x, 0, 0], [0, v.y, 0], [0, 0, v.z]])


def rotation(axis: Any, angle: Any = None) -> AnyMatrix:
    """The right-handed rotation about an axis by an angle in radians, or that of one quaternion."""
    is_quaternion = type(axis) in Quaternion._variants_.values()
    if is_quaternion != (angle is None):
        raise TypeError("lc.rotation() takes an axis and an angle, or one lc.Quaternion")
    q = axis if is_quaternion else Quaternion.from_axis_angle(axis, angle)
    return _affine(q.to_matrix()._rows_())


def look_at(eye: Any, target: Any, up: Any = (0, 1, 0)) -> AnyMatrix:
    """The view matrix, which maps **from the world to the camera**. Its inverse places the camera.

    The camera is at the origin of its own space and looks along -z, with x to the right and y up.
    """
    eye, target, up = vectors("lc.look_at()", eye=eye, target=target, up=up)
    require(lc.any(eye != target), "`eye` and `target` of lc.look_at() are the same point")
    back = unit(eye - target)
    across = cross(unit(up), back)
    require(
        length_squared(across) > (16 * ROUNDING[precision(eye)]) ** 2,
        "`up` of lc.look_at() is zero or along the line of sight; pass an `up` that points across it",
    )
    above = normalize(cross(back, across))
    axes = [cross(above, back), above, back]
    return _affine(axes, [0 - dot(axis, eye) for axis in axes])


def perspective(fov_y: Any, aspect: Any, near: Any, far: Any, *, zero_to_one: bool = False) -> AnyMatrix:
    """Maps what the camera of `look_at` sees to the cube from -1 to 1. `zero_to_one` starts depth at 0.

    `fov_y` is the whole vertical angle in radians, and `aspect` is width over height. `far` may be infinite.
    """
    named = {"fov_y": fov_y, "aspect": aspect, "near": near, "far": far}
    fov_y, aspect, near, far = floats(*(number(f"`{k}` of lc.perspective()", v) for k, v in named.items()))
    require(
        (fov_y > 0) & (fov_y < math.pi),
        "`fov_y` of lc.perspective() must be between 0 and pi; convert degrees with lc.radians",
    )
    require(aspect > 0, "`aspect` of lc.perspective() must be positive: it is the width over the height")
    require((near > 0) & (far > near), "lc.perspective() needs distances with 0 < near < far")
    zoom = 1 / lc.tan(fov_y / 2)
    depth = lc.where(zero_to_one, 1, 2) / (near / far - 1)
    return matrix_of(
        [
            [zoom / aspect, 0, 0, 0],
            [0, zoom, 0, 0],
            [0, 0, depth + lc.where(zero_to_one, 0, 1), depth * near],
            [0, 0, -1, 0],
        ]
    )


def _operands(function: str, m: Any, **vector: Any) -> tuple[Any, Any]:
    if not isinstance(m, Matrix) or (m._height_, m._width_) not in ((3, 3), (3, 4), (4, 4)):
        raise TypeError(
            f"{function} takes a 4x4, 3x4 or 3x3 matrix first, not {noun(m)}; "
            "lc.float4x4(array) converts an array, and lc.rotation(q) a quaternion"
        )
    (v,) = vectors(function, m, **vector)
    return Matrix.__class_getitem__((precision(v), m._height_, m._width_))(m), v


def transform_point(m: Matrix[Any, Any, Any], p: Any) -> Any:
    """The image of a point. A 4x4 matrix may be a projection, so the result is divided by its w."""
    m, p = _operands("lc.transform_point()", m, p=p)
    image = m @ vector_of([*p, 1][: len(m)])
    return image.xyz / image.w if len(image) == 4 else image


def transform_vector(m: Matrix[Any, Any, Any], v: Any) -> Any:
    """The image of a difference of points under an affine matrix. It is not normalised."""
    m, v = _operands("lc.transform_vector()", m, v=v)
    return m[:3, :3] @ v


def transform_normal(m: Matrix[Any, Any, Any], n: Any) -> Any:
    """The unit normal of a surface after the affine matrix `m` has moved it. What was outside stays so."""
    m, n = _operands("lc.transform_normal()", m, n=n)
    linear = m[:3, :3]
    a, b, c = linear / lc.detach(lc.max(*(abs(entry) for column in linear for entry in column)))
    # The cofactors are the inverse transpose times the determinant, and exist for a singular matrix too.
    image = n.x * cross(b, c) + n.y * cross(c, a) + n.z * cross(a, b)
    return unit(lc.where(dot(a, cross(b, c)) < 0, -image, image))
