"""Where a program's work runs if it has a GPU, and what is transferred."""

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.deferred import deferred_device
from tests.support.jit_cases import GRID, agrees, assert_same

LARGE = np.random.default_rng(2).random((300, 400))


@pytest.fixture
def stand_in():
    device = deferred_device()
    return device, device.driver.launch_queue()


def test_a_few_statements_use_the_devices_arrays_where_they_are(stand_in):
    def update(a, b):
        a[1:] = b[:-1] * b[0, 0]
        return a[::2], a.sum()

    device, queue = stand_in
    a, b, expected = queue.own(GRID), queue.own(GRID * 2), GRID.copy()
    view, total = lc.jit(update, device=device)(a, b)
    assert_same((view, total, a), (*update(expected, GRID * 2), expected))
    assert np.shares_memory(view, a) and queue.copied_bytes == 16  # two numbers


def test_edges_and_single_elements_do_not_move_the_arrays(stand_in):
    def waves(u, pulse, spots):
        for step in range(40):
            u[1:-1] = (u[2:] + u[:-2]) / 2
            u[:, 0] = u[:, 1]
            for spot in spots:
                u[spot, spot] += pulse[step]
        return u.max()

    device, queue = stand_in
    compiled = agrees(waves, LARGE, np.arange(40.0), np.array([5, 9]), device=device)
    assert len(queue.sizes) >= 120
    explanation = compiled.explain(LARGE, np.arange(40.0), np.array([5, 9]))
    assert "`u`: 960,000 bytes are copied to shared memory and back" in explanation
    assert "`pulse`: 320 bytes are copied to shared memory\n" in explanation
    assert "transferred singly" in explanation and "has moved" not in explanation


def test_single_stores_in_a_time_loop_wait_for_nothing(stand_in):
    def corners(u, pulse):
        for step in range(40):
            u[5, 5] += np.sqrt(pulse[step]) * 1j
            u[1:-1] = (u[2:] + u[:-2]) / 2
            u[0, 0] = (u[0, 1] + u[1, 0]) / 2

    device, queue = stand_in
    agrees(corners, LARGE + 0j, np.arange(40.0), device=device)
    assert queue.sizes.count((1, 1, 1)) == 80 and queue.waits == 1


@pytest.mark.parametrize("device", ["deferred", "cuda"])
def test_a_single_store_takes_the_numbers_as_they_were_when_read(request, device):
    def swaps(u):
        old = u[2, 2]
        for _ in range(3):
            before = u[1, 1]
            u *= 1.5
            u[0, 0], u[0, 1] = u[0, 1], u[0, 0]
            u[1, 1] = before + u[1, 1] + old
            old = u[0, 0]

    agrees(swaps, LARGE, device=deferred_device() if device == "deferred" else request.getfixturevalue("gpu"))


@pytest.mark.parametrize("device", ["deferred", "cuda"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_sliding_products_are_exact_and_keep_a_nan_local(request, device, mode):
    def slide(a, v):
        return np.convolve(a, v, mode), np.correlate(a, v, mode)

    compiled = lc.jit(
        slide, device=deferred_device() if device == "deferred" else request.getfixturevalue("gpu")
    )
    signal = np.arange(900.0) % 7 + 1j
    signal[500] = np.nan
    for n, m in [(900, 4), (900, 5), (4, 9), (5, 8), (4, 4), (1, 3)]:
        assert_same(compiled(signal[:n], signal[-m:]), slide(signal[:n], signal[-m:]))
    narrow = np.arange(900).astype(np.uint8)
    for v in (np.ones(2), narrow[:300]):
        np.testing.assert_array_equal(compiled(narrow, v), slide(narrow, v), strict=True)
    assert "NumPy" not in compiled.explain(narrow, narrow)


def test_a_long_serial_stretch_goes_to_the_host_and_large_statements_come_back(stand_in):
    def phases(u):
        for i in range(1, 3000):
            u[i % 300, :5] += u[i % 7, i % 9] / 1000
        for _ in range(60):
            u *= np.cos(u)

    device, queue = stand_in
    compiled = agrees(phases, LARGE, device=device)
    assert queue.sizes.count((5, 1, 1)) < 100 and 50 <= queue.sizes.count((LARGE.size, 1, 1)) <= 60
    assert "moved to the CPU 1 time" in compiled.explain(LARGE)


def test_large_products_go_to_the_library_and_those_with_a_vector_are_fused(stand_in):
    device, queue = stand_in
    agrees(lambda a: (a * 2) @ a[0], LARGE, device=device)
    assert queue.library_calls == 0
    agrees(lambda a: np.linalg.solve(a @ a.T + 500 * np.eye(300), a[:, 0]), LARGE, device=device)
    assert queue.library_calls == 2


def test_what_is_serial_on_the_cpu_is_parallel_there(place):
    def scattered(v, k):
        last, sums = np.zeros(50), np.zeros(50)
        last[k] = v
        np.add.at(sums, k, v)
        return last, sums, np.cumsum(k), np.bincount(k, v), v[v > 0.5], np.histogram(v, 7)[0], v.argmax()

    agrees(scattered, LARGE.ravel()[:9001], np.arange(9001) * 7 % 47, device=place)


def test_a_dispatch_taller_than_one_grid(gpu):
    agrees(lambda a: a * a[:1] + a[:, :1], np.ones((600_000, 40), "f4"), device=gpu)
