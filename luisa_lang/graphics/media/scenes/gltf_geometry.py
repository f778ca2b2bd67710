"""Has trimesh decode glTF's primitives.

It alters or drops the standard attributes, but hands over those whose names start with an underscore as
they are stored. So each attribute is asked for under such a name, and so are the parts of a sparse one.
"""

import io
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.scenes.gltf_document import Document
from luisa_lang.graphics.media.scenes.polygons import strip_triangles

TRIANGLES, STRIP, FAN = 4, 5, 6
_DRACO = "KHR_draco_mesh_compression"


def decode(document: Document, primitives: list[dict[str, Any]]) -> list[dict[str, NDArray[Any]]]:
    """Each primitive's attributes by their names in glTF, and its "triangles"."""
    accessors = list(document.json.get("accessors", []))
    requests = [_request(document, primitive, accessors) for primitive in primitives]
    buffers = {str(number): data for number, data in enumerate(document.buffers)}
    reduced = {
        "buffers": [{"uri": name} for name in buffers],
        "bufferViews": document.json.get("bufferViews", []),
        "accessors": accessors,
        "meshes": [{"name": str(number), "primitives": [each]} for number, each in enumerate(requests)],
    }
    file = io.BytesIO(json.dumps(reduced).encode())
    loaded = require("trimesh.exchange.gltf").load_gltf(file, resolver=buffers, skip_materials=True)
    return [
        _arrays(document, primitive, loaded["geometry"][str(number)]["vertex_attributes"])
        for number, primitive in enumerate(primitives)
    ]


def _accessors_of(primitive: dict[str, Any]) -> dict[str, int]:
    return {
        **primitive["attributes"],
        **({"indices": primitive["indices"]} if "indices" in primitive else {}),
    }


def _request(document: Document, primitive: dict[str, Any], accessors: list[Any]) -> dict[str, Any]:
    attributes = dict(primitive["attributes"])
    for name, number in _accessors_of(primitive).items():
        attributes[f"_{name}"] = number
        accessor = document.item("accessors", number)
        if sparse := accessor.get("sparse"):
            values = {"componentType": accessor["componentType"], "type": accessor["type"]}
            for part, form in (("indices", {"type": "SCALAR"}), ("values", values)):
                attributes[f"_{name} {part}"] = len(accessors)
                accessors.append({**sparse[part], **form, "count": sparse["count"]})
    # As a strip, any number of corners is accepted. The triangles are formed afterwards.
    request = {**primitive, "attributes": attributes, "mode": STRIP, "extensions": {}}
    if draco := primitive.get("extensions", {}).get(_DRACO):
        require("DracoPy")  # without it, trimesh gives zeros
        request["extensions"] = {_DRACO: draco}
    return request


def _arrays(document: Document, primitive: dict[str, Any], stored: dict[str, Any]) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name, number in _accessors_of(primitive).items():
        accessor, array = document.item("accessors", number), stored[f"_{name}"]
        if "sparse" in accessor:
            array = array.copy()
            array[stored[f"_{name} indices"].ravel()] = stored[f"_{name} values"]
        if accessor.get("normalized") and array.dtype.kind in "iu":
            array = np.maximum(array / np.iinfo(array.dtype).max, -1)
        arrays[name] = array
    if _DRACO in primitive.get("extensions", {}) and not arrays["POSITION"].any():
        raise ValueError("its Draco data could not be decoded")
    corners = arrays.pop("indices", np.arange(len(arrays["POSITION"]))).ravel()
    return {**arrays, "triangles": _triangles(corners, primitive.get("mode", TRIANGLES))}


def _triangles(corners: NDArray[Any], mode: int) -> NDArray[Any]:
    if mode == TRIANGLES:
        if len(corners) % 3:
            raise ValueError(f"a list of triangles has {len(corners)} corners, which is no multiple of 3")
        return corners.reshape(-1, 3)
    if mode == FAN:
        return np.stack(np.broadcast_arrays(corners[:1], corners[1:-1], corners[2:]), axis=1)
    return strip_triangles(corners.astype(np.int64))
