"""One module or package for each workload; a new one here is found by itself. Each defines:

- `SIZES`, for "tiny", "cpu" and "cuda", and `TOLERANCE`;
- `inputs(size)`, a tuple that the functions below take as their last arguments;
- `reference(at, ...)`, the rows `at` of the result, computed by NumPy in f64;
- `with_luisa(device, ..., checked=True)`, and `with_<peer>(...)` for the peers in `bench.peers`.
  Each returns a `Run`.
"""

import importlib
import pkgutil

WORKLOADS = {
    found.name: importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
}
