"""Samples volumes, and extracts their surfaces."""

from luisa_lang.volumes.sampling import sample, sample_gradient
from luisa_lang.volumes.surfaces import isosurface, marching_cubes

__all__ = ["isosurface", "marching_cubes", "sample", "sample_gradient"]
