"""OBJ's material libraries, translated to the metallic-roughness model."""

import codecs
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.scenes.model import Material
from luisa_lang.graphics.media.scenes.source import Source, beside

_NUMBER = r"\s+[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?=\s)"
_OPTION = re.compile(rf"(-[a-z]+)((?:{_NUMBER})+|\s+\S+)\s+", re.IGNORECASE)
_MAPS = {"map_kd": "base_color_texture", "map_ke": "emission_texture", "norm": "normal_texture"}
_OTHER_MAPS = ("map_d", "map_bump", "bump", "disp", "map_ks", "map_ns", "map_pr", "map_pm")
# The values of `illum` that ask for ray-traced reflection alone, and for refraction.
_MIRRORS, _GLASSES = (3, 5), (4, 6, 7, 9)


def text_of(path: Path) -> str:
    """Bytes that are not UTF-8 can only be in names and comments, and are kept as file names keep them."""
    with path.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise ValueError(f"{path.name} is in UTF-16; save it as UTF-8")
    return path.read_text("utf-8-sig", "surrogateescape")


def read_libraries(source: Source, statements: list[str], used: set[str]) -> dict[str, Material]:
    """A material for each name that is used. `statements` has what follows each `mtllib`."""
    materials: dict[str, Material] = {}
    for library in _library_files(source, statements):
        for name, entries in _definitions(library).items():
            if name in used and name not in materials:
                try:
                    materials[name] = _material(source, library, name, entries)
                except ValueError as error:
                    raise ValueError(f"in the material {name!r} of {library.name}: {error}") from None
    if undefined := sorted(used - materials.keys() - {""}):
        source.warn(f"no MTL file defines {', '.join(map(repr, undefined))}, so plain grey is used")
    return {name: materials.get(name) or Material(name) for name in used}


def _library_files(source: Source, statements: list[str]) -> list[Path]:
    # One statement may name several files, and a name may have spaces.
    names = [name for text in statements for name in re.split(r'(?i)(?<=\.mtl)"?\s+', text)]
    paths = [beside(source.path, name.strip('"')) for name in dict.fromkeys(names)]
    for path in paths:
        if not path.is_file():
            source.warn(f"the material library {path} is missing")
    return [path for path in paths if path.is_file()]


def _definitions(library: Path) -> dict[str, dict[str, str]]:
    """Each material's statements. trimesh's reader would drop the textures' names, and bad colours."""
    definitions: dict[str, dict[str, str]] = {}
    entries: dict[str, str] = {}
    for keyword, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*\S)", text_of(library)):
        if keyword.lower() == "newmtl":
            entries = definitions[" ".join(rest.split())] = {}
        else:
            entries[keyword.lower()] = rest
    return definitions


def _material(source: Source, library: Path, name: str, entries: dict[str, str]) -> Material:
    def color(keyword: str, default: float) -> NDArray[np.float32]:
        values = [float(word) for word in entries.get(keyword, str(default)).partition("#")[0].split()]
        if len(values) not in (1, 3):
            raise ValueError(f"{keyword} has {len(values)} numbers")
        if not np.isfinite(values).all():
            source.warn(f"the {keyword} of the material {name!r} is left out, as it is not finite")
            values = [default]
        return np.full(3, values, np.float32)

    def number(keyword: str, default: float) -> float:
        return float(color(keyword, default).mean(dtype=np.float64))

    material = Material(name, color("kd", 1 if "map_kd" in entries else 0.8))
    material.emission = color("ke", 1 if "map_ke" in entries else 0)
    material.ior = number("ni", 1.5)
    # Some writers mean opacity by Tr, and none means that a surface cannot be seen at all.
    material.alpha = number("d", 1 - number("tr", 0) or 1)
    # The GGX lobe as wide as Phong's has alpha = sqrt(2 / (exponent + 2)), and alpha is roughness squared.
    material.roughness = number("pr", (2 / (max(number("ns", 0), 0) + 2)) ** 0.25)
    material.metallic = number("pm", 0)
    model, specular = number("illum", 2), color("ks", 0)
    if model in _MIRRORS and "pm" not in entries and specular.max() > material.base_color.max():
        material.metallic, material.base_color = 1.0, specular
    elif model in _GLASSES and material.alpha < 1 and material.ior > 1:
        material.transmission, material.alpha = 1 - material.alpha, 1.0
    elif model == 7:
        material.transmission, material.base_color = 1.0, np.ones(3, np.float32)
    material.alpha_mode = "blend" if material.alpha < 1 else "opaque"
    for keyword, attribute in _MAPS.items():
        if keyword in entries:
            setattr(material, attribute, _texture(source, library, material, keyword, entries[keyword]))
    for keyword in _OTHER_MAPS:
        if keyword in entries:
            source.warn(f"its {keyword} textures are left out")
    return material


def _texture(source: Source, library: Path, material: Material, keyword: str, text: str) -> Any:
    while option := _OPTION.match(text):
        text, flag, values = text[option.end() :], option[1], option[2].split()
        if flag == "-clamp":
            material.wrap = ("clamp", "clamp") if values == ["on"] else material.wrap
        elif flag == "-bm":
            material.normal_scale = float(values[0])
        elif flag in ("-s", "-o") and any(float(value) != (flag == "-s") for value in values[:2]):
            source.warn(f"the texture transform {option[0].strip()!r} of {material.name!r} is not applied")
    name = text.strip('"')
    return source.texture(beside(library, name), repr(name), srgb=keyword != "norm")
