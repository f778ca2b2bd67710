"""Image files keep their colours. Pillow is the independent reader and writer."""

import subprocess
import sys

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.scripts import ROOT

oiio = pytest.importorskip("OpenImageIO")
Image = pytest.importorskip("PIL.Image")

GREY = 0.2158605  # sRGB's 128


def test_importing_the_package_loads_none_of_the_extra():
    extra = {"av", "DracoPy", "jupyter_rfb", "mapbox_earcut", "OpenImageIO", "pygame", "trimesh"}
    code = f"import sys, luisa_lang; print({extra} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_a_missing_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "OpenImageIO", None)
    with pytest.raises(ModuleNotFoundError, match=r"OpenImageIO.*\[graphics\]"):
        lc.read_image("any.png")


def test_png_has_srgb_colours_and_linear_straight_alpha(tmp_path):
    path = tmp_path / "grün 图.PNG"
    lc.write_image(path, np.array([[[GREY, 1, 0, 0.2]], [[9, -1, np.nan, 0]]]))
    stored = [[[128, 255, 0, 51]], [[255, 0, 0, 0]]]
    assert np.asarray(Image.open(path)).tolist() == lc.read_image(path, raw=True).tolist() == stored
    image = lc.read_image(path)
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, [[[GREY, 1, 0, 0.2]], [[1, 0, 0, 0]]], rtol=1e-5)


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_every_byte_survives_decoding_and_encoding(tmp_path, channels):
    stored = np.resize(np.arange(257).astype(np.uint8), (17, 257, *channels))
    Image.fromarray(stored).save(tmp_path / "a.png")
    lc.write_image(tmp_path / "b.png", lc.read_image(tmp_path / "a.png"))
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), stored)


def test_sixteen_bits_are_kept(tmp_path):
    stored = np.array([[[1, 128 * 257, 65535]]], np.uint16)
    lc.write_image(tmp_path / "a.png", stored)
    np.testing.assert_array_equal(lc.read_image(tmp_path / "a.png", raw=True), stored, strict=True)
    assert lc.read_image(tmp_path / "a.png")[0, 0, 1] == pytest.approx(GREY)


def test_a_palette_becomes_colours(tmp_path):
    Image.new("RGB", (2, 1), (128, 0, 255)).quantize().save(tmp_path / "a.png")
    np.testing.assert_allclose(lc.read_image(tmp_path / "a.png"), [[[GREY, 0, 1]] * 2], rtol=1e-5)


def test_a_png_that_says_it_is_linear_is_not_decoded(tmp_path):
    info = pytest.importorskip("PIL.PngImagePlugin").PngInfo()
    info.add(b"gAMA", (100_000).to_bytes(4))
    Image.new("L", (1, 1), 51).save(tmp_path / "a.png", pnginfo=info)
    assert lc.read_image(tmp_path / "a.png")[0, 0] == pytest.approx(0.2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3) * 40).save(tmp_path / "a.jpg", exif=exif)
    upright = pytest.importorskip("PIL.ImageOps").exif_transpose(Image.open(tmp_path / "a.jpg"))
    np.testing.assert_allclose(lc.read_image(tmp_path / "a.jpg", raw=True), upright, atol=2)


def test_jpeg_leaves_out_alpha(tmp_path):
    lc.write_image(tmp_path / "a.jpg", np.full((8, 8, 4), [GREY, 0, 1, 0.1]))
    np.testing.assert_allclose(Image.open(tmp_path / "a.jpg"), np.full((8, 8, 3), [128, 0, 255]), atol=2)


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_exr_is_exact(tmp_path, channels):
    image = np.random.default_rng(0).normal(0, 1e6, (3, 5, *channels)).astype(np.float32)
    lc.write_image(tmp_path / "a.exr", image)
    np.testing.assert_array_equal(lc.read_image(tmp_path / "a.exr"), image, strict=True)


def test_hdr_is_linear(tmp_path):
    lc.write_image(tmp_path / "a.hdr", np.array([[0.25, 4000], [-1, np.nan]]))
    assert (tmp_path / "a.hdr").read_bytes().startswith(b"#?RADIANCE")
    np.testing.assert_allclose(lc.read_image(tmp_path / "a.hdr")[..., 2], [[0.25, 4000], [0, 0]], rtol=0.01)


def test_other_primaries_are_a_warning(tmp_path):
    image = oiio.ImageBuf(oiio.ImageSpec(1, 1, 3, "float"))
    aces = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
    image.specmod().attribute("chromaticities", "float[8]", aces)
    image.write(str(tmp_path / "a.exr"))
    with pytest.warns(UserWarning, match="chromaticities"):
        lc.read_image(tmp_path / "a.exr")


@pytest.mark.parametrize("element, channels", [(lc.f32, ()), (lc.float3, (3,)), (lc.float4, (4,))])
def test_buffers_are_written(device, tmp_path, element, channels):
    image = np.random.default_rng(0).random((2, 3, *channels), np.float32)
    lc.write_image(tmp_path / "a.exr", device.from_numpy(image, element))
    np.testing.assert_array_equal(lc.read_image(tmp_path / "a.exr"), image)


@pytest.mark.parametrize(
    "name, image, error, cause",
    [
        ("a.gif", np.zeros((2, 2)), ValueError, "must end in"),
        ("a.png", np.zeros((3, 8, 8)), ValueError, r"shape \(3, 8, 8\)"),
        ("a.png", np.zeros((2, 2), np.int64), TypeError, "not int64"),
        ("missing/a.png", np.zeros((2, 2)), FileNotFoundError, "missing"),
    ],
)
def test_what_cannot_be_written(tmp_path, name, image, error, cause):
    with pytest.raises(error, match=cause):
        lc.write_image(tmp_path / name, image)
    assert list(tmp_path.iterdir()) == []


def test_a_flat_buffer_of_vectors_is_not_taken_for_a_grey_image(tmp_path):
    with pytest.raises(ValueError, match="one axis"):
        lc.write_image(tmp_path / "a.png", lc.Device("cpu").create_buffer(lc.float3, 16))


@pytest.mark.parametrize("suffix", ["png", "jpg", "hdr", "exr"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    lc.write_image(path, np.random.default_rng(0).random((64, 64, 3)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="cannot read"):
        lc.read_image(path)
