"""Sampling, mipmaps and gradients, against a NumPy reference that works in f64 with dense weights."""

import numpy as np
import pytest

import luisa_lang as lc

FILTERS, MODES = ["nearest", "linear", "cubic"], ["repeat", "mirror", "clamp", "zero"]


def random(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def curve(array, function):
    """Applies it to the colour channels, which come last."""
    colors = {2: 1, 4: 3}.get(array.shape[-1], array.shape[-1])
    return np.concatenate([function(array[..., :colors]), array[..., colors:]], -1)


def linear(array, dimensions=2, srgb=False):
    scale = np.iinfo(array.dtype).max if array.dtype.kind == "u" else 1
    values = array.reshape(*array.shape[:dimensions], -1).astype(float) / scale
    decode = lambda c: np.where(c <= 0.04045, c / 12.92, ((np.abs(c) + 0.055) / 1.055) ** 2.4)
    return curve(values, decode) if srgb else values


def pyramid(values):
    """Each texel is cut into as many pieces as the next level has texels, and the pieces are averaged."""
    levels = [values]
    while max(values.shape[:-1]) > 1:
        for axis, n in enumerate(values.shape[:-1]):
            pieces = np.moveaxis(values, axis, 0).repeat(m := max(n // 2, 1), 0)
            values = np.moveaxis(pieces.reshape(m, n, *pieces.shape[1:]).mean(1), 0, axis)
        levels.append(values)
    return levels


def weights(u, n, filter, mode):
    row, x = np.zeros(n), float(u) * n
    for i in range(int(np.floor(x)) - 2, int(np.floor(x)) + 3):
        d = abs(i + 0.5 - x)
        cubic = 1.5 * d**3 - 2.5 * d**2 + 1 if d < 1 else -0.5 * (d - 1) * (d - 2) ** 2 * (d < 2)
        weight = {"nearest": i <= x < i + 1, "linear": max(1 - d, 0), "cubic": cubic}[filter]
        mirrored = min(i % (2 * n), (-1 - i) % (2 * n))
        if mode != "zero" or 0 <= i < n:
            row[{"repeat": i % n, "mirror": mirrored}.get(mode, min(max(i, 0), n - 1))] += weight
    return row


def reference(levels, point, level=0, filter="linear", address="repeat"):
    modes = [address] * len(point) if isinstance(address, str) else address
    level = min(max(level, 0), len(levels) - 1)
    level, total = np.floor(level + 0.5) if filter == "nearest" else level, 0
    for number, values in enumerate(levels):
        if share := max(1 - abs(level - number), 0):
            for u, mode in zip(point[::-1], modes[::-1]):
                values = np.tensordot(weights(u, len(values), filter, mode), values, 1)
            total = total + share * values
    return total


@lc.kernel
def look_up(out, texture, points, levels):
    i = lc.dispatch_id().x
    out[i] = texture.sample(points[i]) if levels is None else texture.sample(points[i], levels[i])


@lc.kernel
def look_up_each(out, textures, points, levels):
    i, k = lc.dispatch_id().xy
    out[k, i] = textures[k].sample(points[i], levels[i])


def results(device, texture, shape):
    return device.create_buffer(
        lc.Vector[lc.f32, texture.channels] if texture.channels > 1 else lc.f32, shape
    )


def uploaded(device, points):
    return device.from_numpy(points, lc.Vector[lc.f32, len(points[0])])


def sampled(texture, points, levels=None):
    device = texture.device
    out, levels = results(device, texture, len(points)), None if levels is None else device.from_numpy(levels)
    device.run(look_up(out, texture, uploaded(device, points), levels).dispatch(len(points)))
    return out.numpy().reshape(len(points), -1)


def sampled_each(device, textures, points, levels):
    out = results(device, textures[0], (len(textures), len(points)))
    bound = look_up_each(out, textures, uploaded(device, points), device.from_numpy(levels))
    device.run(bound.dispatch(len(points), len(textures)))
    return out


def assert_close(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_texel_centres_and_orientation(device):
    texture = lc.Texture2D(device, np.float32([[0, 1, 2, 3], [10, 11, 12, 13]]))
    points = np.float32([[0.125, 0.25], [0.875, 0.25], [0.125, 0.75], [0.25, 0.5], [0, 0.25]])
    assert sampled(texture, points).ravel().tolist() == [0, 3, 10, 5.5, 1.5]
    assert [texture.sample(point) for point in points] == [0, 3, 10, 5.5, 1.5]
    assert (texture.width, texture.height, texture.depth, texture.channels, texture.levels) == (4, 2, 1, 1, 1)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("address", [("repeat", "mirror"), ("clamp", "zero")])
def test_modes_that_are_compiled_in(device, filter, address):
    array, points = random(3, 5), random(24, 2, seed=1) * 3 - 1
    expected = [reference([linear(array)], point, 0, filter, address) for point in points]
    assert_close(sampled(lc.Texture2D(device, array, filter, address), points), expected)


def every_mode(device, cls, shapes):
    cases = [(random(*shape), filter, mode) for shape in shapes for filter in FILTERS for mode in MODES]
    return cases, [cls(device, *case, mipmaps=True) for case in cases]


@pytest.mark.parametrize(
    "cls, shapes", [(lc.Texture2D, [(1, 1), (2, 1), (7, 12)]), (lc.Texture3D, [(1, 2, 1), (5, 3, 6)])]
)
def test_every_mode_at_every_level(compiled_device, cls, shapes):
    cases, textures = every_mode(compiled_device, cls, shapes)
    dimensions = len(shapes[0])
    points = np.float32(
        [*random(8, dimensions) * 7 - 3, *random(8, dimensions), [0] * dimensions, [1] * dimensions]
    )
    levels = np.float32([0, 1, 2, -1, 9, *random(13) * 3])
    found = sampled_each(compiled_device, textures, points, levels).numpy()
    for row, (array, filter, mode) in zip(found, cases):
        values = pyramid(linear(array, dimensions))
        assert_close(row, [reference(values, *at, filter, mode)[0] for at in zip(points, levels)])


def test_extreme_coordinates_and_levels(compiled_device):
    cases, textures = every_mode(compiled_device, lc.Texture2D, [(3, 5)])
    given = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e6 + 0.125, -1e-30]
    # NaN counts as far below 0. Floats this large are even, so they repeat to 0.
    periodic, bounded = [0, 0, 0, 0, 0, 0.125, -1e-9], [-9, 9, -9, 9, -9, 9, -1e-9]
    points, levels = np.float32([[u, 0.4] for u in given]), np.float32([np.nan, -np.inf, np.inf, 0, 0, 0, 0])
    found = sampled_each(compiled_device, textures, points, levels).numpy()
    for row, texture, (array, filter, mode) in zip(found, textures, cases):
        alike = zip(periodic if mode in MODES[:2] else bounded, [0, 0, 9, 0, 0, 0, 0])
        expected = [reference(pyramid(linear(array)), (u, 0.4), level, filter, mode)[0] for u, level in alike]
        assert_close(row, expected)
        assert_close([texture.sample(*at) for at in zip(points, levels)], expected)


def test_the_zero_border_ignores_an_infinite_edge():
    texture = lc.Texture2D(lc.Device("cpu"), np.full((2, 2), np.inf), address="zero")
    assert texture.sample((3, 0.5)) == 0


@pytest.mark.parametrize(
    "dtype, channels, srgb",
    [("u1", 4, True), ("u2", 2, True), ("f2", 3, False), ("f4", 6, False), ("u1", 1, False)],
)
def test_formats(device, dtype, channels, srgb):
    array = (random(3, 4, channels) * (np.iinfo(dtype).max if "u" in dtype else 1)).astype(dtype)
    texture, points = lc.Texture2D(device, array, srgb=srgb), random(6, 2)
    assert_close(sampled(texture, points), [reference([linear(array, 2, srgb)], point) for point in points])
    assert texture.numpy().dtype == dtype and np.array_equal(texture.numpy(), array)


def test_any_layout_of_the_array_is_copied(device):
    array = random(6, 8, 3)
    frozen = np.broadcast_to(array[0], array.shape)
    for given in array[::-1, ::2], np.asfortranarray(array), frozen, array.astype(">f4"), array.astype(float):
        assert np.array_equal(lc.Texture2D(device, given).numpy(), given)
    for given in array.tolist(), device.from_numpy(array, lc.float3):
        assert lc.Texture2D(device, given).numpy().tobytes() == array.tobytes()
    texture, before = lc.Texture2D(device, array), array.copy()
    array[:] = 0
    assert np.array_equal(texture.numpy(), before)


@pytest.mark.parametrize("shape", [(8, 8), (7, 13), (1, 9), (5, 6, 3)])
def test_mipmaps_average_areas(device, shape):
    array = random(*shape)
    texture = (lc.Texture2D if len(shape) == 2 else lc.Texture3D)(device, array, mipmaps=True)
    expected = pyramid(linear(array, len(shape)))
    assert texture.levels == len(expected)
    for level, values in enumerate(expected):
        assert_close(texture.numpy(level), values[..., 0])
    assert_close(texture.numpy(texture.levels - 1).item(), array.mean())


def test_srgb_mipmaps_average_light_and_leave_alpha_linear(device):
    texture = lc.Texture2D(device, np.uint8([[[0, 0, 0, 0], [255, 255, 0, 254]]]), mipmaps=True, srgb=True)
    assert texture.numpy(1).tolist() == [[[188, 188, 0, 127]]]


def test_sample_grad_picks_the_level_of_the_longer_step(device):
    @lc.kernel
    def shade(out, texture, steps):
        i = lc.dispatch_id().x
        out[i] = texture.sample_grad((0.3, 0.6), steps[i].xy, steps[i].zw)

    array = random(8, 16)
    steps = np.float32([[0, 0, 0, 0], [2 / 16, 0, 0, 1 / 8], [0, 0, 3 / 16, -4 / 8], [1e30, 0, 0, 0]])
    out = device.create_buffer(lc.f32, 4)
    device.run(shade(out, lc.Texture2D(device, array, mipmaps=True), uploaded(device, steps)).dispatch(4))
    expected = [reference(pyramid(linear(array)), (0.3, 0.6), level)[0] for level in (0, 1, np.log2(5), 4)]
    assert_close(out.numpy(), expected)


def test_reading_and_writing_back_keeps_every_srgb_byte(device):
    @lc.kernel
    def transpose(target, source):
        at = lc.dispatch_id().xy
        target.write(at.yx, source.read(at))

    array = np.arange(256, dtype=np.uint8).reshape(8, 32, 1).repeat(2, -1)
    source, target = (lc.Texture2D(device, x, srgb=True) for x in (array, np.zeros((32, 8, 2), np.uint8)))
    device.run(transpose(target, source).dispatch(32, 8))
    assert np.array_equal(target.numpy(), array.transpose(1, 0, 2))


def test_writes_saturate_and_mipmaps_follow_when_updated(device):
    @lc.kernel
    def paint(texture, values):
        x = lc.dispatch_id().x
        texture.write((x, 0), values[x])

    texture = lc.Texture2D(device, np.zeros((1, 4), np.uint8), mipmaps=True)
    device.run(paint(texture, device.from_numpy(np.float32([-1, np.nan, 0.2, 7]))).dispatch(4))
    assert texture.numpy().tolist() == [[0, 0, 51, 255]] and texture.numpy(1).tolist() == [[0, 0]]
    texture.update_mipmaps()
    texture.write((0, 0), 1, level=1)
    assert texture.numpy(1).tolist() == [[255, 153]] and texture.read((1, 0), 1) == np.float32(0.6)
    texture.copy_from(np.full((1, 4), 9, np.uint8))
    assert texture.numpy(2).tolist() == [[9]]


def test_a_texel_outside_is_an_index_error(device):
    @lc.kernel
    def fetch(out, texture, at):
        out[0] = texture.read(at.xy, at.z)

    texture, out = lc.Texture2D(device, random(4, 6), mipmaps=True), device.create_buffer(lc.f32, 1)
    cases = {(6, 0, 0): "x = 6", (0, -1, 0): "y = -1", (0, 2, 1): "y = 2 .* 0 to 1", (0, 0, 3): "level = 3"}
    for at, message in cases.items():
        with pytest.raises(IndexError, match=message):
            device.run(fetch(out, texture, lc.int3(at)).dispatch(1))


def differences(function, x, step=1e-6):
    x = np.asarray(x, float)
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in steps], x.shape)


@pytest.mark.parametrize(
    "shape, dimensions, filter, address, srgb",
    [((5, 7, 2), 2, "linear", "mirror", True), ((3, 2, 5, 1), 3, "cubic", "zero", False)],
)
def test_gradients_by_texels_uv_and_level(compiled_device, shape, dimensions, filter, address, srgb):
    device, array = compiled_device, random(*shape)
    texture = (lc.Texture2D, lc.Texture3D)[dimensions - 2](device, array, filter, address, True, srgb)
    points, levels = random(4, dimensions, seed=1) * 1.2 - 0.1, np.float32([0.3, 0.8, 1.6, 5])
    seed = random(4, shape[-1], seed=2)

    def loss(array, points, levels):
        values = pyramid(linear(array, dimensions, srgb))
        return (seed * [reference(values, *at, filter, address) for at in zip(points, levels)]).sum()

    out, sources = results(device, texture, 4), [texture, uploaded(device, points), device.from_numpy(levels)]
    with lc.Tape() as tape:
        device.run(look_up(out, *sources).dispatch(4))
    texture.copy_from(array * 0.5)  # the gradient is still that at the recorded texels
    by_texels, by_points, by_levels = tape.gradient(out, sources, seed.reshape(out.numpy().shape))
    assert_close(by_texels.numpy(), differences(lambda x: loss(x, points, levels), array), 1e-4)
    assert_close(by_points.numpy(), differences(lambda x: loss(array, x, levels), points), 1e-4)
    assert_close(by_levels.numpy(), differences(lambda x: loss(array, points, x), levels), 1e-4)


def test_the_cubic_filter_has_its_slope_at_a_texel_centre():
    texture = lc.Texture2D(lc.Device("cpu"), np.float32([[0, 1, 4, 9]]), "cubic", "clamp")
    assert_close([*lc.grad(texture.sample)(lc.float2(0.375, 0.5))], [4 * (4 - 0) / 2, 0])


def test_gradients_through_a_list(compiled_device):
    device, arrays = compiled_device, [random(2, 3), random(5, 4), random(3, 3)]
    modes = [("linear", "repeat"), ("cubic", "clamp"), ("nearest", "zero")]
    textures = [lc.Texture2D(device, array, *mode, mipmaps=True) for array, mode in zip(arrays, modes)]
    points, levels = random(3, 2), np.float32([0, 0.7, 1.4])
    with lc.Tape() as tape:
        out = sampled_each(device, textures, points, levels)
    for gradient, array, mode in zip(tape.gradient(out, textures, seed=1), arrays, modes):
        loss = lambda x: sum(reference(pyramid(linear(x)), *at, *mode)[0] for at in zip(points, levels))
        assert_close(gradient.numpy(), differences(loss, array), 1e-4)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_gradients_through_writes_and_an_update_of_mipmaps(device, checkpoints):
    array, points = random(3, 4), random(3, 2)
    source, target = lc.Texture2D(device, array), lc.Texture2D(device, np.ones((3, 4)), mipmaps=True)
    out, levels = device.create_buffer(lc.f32, 3), np.float32([0, 0.5, 2])
    with lc.Tape(checkpoints) as tape:
        device.run(square(target, source).dispatch(4, 3))
        target.update_mipmaps()
        device.run(look_up(out, target, uploaded(device, points), device.from_numpy(levels)).dispatch(3))
    by_source, by_target = tape.gradient(out, [source, target], seed=1)
    loss = lambda x: sum(reference(pyramid(linear(x**2)), *at)[0] for at in zip(points, levels))
    assert_close(by_source.numpy(), differences(loss, array), 1e-4)
    assert not by_target.numpy().any()
    assert_close(tape.gradient(target, source, seed=1).numpy(), 2 * array)


@lc.kernel
def square(target, source):
    at = lc.dispatch_id().xy
    target.write(at, source.read(at) ** 2)
