"""A further back end needs one folder in `lowering`, and a further device one file in `runtime`."""

import sys
import textwrap

import numpy as np
import pytest

import lowering.backends
import luisa_lang as lc
import luisa_lang.runtime.devices
from lowering.backends.interface import backends
from luisa_lang import algorithms
from luisa_lang.__main__ import main
from luisa_lang.runtime.driver import drivers

BACKEND = """
    from lowering.backends.cpu.backend import CpuBackend

    class ToyBackend(CpuBackend):
        format = "names"

        def export(self, exports):
            return " ".join(export.name for export in exports)

    BACKEND = ToyBackend()
"""

# Its memory counts as its own, so the host may reach that only by transfers.
DEVICE = """
    from luisa_lang.runtime.devices.cpu import CpuStream
    from luisa_lang.runtime.driver import Driver
    from luisa_lang.runtime.memory import AddressSpace

    class ToySpace(AddressSpace):
        name, is_host, transfers = "toy", False, 0

        def allocate(self, size, is_cleared=True):
            memory = super().allocate(size, is_cleared)
            memory.space = self
            return memory

        def transfer(self, destination, source, size):
            self.transfers += 1
            super().transfer(destination, source, size)

    class ToyDriver(Driver):
        space = ToySpace()

        def describe(self):
            return "a toy"

        def create_stream(self):
            stream = CpuStream()
            stream.space = self.space
            return stream

    DRIVER = ToyDriver
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    files = {"backends/toy/__init__.py": "", "backends/toy/backend.py": BACKEND, "devices/toy.py": DEVICE}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    for package, folder in ((lowering.backends, "backends"), (luisa_lang.runtime.devices, "devices")):
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / folder)])
    backends.cache_clear()
    drivers.cache_clear()
    yield lc.Device("toy")
    backends.cache_clear()
    drivers.cache_clear()
    for name in [name for name in sys.modules if ".toy" in name]:
        del sys.modules[name]


@lc.kernel
def square(x, y):
    i = lc.dispatch_id().x
    y[i] = x[i] * x[i]


def test_the_new_back_end_explains_and_exports(toy):
    x = np.zeros(4, np.float32)
    assert square(x, x).explain("toy").startswith("square on")
    compiler = lc.Compiler("names")
    compiler.compile(square, (x, x))
    assert compiler.output() == "square"


def test_the_new_device_is_listed(toy, capsys):
    main()
    assert "toy      a toy" in capsys.readouterr().out.splitlines()
    with pytest.raises(ValueError, match='"python", "toy" and'):
        lc.Device("abacus")


def test_kernels_libraries_and_gradients_run_on_the_new_device(toy):
    x, y = toy.from_numpy(np.arange(4, dtype=np.float32)), toy.create_buffer(lc.f32, 4)
    with lc.Tape() as tape:
        toy.run(square(x, y).dispatch(4))
    before = toy.space.transfers
    assert y.numpy().tolist() == [0, 1, 4, 9] and toy.space.transfers == before + 1
    assert algorithms.sum(y) == 14
    (gradient,) = tape.gradient(y, [x], np.ones(4, np.float32))
    assert gradient.memory.space is toy.space and gradient.numpy().tolist() == [0, 2, 4, 6]


def test_the_cpu_refuses_the_new_devices_memory(toy):
    x = toy.create_buffer(lc.f32, 4)
    with pytest.raises(TypeError, match="this stream runs on the CPU"):
        lc.Device("cpu").run(square(x, x).dispatch(4))
