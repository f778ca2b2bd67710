"""OBJ and PLY files, clean and as people have them."""

import numpy as np
import pytest

import luisa_lang as lc

pytest.importorskip("trimesh")
pytest.importorskip("mapbox_earcut")
pytest.importorskip("OpenImageIO")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GREY = 0.2158605  # sRGB's 128
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
OBJ = """mtllib mes matériaux.mtl
v 0 0 0
v 2 0 0
v 2 1 0
v 0 1 0
vt 0 0
vt 1 0.25
vn 0 0 2
usemtl Matériau #1
f 1/1/1 2/2/1 3/2/1 4/1/1
v 0 0 5
v 1 0 5
v 0 1 5
usemtl lamp
f 5 6 7
"""
MTL = """newmtl Matériau #1
Kd 0.001 0.5 1
Pr 0.25
Pm 1
map_Kd -clamp on -s 1 1 1 maps\\old wood.png
newmtl lamp
Ke 17 12 4
"""
DART = [(0, 0), (2, 1), (4, 0), (2, 3)]  # a fan from its first corner has the area 6, and it has 4


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.obj", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return lc.read_scene(tmp_path / name, **options)

    return read


def areas(mesh):
    """Signed, as seen from above."""
    a, b, c = mesh.vertices[mesh.triangles.T]
    return np.cross(b - a, c - a)[:, 2] / 2


def ply(vertex, vertices, faces, face="", comment="", binary=False):
    """`vertex` and `face` list properties as "float x,float y". A binary file gets its rows as bytes."""
    lines = ["ply", f"format {'binary_big_endian' if binary else 'ascii'} 1.0", f"comment {comment}"]
    lines += [f"element vertex {len(vertices)}", *(f"property {each}" for each in vertex.split(","))]
    lines += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    lines += [*(f"property {each}" for each in face.split(",") if each), "end_header\n"]
    rows = [*vertices, *faces]
    return "\n".join(lines).encode() + (b"".join(rows) if binary else "\n".join(rows).encode())


XYZ = "float x,float y,float z"
CORNERS = ["0 0 0", "1 0 0", "0 1 0"]

SPELLINGS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("v ", "v\t").replace("f ", "f\t").replace("Kd ", "Kd\t"),
    "indented": lambda text: text.replace("\n", " \n\n  "),
    "comments": lambda text: "# mtllib old.mtl\n" + text.replace(" 0\n", " 0 # f 1 2 3\n"),
    "continued": lambda text: text.replace("f 5 6", "f 5 \\\n6"),
    "negative": lambda text: text.replace("1/1/1 2/2/1", "-4/-2/-1 -3/-1/-1").replace("5 6 7", "-3 -2 -1"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_obj_with_materials(read, tmp_path, spelling):
    (tmp_path / "maps").mkdir()
    lc.write_image(tmp_path / "maps/old wood.png", np.full((1, 2), 128, np.uint8))
    (tmp_path / "mes matériaux.mtl").write_bytes(SPELLINGS[spelling](MTL).encode())
    scene = read(SPELLINGS[spelling](OBJ), "ma scène.OBJ")
    wall, lamp = scene.meshes
    assert [(number, matrix.tolist()) for number, matrix in scene.instances] == [
        (number, np.eye(4).tolist()) for number in (0, 1)
    ]
    assert (wall.vertices.dtype, wall.triangles.dtype) == (np.float32, np.int32)
    assert areas(wall).tolist() == [1, 1] and wall.normals.tolist() == [[0, 0, 1]] * 4
    assert wall.uvs.tolist() == [[1, 0.75] if x else [0, 1] for x in wall.vertices[:, 0]]
    material = wall.material
    np.testing.assert_allclose(material.base_color, [0.001, 0.5, 1])
    np.testing.assert_allclose(material.base_color_texture, [[[GREY, GREY, GREY, 1]] * 2], rtol=1e-5)
    assert (material.roughness, material.metallic, material.wrap) == (0.25, 1, ("clamp", "clamp"))
    assert lamp.vertices[lamp.triangles].tolist() == [[[0, 0, 5], [1, 0, 5], [0, 1, 5]]]
    assert lamp.material.emission.tolist() == [17, 12, 4] and lamp.uvs is None and lamp.normals is None


@pytest.mark.parametrize(
    "statements, expected",
    [
        ("illum 5\nKd 0.01\nKs 0.9\nNs 510", {"metallic": 1, "roughness": 0.25}),
        ("illum 7\nNi 2.5", {"transmission": 1, "ior": 2.5}),
        ("illum 4\nd 0.25", {"transmission": 0.75, "alpha": 1}),
        ("Tr 1", {"alpha": 1, "alpha_mode": "opaque"}),
        ("Tr 0.25", {"transmission": 0, "alpha": 0.75, "alpha_mode": "blend"}),
    ],
)
def test_classic_materials(read, tmp_path, statements, expected):
    (tmp_path / "a.mtl").write_text(f"newmtl m\n{statements}")
    material = read(f"mtllib a.mtl\nusemtl m\n{TRIANGLE}f 1 2 3").meshes[0].material
    assert {name: getattr(material, name) for name in expected} == expected


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("first", range(4))
def test_a_concave_polygon_keeps_its_outline_and_its_side(read, first, step):
    corners = np.roll(DART[::step], first, axis=0)
    obj = "".join(f"v {x} {y} 0\n" for x, y in corners) + "f 1 2 3 4"
    for scene in read(obj), read(ply(XYZ, [f"{x} {y} 0" for x, y in corners], ["4 0 1 2 3"]), "a.ply"):
        assert areas(scene.meshes[0]).tolist() == [2 * step] * 2


def test_faces_of_mixed_forms_keep_what_each_has(read):
    meshes = read(TRIANGLE + "vn 0 0 1\nvt 0 0\nf 1//1 2//1 3//1\nf 1/1 2/1 3/1").meshes
    assert [(mesh.normals is None, mesh.uvs is None) for mesh in meshes] == [(False, True), (True, False)]


@pytest.mark.parametrize("name", ["a.obj", "a.ply"])
@pytest.mark.parametrize("full", [1, 255])
def test_colours_that_are_not_finite_become_white(read, name, full):
    rows = [f"0 0 0 {full} 0 0", "1 0 0 nan nan nan", f"0 1 0 0 {full} inf"]
    text = "".join(f"v {row}\n" for row in rows) + "f 1 2 3"
    if name == "a.ply":
        text = ply(XYZ + ",float red,float green,float blue", rows, ["3 0 1 2"])
    with pytest.warns(UserWarning, match="colours .* not finite"):
        (mesh,) = read(text, name).meshes
    np.testing.assert_allclose(mesh.colors, [[1, 0, 0], [1, 1, 1], [0, 1, 1]], 1e-6)


def test_other_numbers_that_are_not_finite_are_replaced(read, tmp_path):
    (tmp_path / "b.mtl").write_text("newmtl m\nKd nan 0 0\n")
    with pytest.warns(UserWarning, match="not finite") as caught:
        (mesh,) = read(TRIANGLE + "mtllib b.mtl\nusemtl m\nvt nan 1\nf 1/1 2/1 3/1").meshes
    assert len(caught) == 2 and not mesh.uvs.any()
    np.testing.assert_allclose(mesh.material.base_color, 0.8)


def test_obj_vertex_colours_are_srgb(read):
    (mesh,) = read("v 0 0 0 0.50196 0 1\nv 1 0 0\nv 0 1 0\nf 1 2 3").meshes
    np.testing.assert_allclose(mesh.colors, [[GREY, 0, 1], [1, 1, 1], [1, 1, 1]], rtol=1e-4)


@pytest.mark.parametrize(
    "extra, cause",
    [
        ("mtllib gone.mtl", "gone.mtl is missing"),
        ("usemtl oak", "no MTL file defines 'oak'"),
        ("mtllib a.mtl\nusemtl bare", "'gone.png' is missing"),
        ("mtllib a.mtl\nusemtl tiled", "texture transform '-s 2 2 1'"),
        ("l 1 2", "lines are left out"),
        ("f 1//1 2//1 3//1", "refer to normals, but it has none"),
    ],
)
def test_what_obj_leaves_out_is_a_warning(read, tmp_path, extra, cause):
    (tmp_path / "a.mtl").write_text("newmtl bare\nmap_Kd gone.png\nnewmtl tiled\nmap_Kd -s 2 2 1 a.png")
    lc.write_image(tmp_path / "a.png", np.ones((1, 1)))
    with pytest.warns(UserWarning, match=cause) as caught:
        read(f"{TRIANGLE}vt 0 0\n{extra}\nf 1/1 2/1 3/1")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.obj", TRIANGLE + "f 1 2 4", "'v' number 4, but the file has 3"),
        ("a.obj", TRIANGLE + "f 0 1 2", "'v' number 0"),
        ("a.obj", TRIANGLE + "v 0,5 0 0", "line 4 is 'v 0,5 0 0'"),
        ("a.obj", TRIANGLE + "v nan 0 0\nf 1 2 4", "NaN"),
        ("a.obj", TRIANGLE + "l 1 2", "no triangles: its lines"),
        ("a.obj", TRIANGLE.encode("utf-16"), "UTF-16"),
        ("a.fbx", "", "must end in"),
        ("a.ply", ply(XYZ, CORNERS, []), "only points"),
        ("a.ply", ply(XYZ, CORNERS, ["3 0 1 3"]), "vertex 3, but there are only 3"),
        ("a.ply", ply(XYZ, CORNERS, ["3 0 1 2"] * 3)[:-8], "cut short"),
        (
            "a.ply",
            ply(XYZ, [bytes(12)], [b"\3" + bytes(12), b"\4" + bytes(16)], binary=True),
            "mixes polygons",
        ),
        ("a.ply", "solid", "no PLY header"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(content, name)


@pytest.mark.parametrize("spelling", ["clean", "bom", "crlf", "indented"])
def test_ascii_ply(read, tmp_path, spelling):
    lc.write_image(tmp_path / "é 1.png", np.full((1, 1), 128, np.uint8))
    vertex = XYZ + ",float nx,float ny,float nz,float s,float t,uchar red,uchar green,uchar blue"
    vertices = [f"{corner} 0 0 1 0.5 0.25 128 0 255" for corner in [*CORNERS, "1 1 0"]]
    text = ply(vertex, vertices, ["3 0 1 2", "4 0 1 3 2"], comment="TextureFile é 1.png").decode()
    (mesh,) = read(SPELLINGS[spelling](text), "a.ply", raw_textures=True).meshes
    assert areas(mesh).tolist() == [0.5] * 3
    assert (mesh.normals.tolist(), mesh.uvs.tolist()) == ([[0, 0, 1]] * 4, [[0.5, 0.75]] * 4)
    np.testing.assert_allclose(mesh.colors, [[GREY, 0, 1]] * 4, rtol=1e-5)
    assert mesh.material.base_color_texture.tolist() == [[[128, 128, 128, 255]]]


def test_binary_ply_with_colours_and_coordinates_on_faces(read):
    vertices = [np.array(corner.split(), ">f4").tobytes() for corner in CORNERS]
    face = b"\3" + np.array([1, 2, 0], ">i4").tobytes() + b"\6" + np.arange(6, dtype=">f4").tobytes()
    properties = "list uchar float texcoord,uchar red,uchar green,uchar blue"
    (mesh,) = read(ply(XYZ, vertices, [face + b"\xff\0\0"], properties, binary=True), "a.ply").meshes
    assert mesh.vertices[mesh.triangles].tolist() == [[[1, 0, 0], [0, 1, 0], [0, 0, 0]]]
    assert (mesh.uvs.tolist(), mesh.colors.tolist()) == ([[0, 0], [2, -2], [4, -4]], [[1, 0, 0]] * 3)


def test_ply_strips(read):
    text = ply(XYZ, [*CORNERS, "1 1 0"], ["9 0 1 2 3 -1 0 1 2 3"]).replace(b"face", b"tristrips")
    assert areas(read(text, "a.ply").meshes[0]).tolist() == [0.5] * 4
