"""What a ray needs where it meets a surface: a shading frame, and a safe place to start again."""

from typing import Any, Self

from luisa_lang import language as lc
from luisa_lang.extend import runs_natively, vector_of
from luisa_lang.graphics.tools.operands import precision, unit, vectors
from luisa_lang.graphics.tools.precision import FloatStruct, pair
from luisa_lang.language import double3, f32, f64, float3, struct
from luisa_lang.math.geometry import cross, dot, length_squared, normalize

runs_natively(__name__)

ROUNDING = {f32: 2.0**-24, f64: 2.0**-53}
"""The largest relative error of one operation."""


def perpendicular(normal: Any) -> Any:
    """A unit vector at a right angle to a unit vector (Duff et al., 2017). It jumps where z changes sign."""
    x, y, z = normal
    side = lc.where(z < 0, -1, 1)
    slope = x / (1 + side * z)
    return vector_of([1 - x * slope, -y * slope, -side * x])


class _Frame(FloatStruct):
    __slots__ = ()
    tangent: Any
    bitangent: Any
    normal: Any

    def __new__(cls, normal: Any = (0, 0, 1), tangent: Any = None) -> Self:
        hints = {} if tangent is None else {"tangent": tangent}
        z, *hinted = vectors("lc.Frame()", cls._kind_(0), normal=normal, **hints)
        z = unit(z)
        x = perpendicular(z)
        if hinted:
            across = cross(z, unit(hinted[0]))
            is_usable = length_squared(across) > (16 * ROUNDING[precision(z)]) ** 2
            x = normalize(lc.where(is_usable, cross(across, z), x))
        return cls._of_(*x, *cross(z, x), *z)

    def to_local(self, v: Any) -> Any:
        """The components of a world's vector along the tangent, the bitangent and the normal."""
        (v,) = vectors("Frame.to_local()", self.normal, v=v)
        return vector_of([dot(v, self.tangent), dot(v, self.bitangent), dot(v, self.normal)])

    def to_world(self, v: Any) -> Any:
        """The inverse of `to_local`."""
        (v,) = vectors("Frame.to_world()", self.normal, v=v)
        return v.x * self.tangent + v.y * self.bitangent + v.z * self.normal


@struct
class Frame(_Frame):
    """`Frame(normal, tangent=None)` is a right-handed orthonormal basis whose z axis is the normal."""

    tangent: float3
    bitangent: float3
    normal: float3


@struct
class _DoubleFrame(_Frame):
    tangent: double3
    bitangent: double3
    normal: double3


pair(Frame, _DoubleFrame)


def offset_ray_origin(position: Any, normal: Any) -> Any:
    """A point just off a surface, on the side of `normal`, from which a ray does not hit it again.

    Its derivative is that of `position`. A normal of zero leaves the position as it is.
    """
    position, normal = vectors("lc.offset_ray_origin()", position=position, normal=normal)
    direction = lc.where(lc.any(normal != 0), unit(lc.detach(normal)), 0)
    # Only errors along the normal matter. The 1 covers a point near zero whose vertices are further out.
    magnitude = 1 + dot(abs(direction), abs(lc.detach(position)))
    return position + direction * (256 * ROUNDING[precision(position)] * magnitude)
