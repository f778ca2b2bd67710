"""Vulkan on an NVIDIA GPU. Each workload has its own process, as Taichi has one device at a time."""

import pytest

import luisa_lang as lc
from bench import vulkan
from bench.comparison import Row
from bench.installed import installed_version
from bench.rivals import FIVE
from bench.workloads import WORKLOADS

CASES = [*(("CUDA", name) for name in WORKLOADS), *(("Taichi", name) for name in FIVE)]


@pytest.mark.parametrize(("rival", "name"), CASES)
@pytest.mark.parametrize("target", ["cuda"])
def test_vulkan(open_device, isolated, record, target, rival, name):
    open_device(target)
    try:
        if lc.Device("vulkan").space.gpu.is_software:
            pytest.skip("Vulkan has only a software driver")
    except lc.DeviceUnavailable as error:
        pytest.skip(str(error))
    row = Row("vulkan", target, name, rival, WORKLOADS[name].SIZES[target])
    if rival == "Taichi" and not installed_version("taichi"):
        record(row)
    record(row, *isolated(vulkan.beside, rival, name, row.size))
