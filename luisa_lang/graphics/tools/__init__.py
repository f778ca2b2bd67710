"""The small things that a renderer needs: rotations, transforms, frames, samplers and noise."""

from luisa_lang.graphics.tools.distribution import Distribution
from luisa_lang.graphics.tools.gradient_noise import noise
from luisa_lang.graphics.tools.quaternion import Quaternion
from luisa_lang.graphics.tools.sobol_points import sobol
from luisa_lang.graphics.tools.surfaces import Frame, offset_ray_origin
from luisa_lang.graphics.tools.transforms import (
    look_at,
    perspective,
    rotation,
    scaling,
    transform_normal,
    transform_point,
    transform_vector,
    translation,
)

__all__ = [
    "Distribution", "Frame", "Quaternion", "look_at", "noise", "offset_ray_origin", "perspective", "rotation",
    "scaling", "sobol", "transform_normal", "transform_point", "transform_vector", "translation",
]  # fmt: skip
