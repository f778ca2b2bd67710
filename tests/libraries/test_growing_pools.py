"""A tree's pool gets its memory between launches. On the CPU, protected pages stand in for a GPU's."""

import ctypes
import gc
import mmap
import pickle

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang.runtime import growing
from luisa_lang.runtime.memory import HOST

MIB = 1 << 20


class ProtectedPages:
    def __init__(self, size):
        self._pages, self.mapped = mmap.mmap(-1, -(-size // MIB) * MIB), 0
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        self.resize(0)

    def resize(self, size):
        self.mapped = min(-(-size // MIB) * MIB, len(self._pages))
        protect = ctypes.CDLL(None).mprotect
        protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
        assert protect(self.address, len(self._pages), 0) == 0
        assert protect(self.address, self.mapped, mmap.PROT_READ | mmap.PROT_WRITE) == 0


@pytest.fixture
def device(compiled_device, monkeypatch):
    if compiled_device.space.is_host:
        pytest.importorskip("posix")
        monkeypatch.setattr(HOST, "reserve", ProtectedPages)
    elif compiled_device.name != "cuda":
        pytest.skip("WebGPU cannot reserve addresses, so a pool is whole from the start")
    return compiled_device


def tree(device, **options):
    """Each block takes 64 KiB."""
    root, field = F.Root(), F.field(lc.f32)
    root.pointer("i", 1 << 14).dense("i", 1 << 14).place(field)
    return root.allocate(device, **options), field


@lc.kernel
def touch(field, first, each):
    for k in range(each):
        block = first + lc.dispatch_id().x * each + k
        field[block << 14] += block


def require_touched(field, count):
    assert [field[block << 14] for block in (1, count // 2, count - 1, count)] == [
        1,
        count // 2,
        count - 1,
        0,
    ]


def test_it_starts_small_and_grows_between_launches(device):
    root, field = tree(device)
    sizes = []
    for first in range(0, 3000, 20):
        sizes += [root.reserved_nbytes] if first % 1000 == 0 else []
        device.stream.submit(touch(field, lc.i32(first), lc.i32(1)).dispatch(20))
    require_touched(field, 3000)
    assert sizes[0] < 20 * MIB and 62 * MIB < sizes[1] <= sizes[2] and 187 * MIB < root.nbytes < 190 * MIB


def test_a_new_kernel_or_a_longer_list_finds_the_whole_pool(device):
    root, field = tree(device)
    device.run(touch(field, lc.i32(0), lc.i32(1)).dispatch(1))
    assert root.reserved_nbytes < 20 * MIB
    device.run([touch(field, lc.i32(first), lc.i32(10)).dispatch(1) for first in range(1, 1000, 10)])
    require_touched(field, 1001)
    require_touched(pickle.loads(pickle.dumps(tree_with(device, 600))), 600)


def tree_with(device, count):
    field = tree(device)[1]
    device.run(touch(field, lc.i32(0), lc.i32(1)).dispatch(count))
    return field


def test_a_sudden_demand_is_an_error_whose_advice_works(device):
    def run(**options):
        field = tree(device, **options)[1]
        for first, each in (0, 1), (1, 2000):
            device.run(touch(field, lc.i32(first), lc.i32(each)).dispatch(1))
        require_touched(field, 2001)

    with pytest.raises(MemoryError, match="pool_bytes="):
        run()
    run(pool_bytes=128 * MIB)


def test_the_host_and_jit_find_room(device):
    field = tree(device)[1]
    for block in range(300):
        field[block << 14] = block

    @lc.jit
    def touch_many(field):
        for block in lc.prange(300, 2000):
            field[block << 14] = block

    touch_many(field)
    require_touched(field, 2000)


def test_a_tape_copies_only_what_has_memory(device):
    @lc.kernel
    def spread(x, field, first):
        field[first + lc.dispatch_id().x << 14] = x[lc.dispatch_id().x] ** 2

    @lc.kernel
    def total(field, loss):
        loss[0] += field[lc.dispatch_id().x << 14] ** 2

    x, loss, field = device.from_numpy(np.float32([1, 2])), device.create_buffer(lc.f32, 1), tree(device)[1]
    with lc.Tape(checkpoints=True) as tape:
        for first in range(0, 20, 2):
            device.run(spread(x, field, lc.i32(first)).dispatch(2), total(field, loss).dispatch(20))
    assert tape.gradient(loss, x).numpy().tolist() == [4 * 55, 32 * 55]


def test_a_dropped_tree_frees_its_pool(device):
    gc.collect()
    before, field = len(growing.alive), tree_with(device, 5)
    assert len(growing.alive) == before + 1
    del field
    gc.collect()
    assert len(growing.alive) == before


def test_going_back_does_not_shrink_a_pool_that_has_grown(device):
    @lc.kernel
    def mix(x):
        x[lc.dispatch_id().x] += 0.01 * lc.sin(x[lc.dispatch_id().x])

    (root, field), x = tree(device), device.from_numpy(np.ones(1 << 18))
    with lc.Tape(checkpoints=True) as tape:
        for step in range(100):
            if 40 <= step < 44:
                root.deactivate_all()
            device.run(mix(x).dispatch(len(x)))
        device.run(touch(field, lc.i32(0), lc.i32(100)).dispatch(1))
    device.run(touch(field, lc.i32(100), lc.i32(400)).dispatch(1))
    assert tape.gradient(x, x, seed=1)[0] > 1
    require_touched(field, 500)
