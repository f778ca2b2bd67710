"""Every test that takes `device` runs on each device present.

Without a GPU, each kernel that a test launches on the CPU is also compiled to PTX.
With `LUISA_TEST_DEVICE=vulkan`, only those tests run, on that device. See `support.gpus` for "metal".
Each test has its folder's name as a marker, so `-m "frontend and not slow"` selects by both.
"""

import os
import weakref
from pathlib import Path

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.backend import BACKEND as CUDA
from luisa_lang.runtime.devices.cpu import CpuStream
from tests.support import gpus
from tests.support.launches import every_loop_launched

HAS_GPU = lc.Device().name == "cuda"
CHOSEN = os.environ.get("LUISA_TEST_DEVICE")
COMPILED = [CHOSEN] if CHOSEN else ["cpu", "cuda"] if HAS_GPU else ["cpu"]

_compiled_to_ptx = weakref.WeakSet()

if os.environ.get("LUISA_REQUIRE_GPU") and not HAS_GPU:
    lc.Device("cuda")  # raises, and says why
if CHOSEN == "metal":
    gpus.stand_in_for_metal()


def pytest_configure(config):
    """The tests and the processes that they start leave the user's own cache alone."""
    lc.settings.cache_dir = os.environ["LUISA_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "kernels")
    for folder in {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}:
        config.addinivalue_line("markers", f"{folder}: lies in tests/{folder}")


def pytest_itemcollected(item):
    if item.path.parent.parent == Path(__file__).parent:
        item.add_marker(item.path.parent.name)


def _takes_chosen(params):
    return any(type(value) is str and value == CHOSEN for value in params.values())


def pytest_collection_modifyitems(items):
    if CHOSEN:
        items[:] = [x for x in items if hasattr(x, "callspec") and _takes_chosen(x.callspec.params)]


def pytest_runtest_setup(item):
    if CHOSEN and (reason := gpus.why_not(item, CHOSEN)):
        pytest.skip(reason)


def pytest_report_header():
    devices = ", ".join(f"{name} ({lc.Device(name).description})" for name in COMPILED)
    return f"devices: python, {devices}; compiles PTX: {numba_adapter.can_compile()}"


@pytest.fixture(params=["python", *COMPILED])
def device(request):
    return lc.Device(request.param)


@pytest.fixture(params=COMPILED)
def compiled_device(request):
    """For work too large for CPython, or that only compiled code does."""
    return lc.Device(request.param)


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return lc.Device("cuda")


@pytest.fixture(autouse=True, scope="module")
def release_gpu_stacks():
    """A dozen processes that each keep the stacks of their largest kernel would fill the GPU."""
    yield
    if HAS_GPU:
        lc.Device("cuda").space.gpu.release_stacks()


@pytest.fixture(autouse=True)
def compile_to_ptx_too(request, monkeypatch):
    if HAS_GPU or CHOSEN or request.node.get_closest_marker("no_ptx") or not numba_adapter.can_compile():
        return
    launch = CpuStream._launch

    def launch_and_compile(stream, command):
        if (code := command.code(CUDA)) not in _compiled_to_ptx:
            assert ".entry" in code.assembly()
            _compiled_to_ptx.add(code)
        launch(stream, command)

    monkeypatch.setattr(CpuStream, "_launch", launch_and_compile)


@pytest.fixture
def settings(monkeypatch):
    """`settings(name=value)` changes `lc.settings` for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(lc.settings, name, value)

    return change


@pytest.fixture
def each(device):
    """`each(function, *columns)` gives `function(*row)` for each row, computed by one thread for each.

    The columns pass through buffers, so that nothing is folded. `out` is the type of the results.
    """

    def run(function, *columns, out=lc.f64, **options):
        @lc.kernel(**options)
        def apply(results, sources):
            i = lc.dispatch_id().x
            results[i] = function(*[source[i] for source in sources])

        sources = [c if isinstance(c, lc.Buffer) else device.from_numpy(np.asarray(c)) for c in columns]
        results = device.create_buffer(out, len(sources[0]))
        device.run(apply(results, sources).dispatch(len(results)))
        return results.numpy().tolist()

    return run


@pytest.fixture
def planned():
    with every_loop_launched() as counts:
        yield counts


@pytest.fixture
def launches(monkeypatch):
    """The size of each dispatch on the CPU."""
    sizes, launch = [], CpuStream._launch
    monkeypatch.setattr(
        CpuStream, "_launch", lambda stream, command: (sizes.append(command.size), launch(stream, command))
    )
    return sizes
