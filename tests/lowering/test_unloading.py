"""Machine code lives for as long as something can run it, and no longer."""

import ctypes
import gc
import mmap
import os
from collections import deque
from pathlib import Path

import numpy as np
import pytest

import luisa_lang as lc
from bench import many_kernels
from lowering.backends.cpu import numba_adapter
from lowering.backends.interface import uncached
from luisa_lang.runtime import instances

pytestmark = pytest.mark.no_ptx

MAPS = Path("/proc/self/maps")
CPU = lc.Device("cpu")


@pytest.fixture
def nothing_kept(monkeypatch):
    monkeypatch.setattr(numba_adapter, "_recent", deque(maxlen=0))
    monkeypatch.setattr(instances, "_MAX_SIGNATURES", 1)
    monkeypatch.setattr(instances, "_MAX_INSTANCES", 1)


def executable_bytes():
    gc.collect()
    lines = (line.split() for line in MAPS.read_text().splitlines())
    spans = (words[0].split("-") for words in lines if "x" in words[1] and len(words) == 5)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.skipif(not MAPS.exists(), reason="reads Linux's /proc")
@pytest.mark.parametrize("way", many_kernels.WAYS)
@pytest.mark.slow
def test_unreachable_code_is_unmapped(nothing_kept, way):
    out = np.zeros(64)
    way(100, out)
    before = executable_bytes()
    for n in range(101, 107):
        way(n, out)
        assert out.tolist() == [n] * 64
    assert executable_bytes() <= before


class MallocInfo(ctypes.Structure):
    _fields_ = (("others", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2))


def test_llvm_keeps_nothing_of_a_compilation(nothing_kept):
    if os.name != "posix" or not (info := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc's count of allocated bytes")
    info.restype = MallocInfo

    def bytes_after(numbers):
        for n in numbers:
            stores = "".join(f"store volatile i64 {n * 100 + k}, ptr %p\n" for k in range(50))
            numba_adapter.load(f"define void @entry(ptr %p) {{\n{stores}ret void\n}}", uncached)
        gc.collect()
        return info().in_use

    before = bytes_after(range(32))
    assert bytes_after(range(32, 160)) - before < 128 * 700  # a pass builder alone would leak 1,500 each


def test_a_kept_command_outlives_its_kernel_and_its_instantiation(nothing_kept):
    @lc.kernel
    def fill(out, text):
        out[lc.dispatch_id().x] = int(text)

    out = np.zeros(64)
    commands = [fill(out, text).dispatch(64) for text in ("1", "2")]
    commands.append(lc.kernel(fill.function)(out, "3").dispatch(64))
    CPU.run(commands)
    gc.collect()
    many_kernels.dropped_kernel(4, out)  # it would be loaded where they were
    for n, command in enumerate(commands, 1):
        CPU.run(command)
        assert out.tolist() == [n] * 64


def test_a_kernel_that_is_defined_again_is_not_compiled_again(settings, monkeypatch):
    settings(cache_dir=None)
    many_kernels.dropped_kernel(5, np.zeros(64))
    gc.collect()
    monkeypatch.setattr(numba_adapter, "_optimised", None)
    many_kernels.dropped_kernel(5, out := np.zeros(64))
    assert out.tolist() == [5] * 64


def test_running_out_of_mappings_is_an_error(monkeypatch):
    def refuse(*arguments):
        raise OSError("Cannot allocate memory")

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="drop kernels"):
        patch.setattr(mmap, "mmap", refuse)
        many_kernels.dropped_kernel(654321, np.zeros(64))
