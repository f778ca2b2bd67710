"""PLY. We take trimesh's tables as they are stored, since its meshes lose normals and colours at seams."""

import codecs
import io
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.pixels import decoded_colors
from luisa_lang.graphics.media.scenes.model import (
    Material,
    Scene,
    checked_mesh,
    linear_colors,
    require_indices,
    scene_in_place,
)
from luisa_lang.graphics.media.scenes.polygons import strip_triangles, triangulate
from luisa_lang.graphics.media.scenes.source import Source, beside

_Table = dict[str, NDArray[Any]]
_UV_NAMES = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")


def read_ply(source: Source) -> Scene:
    header, elements = _load(source)
    vertex, face, strips = (_table(elements, name) for name in ("vertex", "face", "tristrips"))
    if strips and not face:
        rows = [strip_triangles(row.astype(np.int64)) for row in strips["vertex_indices"]]
        face = {"vertex_indices": np.concatenate(rows)}
    elif strips:
        source.warn("its triangle strips are left out, as it also has faces")
    if elements.get("edge", {}).get("length"):
        source.warn("its edges are left out")
    if not face:
        return scene_in_place([])
    corners, sizes = _lists(face["vertex_index" if "vertex_index" in face else "vertex_indices"])
    corners = corners.astype(np.int64)
    positions = np.column_stack([vertex[axis] for axis in "xyz"])
    require_indices(corners, len(positions))
    triangles = triangulate(positions[corners].astype(np.float64), sizes)
    normals, colors = _columns(vertex, "nx ny nz"), _colors(vertex)
    uvs, face_colors = _columns(vertex, *_UV_NAMES), _colors(face)
    if "texcoord" in face or (face_colors is not None and colors is None):
        # Faces disagree about a vertex that they share, so each corner gets its own.
        positions = positions[corners]
        normals, uvs, colors = (None if each is None else each[corners] for each in (normals, uvs, colors))
        if "texcoord" in face:
            uvs = _lists(face["texcoord"])[0].reshape(-1, 2)
        if face_colors is not None and colors is None:
            colors = face_colors.repeat(sizes, axis=0)
    else:
        triangles = corners[triangles]
    uvs = None if uvs is None else uvs * (1, -1) + (0, 1)
    material = _material(source, header, has_colors=colors is not None)
    return scene_in_place([checked_mesh("", material, positions, triangles, normals, uvs, colors)])


def _load(source: Source) -> tuple[bytes, dict[str, Any]]:
    data = source.path.read_bytes().removeprefix(codecs.BOM_UTF8)
    header, end, body = data.partition(b"end_header")
    if not end:
        raise ValueError("it has no PLY header that ends in end_header")
    # trimesh takes an empty line for a row, and needs UTF-8 even in comments.
    lines = [line for line in header.splitlines() if line.split()[:1] not in ([], [b"comment"])]
    if b"format ascii" in header:
        body = re.sub(rb"\n\s*\n", b"\n", body)
    file = io.BytesIO(b"\n".join([*lines, end + body]))
    try:
        loaded = require("trimesh.exchange.ply").load_ply(file, fix_texture=False, skip_materials=True)
    except ValueError as error:
        if "unexpected length" in str(error):
            raise ValueError(
                "either its data is not as long as its header says, or it is binary and mixes polygons of "
                "different sizes; in that case export it as ASCII, or with triangles only"
            ) from None
        raise
    return header, loaded["metadata"]["_ply_raw"]


def _table(elements: dict[str, Any], name: str) -> _Table:
    element = elements.get(name, {})
    if not element.get("length"):
        return {}
    data = element["data"]
    table = dict(data) if isinstance(data, dict) else {key: data[key] for key in data.dtype.names}
    for key, column in table.items():
        if column.dtype.names:  # a binary list has its length before its items
            table[key] = column["f1"]
        elif element["length"] == 1:
            table[key] = column.reshape(1, -1)
        if len(table[key]) != element["length"]:
            raise ValueError(f"it is cut short: it has {len(column)} of {element['length']} {name} rows")
    return table


def _lists(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """All rows' items one after another, and how many each row has."""
    if column.dtype == object:
        return np.concatenate(list(column)), np.array([len(row) for row in column])
    return column.ravel(), np.full(len(column), column.size // len(column))


def _columns(table: _Table, *spellings: str) -> NDArray[Any] | None:
    for names in map(str.split, spellings):
        if all(name in table for name in names):
            return np.column_stack([table[name] for name in names])
    return None


def _colors(table: _Table) -> NDArray[Any] | None:
    colors = _columns(table, "red green blue", "diffuse_red diffuse_green diffuse_blue")
    if colors is None:
        return None
    if colors.dtype.kind == "f":
        return linear_colors(colors)
    return decoded_colors(colors / (65535 if colors.dtype.itemsize == 2 else 255))


def _material(source: Source, header: bytes, has_colors: bool) -> Material:
    names = [os.fsdecode(name) for name in re.findall(rb"(?im)^\s*comment\s+TextureFile\s+(.*\S)", header)]
    material = Material()
    if len(names) == 1:
        material.base_color_texture = source.texture(beside(source.path, names[0]), repr(names[0]), srgb=True)
    elif names:
        source.warn(f"its {len(names)} textures are left out, as only one is supported")
    if has_colors or material.base_color_texture is not None:
        material.base_color[:] = 1
    return material
