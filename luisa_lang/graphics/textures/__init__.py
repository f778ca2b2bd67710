"""Filtered, mipmapped and differentiable textures, written in the language."""

from luisa_lang.extend import skip_arithmetic_checks
from luisa_lang.graphics.textures.texture import Texture2D, Texture3D

__all__ = ["Texture2D", "Texture3D"]

skip_arithmetic_checks(__name__)
