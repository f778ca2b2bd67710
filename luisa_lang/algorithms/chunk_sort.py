"""The radix sort for a CPU. Each thread has a core to itself, and goes through one chunk of the keys."""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.algorithms.radix import DIGITS, Arrays, digit_of, run_passes
from luisa_lang.language import dispatch_id, dispatch_size, i32

_LEAST_CHUNK = 1 << 14
_ROWS_FOR_A_CHUNK = 8  # of those that fill the device

# They run none of the user's code, and their indices come from counts that they have made themselves.
_core_kernel = lc.kernel(simd_width=1, checked=False)


def _own_chunk(keys: Any) -> range:
    chunk, chunks = int(dispatch_id().x), int(dispatch_size().x)
    return range(len(keys) * chunk // chunks, len(keys) * (chunk + 1) // chunks)


@_core_kernel
def count_in_chunks(keys: Any, shift: Any, counts: Any) -> None:
    own = counts[dispatch_id().x]
    for digit in range(len(own)):
        own[digit] = 0
    for index in _own_chunk(keys):
        own[digit_of(keys[index], shift)] += 1


@_core_kernel
def turn_into_starts(counts: Any) -> None:
    start = i32(0)
    for digit in range(counts.shape[1]):
        for chunk in range(len(counts)):
            counts[chunk, digit], start = start, start + counts[chunk, digit]


@_core_kernel
def scatter_chunks(source: Any, shift: Any, starts: Any, target: Any) -> None:
    own = starts[dispatch_id().x]
    for index in _own_chunk(source[0]):
        digit = digit_of(source[0][index], shift)
        place = own[digit]
        own[digit] = place + 1
        for old, new in zip(source, target, strict=True):
            new[place] = old[index]


def sort(device: lc.Device, arrays: Arrays) -> None:
    chunks = max(min(len(arrays[0]) // _LEAST_CHUNK, device.driver.rows_to_fill(1) // _ROWS_FOR_A_CHUNK), 1)
    counts = device.create_unfilled(i32, (chunks, DIGITS))

    def one_pass(source: Arrays, shift: Any, target: Arrays) -> None:
        device.stream.submit(count_in_chunks(source[0], shift, counts).dispatch(chunks))
        device.stream.submit(turn_into_starts(counts).dispatch(1))
        device.stream.submit(scatter_chunks(source, shift, counts, target).dispatch(chunks))

    run_passes(device, arrays, one_pass)
