"""What a scene consists of, whichever format it came from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.pixels import decoded_colors


@dataclass(eq=False)
class Material:
    """glTF's metallic-roughness model, in linear light. A texture is RGBA, and multiplies its factor."""

    name: str = ""
    base_color: NDArray[np.float32] = field(default_factory=lambda: np.full(3, 0.8, np.float32))
    metallic: float = 0.0
    roughness: float = 1.0
    emission: NDArray[np.float32] = field(default_factory=lambda: np.zeros(3, np.float32))
    transmission: float = 0.0
    ior: float = 1.5
    alpha: float = 1.0
    alpha_mode: str = "opaque"  # or "mask", or "blend"
    alpha_cutoff: float = 0.5
    double_sided: bool = True
    base_color_texture: NDArray[Any] | None = None
    emission_texture: NDArray[Any] | None = None
    metallic_roughness_texture: NDArray[Any] | None = None  # roughness is green, and metallic is blue
    transmission_texture: NDArray[Any] | None = None  # red
    normal_texture: NDArray[Any] | None = None
    normal_scale: float = 1.0
    wrap: tuple[str, str] = ("repeat", "repeat")  # along u and v; or "clamp", or "mirror"


@dataclass(eq=False)
class SceneMesh:
    """Triangles of one material. `normals`, `uvs` and `colors` have a row for each vertex."""

    vertices: NDArray[np.float32]
    triangles: NDArray[np.int32]
    normals: NDArray[np.float32] | None = None
    uvs: NDArray[np.float32] | None = None  # v = 0 is an image's row 0
    colors: NDArray[np.float32] | None = None  # linear RGB, which multiplies the base colour
    material: Material = field(default_factory=Material)
    name: str = ""


@dataclass(eq=False)
class Scene:
    """Meshes, and where they stand. An instance is a mesh's number and a 4x4 matrix, indexed by row first."""

    meshes: list[SceneMesh]
    instances: list[tuple[int, NDArray[np.float32]]]

    def bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The lowest and the highest corner of the box around all instances."""
        corners = []
        for number, transform in self.instances:
            placed = self.meshes[number].vertices @ transform[:3, :3].T + transform[:3, 3]
            corners += [placed.min(axis=0), placed.max(axis=0)]
        return np.min(corners, axis=0), np.max(corners, axis=0)


def scene_in_place(meshes: list[SceneMesh]) -> Scene:
    """A scene that has each mesh once, untransformed."""
    return Scene(meshes, [(number, np.eye(4, dtype=np.float32)) for number in range(len(meshes))])


def checked_mesh(
    name: str, material: Material, vertices: Any, triangles: Any, normals: Any, uvs: Any, colors: Any
) -> SceneMesh:
    """A mesh of new arrays with the promised types, which a kernel can index without checks."""
    vertices, normals, uvs, colors = (
        None if array is None else np.array(array, np.float32, order="C")
        for array in (vertices, normals, uvs, colors)
    )
    for label, array, columns in [
        ("positions", vertices, 3),
        ("normals", normals, 3),
        ("texture coordinates", uvs, 2),
        ("colours", colors, 3),
    ]:
        if array is not None and array.shape != (len(vertices), columns):
            raise ValueError(
                f"the mesh {name!r} has {len(vertices)} vertices, but {label} of the shape {array.shape}"
            )
    require_indices(triangles, len(vertices))
    if not np.isfinite(vertices).all():
        raise ValueError(f"the mesh {name!r} has a position that is infinite or NaN")
    if normals is not None:
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        is_usable = np.isfinite(lengths) & (lengths > 0)
        normals = np.divide(normals, lengths, out=np.zeros_like(normals), where=is_usable)
    return SceneMesh(vertices, np.array(triangles, np.int32, order="C"), normals, uvs, colors, material, name)


def linear_colors(srgb: NDArray[Any]) -> NDArray[Any]:
    """Floats of OBJ and PLY files go up to 1 or to 255, and only their values tell which."""
    return decoded_colors(srgb / 255 if (srgb[np.isfinite(srgb)] > 1.001).any() else srgb)


def require_indices(indices: NDArray[Any], vertex_count: int) -> None:
    outside = indices[(indices < 0) | (indices >= vertex_count)]
    if outside.size:
        raise ValueError(f"a face uses the vertex {outside[0]}, but there are only {vertex_count}")
