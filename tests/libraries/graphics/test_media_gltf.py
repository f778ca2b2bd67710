"""glTF and GLB files, built here from a square of two triangles."""

import base64
import json
import struct

import numpy as np
import pytest

import luisa_lang as lc

pytest.importorskip("trimesh")
pytest.importorskip("OpenImageIO")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GREY = 0.2158605  # sRGB's 128
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)
COMPONENTS = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


class File:
    def __init__(self, folder):
        self.folder, self.data = folder, b""
        self.node, self.material, self.primitive = {"mesh": 0}, {}, {"material": 0}
        self.json = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [self.node],
            "meshes": [{"primitives": [self.primitive]}],
            "materials": [self.material],
            "accessors": [],
            "bufferViews": [],
        }
        self.attributes = self.primitive["attributes"] = {"POSITION": self.accessor(SQUARE)}
        self.primitive["indices"] = self.accessor(np.uint16([0, 1, 2, 0, 2, 3]))

    def add(self, kind, item):
        self.json.setdefault(kind, []).append(item)
        return len(self.json[kind]) - 1

    def view(self, data):
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.data += data + bytes(-len(data) % 4)
        return self.add("bufferViews", view)

    def accessor(self, array, **more):
        kind = "SCALAR" if array.ndim == 1 else f"VEC{array.shape[1]}"
        form = {"componentType": COMPONENTS[array.dtype.name], "type": kind, "count": len(array)}
        return self.add("accessors", {"bufferView": self.view(array.tobytes()), **form, **more})

    def texture(self, uri=None):
        lc.write_image(self.folder / "grey é.png", np.full((1, 1, 3), 128, np.uint8))
        image = {"uri": uri} if uri else {"bufferView": self.view((self.folder / "grey é.png").read_bytes())}
        self.attributes["TEXCOORD_0"] = self.accessor(SQUARE[:, :2])
        return {"index": self.add("textures", {"source": self.add("images", image)})}

    def read(self, form="glb"):
        uris = {
            "embedded": "data:;base64," + base64.b64encode(self.data).decode(),
            "beside": "a%20%C3%A9.bin",
        }
        self.json["buffers"] = [
            {"byteLength": len(self.data), **({"uri": uris[form]} if form in uris else {})}
        ]
        text = json.dumps(self.json).encode()
        path = self.folder / ("a.glb" if form == "glb" else "a.gltf")
        if form == "glb":
            text += b" " * (-len(text) % 4)
            body = struct.pack("<I4s", len(text), b"JSON") + text
            body += struct.pack("<I4s", len(self.data), b"BIN") + self.data
            path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
        else:
            path.write_bytes(b"\xef\xbb\xbf" + text)
            (self.folder / "a é.bin").write_bytes(self.data)
        return lc.read_scene(path)


@pytest.fixture
def file(tmp_path):
    return File(tmp_path)


@pytest.mark.parametrize("form", ["glb", "embedded", "beside"])
def test_materials(file, form):
    texture = file.texture("grey%20%C3%A9.png" if form == "beside" else None)
    file.material.update(
        pbrMetallicRoughness={"baseColorFactor": [0.001, 0.5, 1, 0.25], "baseColorTexture": texture},
        normalTexture=texture,
        emissiveFactor=[1, 0.5, 0],
        extensions={
            "KHR_materials_emissive_strength": {"emissiveStrength": 10},
            "KHR_materials_transmission": {"transmissionFactor": 0.75},
            "KHR_materials_ior": {"ior": 1.33},
        },
    )
    (mesh,) = file.read(form).meshes
    np.testing.assert_array_equal(mesh.vertices, SQUARE, strict=True)
    np.testing.assert_array_equal(mesh.triangles, np.int32([[0, 1, 2], [0, 2, 3]]), strict=True)
    np.testing.assert_array_equal(mesh.uvs, SQUARE[:, :2], strict=True)
    material = mesh.material
    np.testing.assert_allclose(material.base_color, [0.001, 0.5, 1])
    np.testing.assert_allclose(material.base_color_texture, [[[GREY] * 3 + [1]]], rtol=1e-5)
    np.testing.assert_allclose(material.normal_texture, [[[128 / 255] * 3 + [1]]], rtol=1e-5)
    assert material.emission.tolist() == [10, 5, 0]
    assert (material.metallic, material.alpha, material.transmission, material.ior) == (1, 0.25, 0.75, 1.33)


def test_specular_glossiness_gives_way_to_a_fallback_with_colours(file):
    glossy = {"diffuseFactor": [0, 0, 0, 1], "specularFactor": [1, 0.5, 0]}
    file.material["extensions"] = {"KHR_materials_pbrSpecularGlossiness": glossy}
    file.material["pbrMetallicRoughness"] = {"baseColorFactor": [1, 0.5, 0, 1]}
    gold = file.read().meshes[0].material
    assert (gold.base_color.tolist(), gold.metallic) == ([1, 0.5, 0], 1)
    glossy["diffuseTexture"] = file.texture()
    with pytest.warns(UserWarning, match="lose their specular colour"):
        assert file.read().meshes[0].material.base_color_texture is not None
    file.material["pbrMetallicRoughness"]["baseColorTexture"] = file.texture()
    assert file.read().meshes[0].material.metallic == 1


def test_a_scale_of_zero_hides_a_node_and_its_children(file):
    hidden = {"mesh": 0, "scale": [0, 0, 0], "children": [file.add("nodes", {"mesh": 0})]}
    file.node["children"] = [file.add("nodes", hidden)]
    assert len(file.read().instances) == 1


def test_instances_share_a_mesh_and_inherit_transforms(file):
    moved = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 5, 0, 0, 1]
    quarter_turn = [0, 0, 0.5**0.5, 0.5**0.5]
    file.node.update(translation=[0, 0, 7], rotation=quarter_turn, scale=[2, 1, 1], camera=0)
    file.node["children"] = [file.add("nodes", {"mesh": 0, "matrix": moved})]
    file.add("nodes", {"mesh": 0})  # in no scene
    scene = file.read()
    assert len(scene.meshes) == 1 and [number for number, _ in scene.instances] == [0, 0]
    expected = [[0, -1, 0, 0], [2, 0, 0, 10], [0, 0, 1, 7], [0, 0, 0, 1]]
    np.testing.assert_allclose(scene.instances[1][1], expected, atol=1e-6)
    np.testing.assert_allclose(scene.bounds(), [[-1, 0, 7], [0, 12, 7]], atol=1e-6)


@pytest.mark.parametrize("mode, triangles", [(5, [[0, 1, 2], [1, 3, 2]]), (6, [[0, 1, 2], [0, 2, 3]])])
def test_strips_and_fans(file, mode, triangles):
    del file.primitive["indices"]
    file.primitive["mode"] = mode
    assert file.read().meshes[0].triangles.tolist() == triangles


def test_sparse_accessors(file):
    file.json["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": file.view(b"\2"), "componentType": 5121},
        "values": {"bufferView": file.view(np.float32([7, 8, 9]).tobytes())},
    }
    assert file.read().meshes[0].vertices.tolist() == [[0, 0, 0], [1, 0, 0], [7, 8, 9], [0, 1, 0]]


def test_normalised_integers(file):
    file.attributes["COLOR_0"] = file.accessor(np.uint8([[51, 0, 255, 255]] * 4), normalized=True)
    file.attributes["TEXCOORD_0"] = file.accessor(np.int16([[-32768, 32767]] * 4), normalized=True)
    (mesh,) = file.read().meshes
    np.testing.assert_allclose(mesh.colors, [[0.2, 0, 1]] * 4)
    assert mesh.uvs.tolist() == [[-1, 1]] * 4


def test_a_texture_transform_is_applied_to_the_set_that_it_names(file):
    transform = {"texCoord": 1, "scale": [2, 3], "rotation": np.pi / 2, "offset": [10, 20]}
    file.material["emissiveTexture"] = {**file.texture(), "extensions": {"KHR_texture_transform": transform}}
    file.attributes["TEXCOORD_1"] = file.accessor(np.float32([[1, 1]] * 4))
    np.testing.assert_allclose(file.read().meshes[0].uvs, [[13, 18]] * 4)


def test_draco(file):
    draco = pytest.importorskip("DracoPy")
    view = file.view(draco.encode(SQUARE, np.array([[0, 1, 2], [0, 2, 3]])))
    for accessor in file.json["accessors"]:
        del accessor["bufferView"]
    extension = {"bufferView": view, "attributes": {"POSITION": 0}}
    file.primitive["extensions"] = {"KHR_draco_mesh_compression": extension}
    (mesh,) = file.read().meshes
    a, b, c = mesh.vertices[mesh.triangles.T]
    np.testing.assert_allclose(np.cross(b - a, c - a), [[0, 0, 1]] * 2, atol=1e-3)
    extension["bufferView"] = 0
    with pytest.raises(ValueError, match="Draco"):
        file.read()


LOSSES = {
    "skins": lambda file: file.node.update(skin=0),
    "morph targets": lambda file: file.node.update(weights=[0.5]),
    "KHR_lights_punctual": lambda file: file.json.update(extensionsUsed=["KHR_lights_punctual"]),
    "lines": lambda file: file.json["meshes"][0]["primitives"].append({**file.primitive, "mode": 1}),
    "missing.*gone.png": lambda file: file.material.update(normalTexture=file.texture("gone.png")),
    "its own texture transform or coordinates": lambda file: file.material.update(
        emissiveTexture=file.texture(), normalTexture={**file.texture(), "texCoord": 1}
    ),
    "normals": lambda file: file.attributes.update(NORMAL=file.accessor(0 * SQUARE)),
}
REFUSALS = {
    "EXT_meshopt_compression": lambda file: file.json.update(extensionsRequired=["EXT_meshopt_compression"]),
    "glTF 1.0": lambda file: file.json["asset"].update(version="1.0"),
    "no triangles: its points": lambda file: file.primitive.update(mode=0),
    "own ancestor": lambda file: file.node.update(children=[0]),
    "number 3 of its materials": lambda file: file.primitive.update(material=3),
    "vertex 9": lambda file: file.primitive.update(indices=file.accessor(np.uint8([0, 1, 9]))),
    "past the end": lambda file: file.json["bufferViews"][0].update(byteLength=999),
}


@pytest.mark.parametrize("cause", LOSSES)
def test_what_is_left_out_is_a_warning(file, cause):
    LOSSES[cause](file)
    with pytest.warns(UserWarning, match=f"a.glb: .*{cause}"):
        assert len(file.read().meshes) == 1


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_file_and_the_cause(file, cause):
    REFUSALS[cause](file)
    with pytest.raises(ValueError, match=f"a.glb.*{cause}"):
        file.read()


def test_a_file_that_is_cut_short_is_refused(file, tmp_path):
    file.read()
    (tmp_path / "a.glb").write_bytes((tmp_path / "a.glb").read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut short"):
        lc.read_scene(tmp_path / "a.glb")
