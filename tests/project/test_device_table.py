"""The manual's table of devices and features is true of each device that is present."""

from pathlib import Path

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang import io

PAGE = Path(__file__).parents[2] / "docs/guide/devices.md"
SECTION = PAGE.read_text(encoding="utf-8").split("\n## ")[1]
HEAD, _, *ROWS = [line.strip("| ").split(" | ") for line in SECTION.splitlines() if line.startswith("|")]


def result(device, function, *args, threads=1):
    out = device.create_buffer(lc.i64, 1)
    device.run(lc.kernel(block_size=32)(function)(out, *args).dispatch(threads))
    return out[0]


def numbers(device):
    def kernel(out, byte):
        out[0] = (lc.i64(byte[0]) << 40) + int(lc.f64(byte[0]) + 2.0**50)

    return result(device, kernel, device.from_numpy(np.int8([-3]))) == (-3 << 40) + 2**50 - 3


def reports(device):
    def kernel(out):
        print(out[out[0] + 1])

    with pytest.raises(IndexError, match="index 1 is out"):
        result(device, kernel)
    return True


def atomics(device):
    def kernel(out):
        lc.atomic_add(out, 0, 2)

    return result(device, kernel, threads=50) == 100


def cooperation(device):
    def kernel(out):
        tile, i = lc.shared(lc.i32, 32), lc.thread_id().x
        tile[i] = i
        lc.sync_block()
        total = lc.warp_active_sum(tile[31 - i])
        out[0] += total

    return result(device, kernel, threads=32) == 32 * 496


def recursion(device):
    def depth(n):
        return None if n == 0 else (depth(n - 1) or 0) + 1

    def kernel(out):
        out[0] = depth(out[0] + 5) or 0

    return result(device, kernel) == 5


def derivatives(device):
    def kernel(out):
        out[0] = int(lc.grad(lambda x: x * x)(out[0] + 3.0))

    return result(device, kernel) == 6


def fields(device):
    def kernel(out, field):
        field[70] = 4
        out[0] = field[70] + field[0]

    root, field = F.Root(), F.field(lc.i32)
    root.pointer("i", 16).dense("i", 8).place(field)
    root.allocate(device)
    return result(device, kernel, field) == 4


def jit(device):
    return lc.jit(lambda x: (x * x).sum())(device.from_numpy(np.arange(4))) == 14


def grid(device):
    def kernel(out):
        lc.sync_grid()
        out[0] += 1

    return result(device, kernel, threads=64) == 64


def requests(device):
    def kernel(out, host):
        host.sleep(0.001).wait()
        out[0] = 1

    return result(device, kernel, io.Host()) == 1


def lending(device):
    return "dltensor" in repr(device.create_buffer(lc.i32, 1).__dlpack__())


PROBES = [
    numbers,
    reports,
    atomics,
    cooperation,
    recursion,
    derivatives,
    fields,
    jit,
    grid,
    requests,
    lending,
]


@pytest.mark.no_ptx
@pytest.mark.parametrize(("probe", "row"), [*zip(PROBES, ROWS, strict=True)], ids=[row[0] for row in ROWS])
def test_the_table(device, probe, row):
    (answer,) = [cell for head, cell in zip(HEAD, row, strict=True) if f"`{device.name}`" in head]
    if answer == "yes":
        assert probe(device)
    else:
        with pytest.raises((lc.CompileError, BufferError), match=r"cannot (wait|be shared)"):
            probe(device)
