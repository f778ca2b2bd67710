"""Ray queries and other searches over meshes, instances and the user's own boxes."""

from luisa_lang import extend
from luisa_lang.graphics.rays.accel import Accel
from luisa_lang.graphics.rays.bvh import Bvh
from luisa_lang.graphics.rays.mesh import Mesh
from luisa_lang.graphics.rays.queries import Hit, SurfacePoint

__all__ = ["Accel", "Bvh", "Hit", "Mesh", "SurfacePoint"]

extend.skip_arithmetic_checks(__name__)
