"""Chooses a scene's reader, and reports what went wrong in the same way for all formats."""

import os
import warnings
from pathlib import Path

import numpy as np

from luisa_lang.graphics.media.scenes.gltf import read_gltf
from luisa_lang.graphics.media.scenes.model import Scene
from luisa_lang.graphics.media.scenes.obj import read_obj
from luisa_lang.graphics.media.scenes.ply import read_ply
from luisa_lang.graphics.media.scenes.source import Source

_READERS = {".obj": read_obj, ".ply": read_ply, ".gltf": read_gltf, ".glb": read_gltf}


def read_scene(path: str | os.PathLike[str], *, raw_textures: bool = False) -> Scene:
    """The triangles, materials and instances of an OBJ, PLY, glTF or GLB file.

    A warning names each thing that is left out. Textures are linear f32, or with `raw_textures` as stored.
    """
    source = Source(Path(path), raw_textures)
    reader = _READERS.get(source.path.suffix.lower())
    if reader is None:
        raise ValueError(f"cannot read {path}: the name must end in .obj, .ply, .gltf or .glb")
    try:
        scene = reader(source)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except KeyError as error:
        raise ValueError(f"cannot read {path}: the entry {error} is missing or unknown") from error
    except (AssertionError, AttributeError, IndexError, OverflowError, TypeError) as error:
        # Neither trimesh nor our readers validate a file's structure before they use it.
        raise ValueError(f"cannot read {path}, which is malformed: {error!r}") from error
    if not any(len(mesh.triangles) for mesh in scene.meshes):
        causes = "; ".join(source.losses) or "it is empty, or has only points"
        raise ValueError(f"cannot read {path}, which has no triangles: {causes}")
    for mesh in scene.meshes:
        if mesh.uvs is None and mesh.material.base_color_texture is not None:
            source.warn(f"the mesh {mesh.name!r} has a texture, but no texture coordinates")
        if mesh.normals is not None and not np.take(mesh.normals.any(axis=1), mesh.triangles).all():
            source.warn(f"the normals of the mesh {mesh.name!r} are left out, as some are zero or not finite")
            mesh.normals = None
        for label, array, neutral in (("colours", mesh.colors, 1), ("texture coordinates", mesh.uvs, 0)):
            if array is not None and not (is_finite := np.isfinite(array)).all():
                source.warn(f"the {label} of the mesh {mesh.name!r} that are not finite become {neutral}")
                array[~is_finite] = neutral
    for loss in source.losses:
        warnings.warn(f"{path}: {loss}", stacklevel=2)
    return scene
