"""Wavefront OBJ.

trimesh silently misreads tabs, indented lines, negative indices between objects and faces of mixed forms.
So it is given a tidied text: vertices first, then triangles with absolute indices, in uniform groups.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.scenes.model import (
    Material,
    Scene,
    SceneMesh,
    checked_mesh,
    linear_colors,
    scene_in_place,
)
from luisa_lang.graphics.media.scenes.mtl import read_libraries, text_of
from luisa_lang.graphics.media.scenes.polygons import triangulate
from luisa_lang.graphics.media.scenes.source import Source

_COMMENT = re.compile(r"(^|\s)#.*")
_KINDS = ("v", "vt", "vn")  # in the order of a corner's indices
_LEFT_OUT = {"l": "lines", "p": "points", "curv": "free-form curves", "surf": "free-form surfaces"}


@dataclass
class _Group:
    """The faces that share an object, a material and the form of their corners."""

    name: str
    material: str
    corners: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)


@dataclass
class _Statements:
    numbers: dict[str, list[list[float]]] = field(default_factory=lambda: {kind: [] for kind in _KINDS})
    groups: dict[tuple[str, str, tuple[int, bool]], _Group] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)


def read_obj(source: Source) -> Scene:
    statements = _sorted_statements(source)
    groups = list(statements.groups.values())
    if not groups:
        return scene_in_place([])
    _drop_undefined(source, statements)
    text = io.StringIO("\n".join(_tidied(statements)))
    loaded = require("trimesh.exchange.obj").load_obj(text, skip_materials=True, split_objects=True)
    materials = read_libraries(source, statements.libraries, {group.material for group in groups})
    return scene_in_place(
        [
            _mesh(group, loaded["geometry"][str(number)], materials[group.material])
            for number, group in enumerate(groups)
            if str(number) in loaded["geometry"]  # a polygon without area may leave no triangle
        ]
    )


def _sorted_statements(source: Source) -> _Statements:
    statements = _Statements()
    name = material = ""
    for number, line in enumerate(text_of(source.path).replace("\\\n", " ").split("\n"), 1):
        keyword, *words = (_COMMENT.sub("", line) if "#" in line else line).split() or [""]
        try:
            if keyword in _KINDS:
                values = [*map(float, words), 0.0][:2] if keyword == "vt" else [*map(float, words)]
                if len(words) < (1 if keyword == "vt" else 3):
                    raise ValueError("it has too few numbers")
                statements.numbers[keyword].append(values)
            elif keyword == "f" and len(words) >= 3:
                corners = [_absolute(word, statements) for word in words]
                forms = {(corner.count("/"), "//" in corner) for corner in corners}
                if len(forms) > 1:
                    raise ValueError("only some of its corners have a normal or a texture coordinate")
                group = statements.groups.setdefault((name, material, forms.pop()), _Group(name, material))
                group.corners += corners
                group.sizes.append(len(corners))
        except ValueError as error:
            raise ValueError(f"line {number} is {line.strip()[:80]!r}: {error}") from None
        if keyword == "o":
            name = " ".join(words)
        elif keyword == "usemtl":
            material = " ".join(line.split()[1:])  # names such as "Material #3" have no comment
        elif keyword == "mtllib":
            statements.libraries.append(line.strip()[len(keyword) :].strip())
        elif keyword == "f" and len(words) < 3:
            source.warn("its faces with fewer than three corners are left out")
        elif keyword in _LEFT_OUT:
            source.warn(f"its {_LEFT_OUT[keyword]} are left out")
    return statements


def _absolute(corner: str, statements: _Statements) -> str:
    """A negative index counts back from the vertices that have been read so far."""
    if "-" not in corner:
        return corner.rstrip("/")
    indices = corner.rstrip("/").split("/")
    return "/".join(
        str(int(index) + len(statements.numbers[kind]) + 1) if index.startswith("-") else index
        for index, kind in zip(indices, _KINDS, strict=False)
    )


def _drop_undefined(source: Source, statements: _Statements) -> None:
    """Some exporters index normals or texture coordinates without writing any."""
    for place, label in ((1, "texture coordinates"), (2, "normals")):
        for group in statements.groups.values():
            if any(group.corners[0].split("/")[place : place + 1]) and not statements.numbers[_KINDS[place]]:
                source.warn(f"its faces refer to {label}, but it has none")
                split = (corner.split("/") for corner in group.corners)
                group.corners = ["/".join([*old[:place], "", *old[place + 1 :]]).rstrip("/") for old in split]


def _tidied(statements: _Statements) -> Iterator[str]:
    vertices = statements.numbers["v"]
    has_colors = any(len(vertex) >= 6 for vertex in vertices)
    for vertex in vertices:
        color = vertex[3:6] if len(vertex) >= 6 else [1.0] * 3 * has_colors
        yield "v " + " ".join(map(repr, vertex[:3] + color))
    for kind in ("vt", "vn"):
        yield from (f"{kind} " + " ".join(map(repr, row[:3])) for row in statements.numbers[kind])
    positions = np.array([vertex[:3] for vertex in vertices])
    for number, group in enumerate(statements.groups.values()):
        yield f"o {number}"
        corners = group.corners
        for a, b, c in triangulate(positions[_vertex_indices(group, statements)], group.sizes).tolist():
            yield f"f {corners[a]} {corners[b]} {corners[c]}"


def _vertex_indices(group: _Group, statements: _Statements) -> Any:
    """Where each corner's position is. All indices are checked here, as trimesh wraps or drops bad ones."""
    kinds = [kind for kind, index in zip(_KINDS, group.corners[0].split("/"), strict=False) if index]
    words = " ".join(group.corners).replace("/", " ").split()
    indices = np.array(words, np.int64).reshape(len(group.corners), len(kinds))
    for kind, column in zip(kinds, indices.T, strict=True):
        count = len(statements.numbers[kind])
        if (outside := column[(column < 1) | (column > count)]).size:
            raise ValueError(f"a face uses {kind!r} number {outside[0]}, but the file has {count}, from 1 on")
    return indices[:, 0] - 1


def _mesh(group: _Group, loaded: dict[str, Any], material: Material) -> SceneMesh:
    uvs = getattr(loaded["visual"], "uv", None)
    colors = loaded.get("vertex_colors")
    if colors is not None:
        colors = linear_colors(colors)
        if not group.material:
            material = Material(base_color=np.ones(3, np.float32))  # so that the colours show as they are
    return checked_mesh(
        group.name or group.material,
        material,
        loaded["vertices"],
        loaded["faces"],
        loaded.get("vertex_normals"),
        None if uvs is None else uvs * (1, -1) + (0, 1),
        colors,
    )
