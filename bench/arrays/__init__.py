"""Array programs in plain NumPy. Ours is the unchanged function under `lc.jit`."""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import luisa_lang as lc
from bench.arrays import programs, with_numba
from bench.installed import installed_version
from bench.peers import OURS
from bench.run import Array, Run

F32 = np.float32
ROTATION = np.array([[0.8, 0, 0.6], [0.36, 0.8, -0.48], [-0.48, 0.6, 0.64]])

ARRAY_PROGRAMS: dict[str, tuple[int, int, Callable[[np.random.Generator, int], tuple[Any, ...]]]] = {
    # The size on the CPU, the size on the GPU, and the arguments for a size.
    "gray_scott": (768, 1536, lambda r, n: (1 - r.random((n, n), F32) / 2, r.random((n, n), F32) / 4, 20)),
    "american_puts": (
        2048,
        8192,
        lambda r, n: (*r.uniform(80, 120, (2, n)), r.uniform(0.1, 0.5, n), 0.03, 64),
    ),
    "cross_entropy": (4096, 16384, lambda r, n: (8 * r.random((n, 1000), F32), r.integers(0, 1000, n))),
    "layer_norm": (4096, 16384, lambda r, n: (*r.random((2, n, 768), F32), *r.random((2, 768), F32))),
    "standardize": (32768, 131072, lambda r, n: (r.exponential(size=(n, 64)), r.random((n, 64)) < 0.9)),
    "distances": (1280, 4096, lambda r, n: tuple(r.random((2, n, 3), F32))),
    "clustering": (16384, 131072, lambda r, n: (r.random((n, 3)), r.random((16, 3)), 5)),
    "joint_histogram": (2**21, 2**23, lambda r, n: tuple(r.normal(0, 2, (2, n)))),
    "edges": (1536, 4096, lambda r, n: (r.integers(0, 256, (n, n, 3), np.uint8),)),
    "momentum": (2048, 8192, lambda r, n: (r.uniform(-0.02, 0.02, (n, 2000)), 20)),
    "logistic": (65536, 262144, lambda r, n: (r.uniform(-1, 1, (n, 32)), r.random(n).round(), 20)),
    "projection": (2**20, 2**22, lambda r, n: (r.uniform(-3, 3, (n, 3)), ROTATION, np.array([0.0, 1, 3]))),
}
RIVALS = {"cpu": ("NumPy", "Numba", "JAX"), "cuda": ("CuPy", "JAX")}
TOLERANCES = {"float32": 1e-4, "float64": 1e-9, "int64": 0}
"""As a share of the result's largest number."""


def size_of(name: str, target: str) -> int:
    return ARRAY_PROGRAMS[name][target == "cuda"]


def arguments_of(name: str, size: int) -> tuple[Any, ...]:
    return ARRAY_PROGRAMS[name][2](np.random.default_rng(0), size)


def set_up(version: str, target: str, name: str, arguments: tuple[Any, ...]) -> Run | None:
    """Its result is a list of NumPy arrays. None is for a missing package."""
    function = getattr(programs, name)
    if version == "JAX":
        return _jax_run(function, target, arguments) if installed_version("jax") else None
    if version == OURS:
        function = lc.jit(function)
    elif version == "Numba":
        function = getattr(with_numba, name)
    if target == "cpu":
        return _run(lambda: function(*arguments), np.asarray)
    if not installed_version("cupy"):
        return None
    import cupy

    if version == "CuPy":
        function = _with_library(function, cupy)
    own = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    return _run(lambda: function(*own), cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize)


def fill_caches(folder: str, target: str, name: str) -> None:
    """Ours is compiled into this folder, and CuPy's kernels into its own cache."""
    lc.settings.cache_dir = folder
    arguments = arguments_of(name, size_of(name, target))
    for version in (OURS, "CuPy") if target == "cuda" else (OURS,):
        if run := set_up(version, target, name, arguments):
            run.repeat(1)


def check(actual: list[Array], expected: list[Array], version: str) -> None:
    forms, expected_forms = ([(a.dtype.name, a.shape) for a in arrays] for arrays in (actual, expected))
    assert forms == expected_forms, f"{version} gives {forms}, not {expected_forms}"
    for got, wanted in zip(actual, expected, strict=True):
        error, allowed = np.abs(got - wanted).max(), TOLERANCES[wanted.dtype.name] * np.abs(wanted).max()
        assert error <= allowed, f"{version} differs from NumPy by {error}"


def _run(call: Callable[[], Any], to_numpy: Callable[[Any], Array], wait: Any = lambda: None) -> Run:
    def result() -> Any:
        returned = call()
        wait()
        return [*map(to_numpy, returned if isinstance(returned, tuple) else [returned])]

    return Run(call, result, wait)


def _with_library(function: Any, library: ModuleType) -> Any:
    """The same code, in which `np` is another library."""
    return FunctionType(function.__code__, function.__globals__ | {"np": library})


def _jax_run(function: Any, target: str, arguments: tuple[Any, ...]) -> Run | None:
    import jax

    from bench.arrays import with_jax

    try:
        device = jax.devices(target)[0]
    except RuntimeError:  # it was installed without CUDA
        return None
    function = getattr(with_jax, function.__name__, None) or _with_library(function, jax.numpy)
    numbers = [at for at, x in enumerate(arguments) if not isinstance(x, np.ndarray)]
    own = [x if at in numbers else jax.device_put(x, device) for at, x in enumerate(arguments)]
    compiled = jax.jit(function, static_argnums=numbers)
    return _run(lambda: jax.block_until_ready(compiled(*own)), np.asarray)
