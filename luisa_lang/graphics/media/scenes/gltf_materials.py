"""glTF's materials. They are read from the JSON, as trimesh rounds their colours and drops extensions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.scenes.gltf_document import Document
from luisa_lang.graphics.media.scenes.model import Material

_WRAPS = {10497: "repeat", 33071: "clamp", 33648: "mirror"}


@dataclass(frozen=True)
class Mapping:
    """Which set of texture coordinates a texture uses, and their transform."""

    uv_set: int = 0
    offset: tuple[float, ...] = (0, 0)
    rotation: float = 0
    scale: tuple[float, ...] = (1, 1)

    def apply(self, uvs: NDArray[Any]) -> Any:
        cos, sin = np.cos(self.rotation), np.sin(self.rotation)
        return (uvs * self.scale) @ np.array([[cos, -sin], [sin, cos]]) + self.offset


def read_material(document: Document, number: int | None) -> tuple[Material, Mapping]:
    """The material, and the mapping that its meshes' texture coordinates must follow."""
    entry = {} if number is None else document.item("materials", number)
    name, extensions = entry.get("name", ""), entry.get("extensions", {})
    pbr = entry.get("pbrMetallicRoughness", {})
    glossy = extensions.get("KHR_materials_pbrSpecularGlossiness")
    # The author's own fallback keeps the colour of metals, but some exporters write one without colours.
    if glossy and ("baseColorTexture" if "diffuseTexture" in glossy else "baseColorFactor") not in pbr:
        document.source.warn("its KHR_materials_pbrSpecularGlossiness materials lose their specular colour")
        pbr = {
            "baseColorFactor": glossy.get("diffuseFactor", [1, 1, 1, 1]),
            "baseColorTexture": glossy.get("diffuseTexture"),
            "metallicFactor": 0,
            "roughnessFactor": 1 - glossy.get("glossinessFactor", 1),
        }
    glass = extensions.get("KHR_materials_transmission", {})
    strength = extensions.get("KHR_materials_emissive_strength", {}).get("emissiveStrength", 1)
    red, green, blue, alpha = pbr.get("baseColorFactor", [1, 1, 1, 1])
    material = Material(
        name,
        base_color=np.array([red, green, blue], np.float32),
        metallic=float(pbr.get("metallicFactor", 1)),
        roughness=float(pbr.get("roughnessFactor", 1)),
        emission=np.array(entry.get("emissiveFactor", [0, 0, 0]), np.float32) * strength,
        transmission=float(glass.get("transmissionFactor", 0)),
        ior=float(extensions.get("KHR_materials_ior", {}).get("ior", 1.5)),
        alpha=float(alpha),
        alpha_mode=entry.get("alphaMode", "OPAQUE").lower(),
        alpha_cutoff=float(entry.get("alphaCutoff", 0.5)),
        double_sided=entry.get("doubleSided", False),
        normal_scale=float(entry.get("normalTexture", {}).get("scale", 1)),
    )
    references = {
        "base_color_texture": pbr.get("baseColorTexture"),
        "emission_texture": entry.get("emissiveTexture"),
        "metallic_roughness_texture": pbr.get("metallicRoughnessTexture"),
        "transmission_texture": glass.get("transmissionTexture"),
        "normal_texture": entry.get("normalTexture"),
    }
    return material, _add_textures(document, material, {key: ref for key, ref in references.items() if ref})


def _add_textures(document: Document, material: Material, references: dict[str, Any]) -> Mapping:
    """A mesh has one set of texture coordinates, so the first texture decides how all are mapped."""
    if not references:
        return Mapping()
    first = next(iter(references.values()))
    material.wrap = _wrap(document, first)
    for attribute, reference in references.items():
        label = f"{attribute} of the material {material.name!r}"
        texture = document.item("textures", reference["index"])
        image = texture.get("extensions", {}).get("EXT_texture_webp", texture).get("source")
        if _mapping(reference) != _mapping(first):
            document.source.warn(f"the {label} is left out: it has its own texture transform or coordinates")
        elif image is None:
            document.source.warn(f"the {label} is left out: it has no PNG, JPEG or WebP image")
        else:
            if _wrap(document, reference) != material.wrap:
                document.source.warn(f"the {label} loses its own wrap mode")
            srgb = attribute in ("base_color_texture", "emission_texture")
            setattr(material, attribute, document.source.texture(document.image(image), label, srgb))
    return _mapping(first)


def _mapping(reference: dict[str, Any]) -> Mapping:
    transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
    return Mapping(
        transform.get("texCoord", reference.get("texCoord", 0)),
        tuple(transform.get("offset", (0, 0))),
        transform.get("rotation", 0),
        tuple(transform.get("scale", (1, 1))),
    )


def _wrap(document: Document, reference: dict[str, Any]) -> tuple[str, str]:
    texture = document.item("textures", reference["index"])
    sampler = document.item("samplers", texture["sampler"]) if "sampler" in texture else {}
    return _WRAPS[sampler.get("wrapS", 10497)], _WRAPS[sampler.get("wrapT", 10497)]
