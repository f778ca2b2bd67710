"""glTF and GLB: each primitive becomes a mesh, and each node that uses it an instance."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.scenes.gltf_document import Document
from luisa_lang.graphics.media.scenes.gltf_geometry import TRIANGLES, decode
from luisa_lang.graphics.media.scenes.gltf_materials import Mapping, read_material
from luisa_lang.graphics.media.scenes.model import Material, Scene, SceneMesh, checked_mesh
from luisa_lang.graphics.media.scenes.source import Source


def read_gltf(source: Source) -> Scene:
    document = Document(source)
    numbers: dict[tuple[int, int], int] = {}  # ours, for glTF's numbers of a mesh and its primitive
    primitives: list[dict[str, Any]] = []
    names, instances = [], []
    for node, transform in _placed_meshes(document):
        mesh = document.item("meshes", node["mesh"])
        if "skin" in node:
            source.warn("its skins are not applied, so skinned meshes are in their bind pose")
        if any(node.get("weights", mesh.get("weights", []))):
            source.warn("its morph targets are not applied")
        for index, primitive in enumerate(mesh["primitives"]):
            if primitive.get("mode", TRIANGLES) < TRIANGLES:
                source.warn(f"its {'lines' if primitive['mode'] else 'points'} are left out")
            elif _corner_count(document, primitive) >= 3:
                if (node["mesh"], index) not in numbers:
                    numbers[node["mesh"], index] = len(primitives)
                    primitives.append(primitive)
                    names.append(mesh.get("name", ""))
                instances.append((numbers[node["mesh"], index], transform.astype(np.float32)))
    material = functools.cache(functools.partial(read_material, document))
    meshes = [
        _mesh(source, name, arrays, *material(primitive.get("material")))
        for name, primitive, arrays in zip(names, primitives, decode(document, primitives), strict=True)
    ]
    return Scene(meshes, instances)


def _corner_count(document: Document, primitive: dict[str, Any]) -> int:
    positions = primitive["attributes"].get("POSITION")
    if positions is None:
        return 0
    return int(document.item("accessors", primitive.get("indices", positions))["count"])


def _placed_meshes(document: Document) -> Iterator[tuple[dict[str, Any], NDArray[Any]]]:
    """The default scene's nodes that have a mesh, with their transforms to the world."""
    if not document.json.get("scenes"):
        # Such a file is a library of meshes, which is most useful with all of them in it.
        yield from (({"mesh": number}, np.eye(4)) for number in range(len(document.json.get("meshes", []))))
        return
    roots = document.item("scenes", document.json.get("scene", 0)).get("nodes", [])
    pending: list[tuple[int, Any, tuple[int, ...]]] = [(number, np.eye(4), ()) for number in reversed(roots)]
    while pending:
        number, parent, ancestors = pending.pop()
        if number in ancestors:
            raise ValueError(f"node {number} is its own ancestor")
        node = document.item("nodes", number)
        transform = parent @ _local_transform(node)
        if "mesh" in node and transform[:3, :3].any():  # a scale of zero is how glTF hides a node
            yield node, transform
        pending += [(child, transform, (*ancestors, number)) for child in reversed(node.get("children", []))]


def _local_transform(node: dict[str, Any]) -> Any:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    x, y, z, w = node.get("rotation", (0, 0, 0, 1))
    transform = require("trimesh.transformations").quaternion_matrix([w, x, y, z])
    transform[:3, :3] *= node.get("scale", (1, 1, 1))
    transform[:3, 3] = node.get("translation", (0, 0, 0))
    return transform


def _mesh(
    source: Source, name: str, arrays: dict[str, Any], material: Material, mapping: Mapping
) -> SceneMesh:
    uvs, colors = arrays.get(f"TEXCOORD_{mapping.uv_set}"), arrays.get("COLOR_0")
    if colors is not None and material.alpha_mode != "opaque" and (colors[:, 3:] < 1).any():
        source.warn("the alpha of its vertex colours is left out")
    return checked_mesh(
        name,
        material,
        arrays["POSITION"],
        arrays["triangles"],
        arrays.get("NORMAL"),
        None if uvs is None else mapping.apply(uvs),
        None if colors is None else colors[:, :3],
    )
