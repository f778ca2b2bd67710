"""Textures in lists, in `jit`, in pickles and in exported code; their memory; and bad input."""

import copy
import gc
import pickle
import shutil
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.graphics.textures import pool
from luisa_lang.runtime.devices.cpu import CpuStream
from luisa_lang.runtime.memory import AddressSpace
from tests.support import cpp_runner

CPU = lc.Device("cpu")
RAMP = np.float32([[0, 1, 2, 3], [10, 11, 12, 13]])


def plain(device, value, shape=(2, 2), **modes):
    return lc.Texture2D(device, np.full(shape, value, np.float32), **modes)


@lc.kernel
def corners(out, textures):
    i = lc.dispatch_id().x
    out[i] = textures[i].read((textures[i].width - 1, textures[i].height - 1))


def test_thousands_of_sizes_compile_once(compiled_device, capsys, empty_pool):
    device = compiled_device
    textures = [plain(device, n, (1 + n % 41, 1 + n // 41)) for n in range(2000)]

    @lc.kernel
    def shade(out):
        print("compiling")
        i = lc.dispatch_id().x
        out[i] = textures[i].sample((0.3, 0.9))

    def values():
        out = device.create_buffer(lc.f32, len(textures))
        device.run(shade(out).dispatch(len(out)))
        return out.numpy().round().tolist()

    assert values() == [*range(2000)]
    textures[5] = plain(device, -1, filter="cubic", address="clamp")
    textures.append(plain(device, -2, mipmaps=True))
    assert values() == [0, 1, 2, 3, 4, -1, *range(6, 2000), -2]
    assert capsys.readouterr().out == "compiling\n"


def test_one_kernel_serves_textures_of_any_size(compiled_device, capsys):
    @lc.kernel
    def shade(out, texture):
        print("compiling")
        out[0] = texture.read((0, 0), texture.levels - 1)

    out = compiled_device.create_buffer(lc.f32, 1)
    for n in range(1, 6):
        compiled_device.run(shade(out, plain(compiled_device, n, (n, 2 * n), mipmaps=True)).dispatch(1))
        assert out[0] == pytest.approx(n)
    assert capsys.readouterr().out == "compiling\n"


@dataclass
class Material:
    albedo: object

    def color(self, at):
        return lc.float3(self.albedo.read(at)) if isinstance(self.albedo, lc.Texture2D) else self.albedo


def test_materials_with_mixed_formats(device):
    @lc.kernel
    def shade(out, materials):
        i = lc.dispatch_id().x
        out[i] = materials[i].color((1, 0))

    white = np.full((1, 2, 3), 255, np.uint8)
    albedos = [plain(device, n, (1 + n, 2, 3)) for n in range(70)]
    albedos += [
        lc.Texture2D(device, white, srgb=True),
        lc.Texture2D(device, np.float16([[0, 3]])),
        lc.float3(5),
    ]
    out = device.create_buffer(lc.float3, len(albedos))
    device.run(shade(out, [*map(Material, albedos)]).dispatch(len(out)))
    np.testing.assert_allclose(out.numpy(), [[n] * 3 for n in (*range(70), 1, 3, 5)], rtol=1e-6)


@pytest.fixture
def empty_pool(monkeypatch):
    monkeypatch.setattr(pool, "_chunks", {})


@pytest.fixture
def small_chunks(monkeypatch, empty_pool):
    monkeypatch.setattr(pool, "_MIN_CHUNK_BYTES", 64)


def test_reads_writes_and_gradients_across_chunks(device, small_chunks):
    @lc.kernel
    def double(textures):
        texture = textures[lc.dispatch_id().x]
        texture.write((1, 1), 2 * texture.read((0, 0)))

    textures, out = [plain(device, n) for n in range(20)], device.create_buffer(lc.f32, 20)
    assert len({texture._allocation.chunk for texture in textures}) == 3
    with lc.Tape() as tape:
        device.run(double(textures).dispatch(20), corners(out, textures).dispatch(20))
    assert out.numpy().tolist() == [texture.numpy()[1, 1] for texture in textures] == [*range(0, 40, 2)]
    gradients = tape.gradient(out, textures, seed=np.arange(20.0))
    assert [gradient.numpy().tolist() for gradient in gradients] == [[[2 * n, 0], [0, 0]] for n in range(20)]


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_texture_made_while_recording_is_a_source(compiled_device, checkpoints):
    @lc.kernel
    def square_corners(textures):
        texture = textures[lc.dispatch_id().x]
        texture.write((1, 1), texture.read((1, 1)) ** 2)

    device = compiled_device
    textures, out = [plain(device, 2)], device.create_buffer(lc.f32, 2)
    with lc.Tape(checkpoints) as tape:
        device.run(square_corners(textures).dispatch(1) for _ in range(2))
        textures.append(plain(device, 3))
        device.run(square_corners(textures).dispatch(2), corners(out, textures).dispatch(2))
    gradients = tape.gradient(out, textures, seed=1)
    assert [gradient.numpy().tolist() for gradient in gradients] == [[[0, 0], [0, x]] for x in (8 * 2**7, 6)]


class OwnMemory(AddressSpace):
    is_host = False

    def allocate(self, size, is_cleared=True):
        memory = super().allocate(size, is_cleared)
        memory.space = self
        return memory


def test_a_list_is_on_a_tape_where_memory_is_not_the_hosts(empty_pool, monkeypatch):
    """As on a GPU, the table of the list lies on the host, and all else on the device."""
    device, stream = lc.Device("cpu"), CpuStream()
    device.space = stream.space = OwnMemory()
    monkeypatch.setattr(device, "create_stream", lambda: stream)
    monkeypatch.setattr("luisa_lang.runtime.devices.cpu.require_host_arrays", lambda command: None)
    textures, out = [plain(device, n, (1, 2), mipmaps=True) for n in (3, 4)], device.create_buffer(lc.f32, 2)
    with lc.Tape() as tape:
        device.run(corners(out, textures).dispatch(2))
    assert out.numpy().tolist() == [3, 4] and textures[1].sample((0.5, 0.5), 1) == 4
    assert [x.numpy().tolist() for x in tape.gradient(out, textures, seed=2)] == [[[0, 2]], [[0, 2]]]


def test_a_target_may_share_its_chunk_with_the_list(compiled_device, empty_pool):
    @lc.kernel
    def render(target, textures):
        x = lc.dispatch_id().x
        target.write((x, 0), textures[x].read((0, 0)) ** 2)

    def image(first, second):
        compiled_device.run(render(target, [first, second]).dispatch(2))
        return target.texels

    first, target, second = (plain(compiled_device, n, (1, 2)) for n in (2, 0, 3))
    lc.autodiff.check(image, first, second)
    assert image(first, second).numpy().tolist() == [[4, 9]]


def test_freed_texels_are_merged_and_used_again(device, small_chunks):
    textures = [plain(device, n) for n in range(4)]
    chunk = weakref.ref(textures[0]._allocation.chunk)
    del textures[2], textures[0], textures[0]
    large = plain(device, 7, (3, 4))
    assert large._allocation.chunk is chunk() and textures[0].numpy().tolist() == [[3, 3], [3, 3]]
    del textures, large
    assert chunk() is None


def test_commands_and_views_keep_their_texels(device, small_chunks):
    out, view = device.create_buffer(lc.f32, 2), plain(device, 3).texels[1]
    held = [plain(device, 1), plain(device, 2)]
    command = corners(out, held).dispatch(2)
    if device.name != "python":  # which reads its arguments when it runs
        command.bound.arguments = None  # as if they were globals
    del held
    gc.collect()
    others = [plain(device, 9) for _ in range(3)]
    device.run(command)
    assert out.numpy().tolist() == [1, 2] and view.numpy().tolist() == [3, 3]


def test_a_kernel_does_not_keep_the_textures_of_its_last_call(compiled_device):
    out = compiled_device.create_buffer(lc.f32, 1)
    for _ in range(2):
        textures = [plain(compiled_device, 1)]
        compiled_device.run(corners(out, textures).dispatch(1))
    texture = weakref.ref(textures.pop())
    gc.collect()
    assert texture() is None


def test_the_host_waits_for_a_kernel_that_writes_through_a_list(compiled_device):
    @lc.kernel
    def spoil(textures):
        textures[lc.dispatch_id().x].write((2, 0), 1)

    textures = [plain(compiled_device, 0)]
    stream = compiled_device.create_stream().submit(spoil(textures).dispatch(1))
    with pytest.raises(IndexError, match="x = 2"):
        textures[0].numpy()


def test_jit_compiles_sampling_whole(compiled_device):
    @lc.jit(device=compiled_device.name)
    def resample(texture, points):
        out = np.empty(len(points))
        for i in lc.prange(len(points)):
            out[i] = texture.sample(points[i])
        return out

    texture, points = lc.Texture2D(compiled_device, RAMP), np.array([[0.25, 0.5], [0.875, 0.75]])
    assert resample(texture, points).tolist() == [5.5, 13]
    assert "compiled whole" in resample.explain(texture, points)


def test_pickles_keep_modes_and_levels(device):
    texture = lc.Texture3D(
        device, np.ones((2, 2, 2, 1), np.uint16), "cubic", ("zero", "clamp", "mirror"), True, True
    )
    texture.write((0, 0, 0), 1, level=1)
    message = pickle.dumps(texture)
    assert b"graphics" not in message
    for twin in pickle.loads(message), copy.copy(texture):
        assert (type(twin), twin.device.name, twin.srgb) == (lc.Texture3D, device.name, True)
        assert (twin.filter, twin.address) == ("cubic", ("zero", "clamp", "mirror"))
        assert np.array_equal(twin.numpy(), texture.numpy()) and twin.numpy(1).item() == 65535
        twin.write((0, 0, 0), 1)
        assert texture.numpy().max() == 1
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        twin.__setstate__(texture.__getstate__() | {"version": 2})


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_exported_code_samples_as_the_host_does():
    def shade(texture, uv):
        return texture.sample_grad(uv, (0.4, 0), (0, 0.1))

    texture = lc.Texture2D(CPU, np.uint8(RAMP * 19), "cubic", "mirror", mipmaps=True, srgb=True)
    uv = lc.float2(-0.3, 1.7)
    assert cpp_runner.call(shade, texture, uv) == pytest.approx(float(shade(texture, uv)), rel=1e-5)


def test_export_refuses_a_captured_list_that_it_would_index():
    textures = [plain(CPU, n) for n in range(70)]
    with pytest.raises(lc.CompileError, match="only where an"):
        lc.Compiler("cpp").compile(lambda i: textures[i].read((0, 0)), (lc.i32(0),), name="pick")


@pytest.mark.parametrize(
    "array, options, error, message",
    [
        (np.zeros(4), {}, ValueError, r"\(height, width\) or \(height, width, channels\), not \(4,\)"),
        (np.zeros((0, 4)), {}, ValueError, "each side"),
        (np.zeros((3, 70, 70)), {}, ValueError, "moveaxis"),
        (np.zeros((2, 2), np.int64), {}, TypeError, r"not int64; use np.float32\(array\)"),
        (np.zeros((2, 2), complex), {}, TypeError, "not from an array of complex128"),
        (np.ma.masked_all((2, 2)), {}, TypeError, "filled"),
        ("wood.png", {}, TypeError, "load the image"),
        (None, {}, TypeError, "not from None"),
        (RAMP, {"filter": "bilinear"}, ValueError, "filter must be one of 'nearest', 'linear', 'cubic'"),
        (RAMP, {"address": "wrap"}, ValueError, "address must be one of 'repeat'"),
        (RAMP, {"address": ["zero"] * 3}, ValueError, "each of 2 axes"),
        (np.zeros((2, 2, 5)), {"srgb": True}, ValueError, "at most 4 channels"),
    ],
)
def test_bad_arrays_and_options(array, options, error, message):
    with pytest.raises(error, match=message):
        lc.Texture2D(CPU, array, **options)


@pytest.mark.parametrize(
    "use, error, message",
    [
        (lambda t: lc.Texture2D(RAMP, CPU), TypeError, "first argument is an lc.Device"),
        (lambda t: type("Mine", (lc.Texture2D,), {}), TypeError, "attribute of your class"),
        (lambda t: lc.kernel(lambda x: lc.Texture2D(CPU, x))(RAMP), TypeError, "made on the host"),
        (lambda t: t.sample(0.5, 0.5), TypeError, "uv must be a vector or a sequence of 2 numbers"),
        (lambda t: t.sample(lc.float3()), TypeError, "2 numbers, not of 3"),
        (lambda t: t.sample((0, 0), "1"), TypeError, "level must be a number"),
        (lambda t: t.read((0.5, 0.5)), TypeError, r"use sample\(uv\)"),
        (lambda t: t.numpy(1), IndexError, "levels are 0 to 0"),
        (lambda t: t.copy_from(RAMP), TypeError, r"astype\(np.uint8\)"),
        (lambda t: t.copy_from(np.uint8(RAMP).T), ValueError, "shape"),
    ],
)
def test_bad_calls(use, error, message):
    with pytest.raises(error, match=message):
        use(lc.Texture2D(CPU, np.uint8(RAMP)))


def test_only_f32_texels_have_gradients():
    texture, out = lc.Texture2D(CPU, np.uint8(RAMP)), CPU.create_buffer(lc.f32, 1)
    with lc.Tape() as tape:
        CPU.run(corners(out, [texture]).dispatch(1))
    with pytest.raises(TypeError, match=r"texture of f32, not of u8; make it from np.float32\(array\) / 255"):
        tape.gradient(out, texture)


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("element", [lc.f32, lc.double2])
def test_a_gradient_reaches_the_buffer_that_filled_a_texture(compiled_device, element, is_new):
    @lc.kernel
    def look(texture, loss):
        loss[0] = texture.sample((0.5, 0.5), 1)[1] ** 2

    source = compiled_device.from_numpy(np.full((2, 2, 2), 3), element)
    texture = lc.Texture2D(compiled_device, np.zeros((2, 2, 2)), mipmaps=True)
    loss = compiled_device.create_buffer(lc.f32, 1)
    with lc.Tape() as tape:
        if is_new:
            texture = lc.Texture2D(compiled_device, source, mipmaps=True)
        else:
            texture.copy_from(source)
        compiled_device.run(look(texture, loss).dispatch(1))
    for gradient in tape.gradient(loss, [source, texture][: 1 + is_new]):
        assert gradient.numpy().tolist() == [[[0, 1.5]] * 2] * 2
