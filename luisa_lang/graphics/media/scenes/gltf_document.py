"""A glTF or GLB file's JSON, and the bytes that it refers to."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from luisa_lang.graphics.media.scenes.source import Source, beside

_UNDERSTOOD = {
    "EXT_texture_webp",
    "KHR_draco_mesh_compression",
    "KHR_materials_emissive_strength",
    "KHR_materials_ior",
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_transmission",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    "KHR_xmp_json_ld",
}


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        text, self._binary = _chunks(source.path.read_bytes())
        try:
            self.json: dict[str, Any] = json.loads(text)
        except ValueError as error:
            raise ValueError(f"it is neither GLB nor JSON ({error})") from None
        version = str(self.json["asset"]["version"])
        if not version.startswith("2"):
            raise ValueError(f"it is glTF {version}, and only glTF 2 is supported")
        self._check_extensions()
        self.buffers = [self._buffer(entry) for entry in self.json.get("buffers", [])]
        for number, view in enumerate(self.json.get("bufferViews", [])):
            if view.get("byteOffset", 0) + view["byteLength"] > len(self.buffers[view["buffer"]]):
                raise ValueError(f"buffer view {number} reaches past the end of its buffer")

    def item(self, kind: str, number: int) -> dict[str, Any]:
        items: list[dict[str, Any]] = self.json.get(kind, [])
        if not 0 <= number < len(items):
            raise ValueError(f"it refers to number {number} of its {kind}, but has {len(items)}")
        return items[number]

    def image(self, number: int) -> Path | bytes:
        entry = self.item("images", number)
        if "uri" in entry:
            return self._resolve(entry["uri"])
        view = self.item("bufferViews", entry["bufferView"])
        start = view.get("byteOffset", 0)
        data: bytes = self.buffers[view["buffer"]]
        return data[start : start + view["byteLength"]]

    def _check_extensions(self) -> None:
        if required := sorted(set(self.json.get("extensionsRequired", [])) - _UNDERSTOOD):
            raise ValueError(f"it requires {', '.join(required)}, which is not supported; export it without")
        if ignored := sorted(set(self.json.get("extensionsUsed", [])) - _UNDERSTOOD):
            self.source.warn(f"what it describes with {', '.join(ignored)} is left out")

    def _buffer(self, entry: dict[str, Any]) -> bytes:
        content = self._resolve(entry["uri"]) if "uri" in entry else self._binary
        data = content.read_bytes() if isinstance(content, Path) else content
        if len(data) < entry["byteLength"]:
            raise ValueError(f"a buffer is cut short: it has {len(data)} of {entry['byteLength']} bytes")
        return data

    def _resolve(self, uri: str) -> Path | bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        if urlsplit(uri).netloc:
            raise ValueError(f"it refers to {uri}, and nothing is downloaded; put that file beside it")
        return beside(self.source.path, unquote(uri))


def _chunks(data: bytes) -> tuple[bytes, bytes]:
    """The JSON, and the buffer that follows it in a GLB file."""
    if not data.startswith(b"glTF"):
        return data, b""
    version, length, json_length = struct.unpack("<3I", data[4:16].ljust(12, b"\xff"))
    if len(data) < length:
        raise ValueError(f"it is cut short after {len(data)} bytes")
    if version != 2:
        raise ValueError(f"it is glTF {version}, and only glTF 2 is supported")
    return data[20 : 20 + json_length], data[28 + json_length : length]
