"""Compiles many distinct kernels and drops them, to show that memory and mappings stay flat. Linux only.

Run it with `python -m bench.many_kernels 20000`. The disk cache is off, so LLVM compiles each one.
"""

import argparse
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import luisa_lang as lc
from bench.isolated import memory

REPORTS = 20
MOST_GROWTH = 0.05  # of memory and of mappings, over the second half, when the bounded caches are full

CPU = lc.Device("cpu")
CHANGING = SimpleNamespace(text="")


def dropped_kernel(n: int, out: np.ndarray) -> None:
    @lc.kernel
    def fill(out):
        out[lc.dispatch_id().x] = n

    CPU.run(fill(out).dispatch(len(out)))


def dropped_jit_function(n: int, out: np.ndarray) -> None:
    scope: dict = {}
    exec(f"def fill(out):\n    for i in range(len(out)):\n        out[i] = {n}", scope)
    lc.jit(scope["fill"])(out)


@lc.kernel
def fill_from_text(out):
    out[lc.dispatch_id().x] = int(CHANGING.text)


def evicted_instantiation(n: int, out: np.ndarray) -> None:
    CHANGING.text = str(n)
    CPU.run(fill_from_text(out).dispatch(len(out)))


WAYS = dropped_kernel, dropped_jit_function, evicted_instantiation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="compilations; the caches are full after about 200")
    count = parser.parse_args().count
    lc.settings.cache_dir = None
    warnings.filterwarnings("ignore", ".*keeps being recompiled", lc.KernelWarning)
    out, rows = np.zeros(64), []
    print("compilations  mappings  memory (MB)")
    for report in range(REPORTS):
        for n in range(count * report // REPORTS, done := count * (report + 1) // REPORTS):
            WAYS[n % len(WAYS)](n, out)
            np.testing.assert_array_equal(out, n)
        rows.append((len(Path("/proc/self/maps").read_text().splitlines()), memory("VmRSS") / 1e6))
        print(f"{done:12,}  {rows[-1][0]:8,}  {rows[-1][1]:11.1f}", flush=True)
    growth = np.divide(rows[-1], rows[REPORTS // 2 - 1]) - 1
    print("Over the second half, mappings grew by {:.1%} and memory by {:.1%}.".format(*growth))
    sys.exit(int(growth.max() > MOST_GROWTH))


if __name__ == "__main__":
    main()
