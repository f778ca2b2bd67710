"""Histogram equalisation: a kernel with shared memory counts, an algorithm scans, and a pattern maps.

Run it with `python examples/equalize.py`.
"""

from typing import Any

import numpy as np

import luisa_lang as lc
from luisa_lang import algorithms, patterns

LEVELS = 256


@lc.kernel(block_size=LEVELS)
def count_levels(pixels: lc.Buffer[lc.u8], counts: lc.Buffer[lc.i32]) -> None:
    """A block counts on its own first, so that few atomics reach the buffer."""
    in_block, level = lc.shared(lc.i32, LEVELS), lc.thread_id().x
    for i in range(lc.dispatch_id().x, len(pixels), lc.dispatch_size().x):
        lc.atomic_add(in_block, pixels[i], 1)
    lc.sync_block()
    lc.atomic_add(counts, level, in_block[level])


def equalize(device: lc.Device, pixels: lc.Buffer[lc.u8], blocks: int = 64) -> Any:
    """Each level becomes the share of the pixels that are no brighter, from 0 to 255."""
    counts = device.create_buffer(lc.i32, LEVELS)
    device.run(count_levels(pixels, counts).dispatch(blocks * LEVELS))
    no_brighter = algorithms.prefix_sum(counts)

    def spread(level: lc.u8) -> lc.u8:
        return lc.u8(int(no_brighter[level]) * (LEVELS - 1) // len(pixels))

    return patterns.evaluate(patterns.map(spread, pixels), device)


def main() -> None:
    device = lc.Device()
    dull = device.from_numpy(np.random.default_rng(0).binomial(40, 0.5, 1 << 20) + 100, lc.u8)
    for name, pixels in (("before", dull), ("after", equalize(device, dull))):
        print(f"{name}: levels {algorithms.min(pixels)} to {algorithms.max(pixels)}")


if __name__ == "__main__":
    main()
