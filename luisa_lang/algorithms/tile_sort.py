"""The radix sort for a GPU.

In each pass a block counts the digits of its tile of keys. A scan of those counts tells each block where
its keys go, and it sorts them in shared memory, so that it can write them in runs.
"""

import operator
from typing import Any

from luisa_lang import language as lc
from luisa_lang import patterns
from luisa_lang.algorithms.radix import BITS, DIGITS, Arrays, digit_of, run_passes
from luisa_lang.extend import KINDS
from luisa_lang.language import Buffer, block_id, i32, shared, sync_block, thread_id, u16, u32, where
from luisa_lang.patterns.folds import WARP_SIZE

_THREADS = DIGITS  # each thread of a block counts one digit
_WARPS = _THREADS // WARP_SIZE

# They run none of the user's code, and their indices come from counts that they have made themselves.
_block_kernel = lc.kernel(block_size=(WARP_SIZE, _WARPS), checked=False)


def _keys_per_thread(source: Any) -> int:
    """What 32 KiB of shared memory allow, which is all that Metal has."""
    return 8 if KINDS[source[0].element].bits == 64 else 14 if len(source) > 1 else 16


@_block_kernel
def count_digits(source: Any, shift: Any, counts: Any) -> None:
    keys, per_thread, thread = source[0], _keys_per_thread(source), thread_id().y * WARP_SIZE + thread_id().x
    seen, first = shared(i32, DIGITS), block_id().x * (per_thread * _THREADS) + thread
    indices = [first + k * _THREADS for k in range(per_thread)]
    for index, key in zip(indices, [keys[min(index, i32(len(keys)) - 1)] for index in indices], strict=True):
        if index < len(keys):
            lc.atomic_add(seen, digit_of(key, shift), 1)
    sync_block()
    counts[thread, block_id().x] = seen[thread]


def _rank_in_warp(digit: Any, seen: Any) -> Any:
    """How many keys with this digit the warp has had before this one."""
    lane, peers = thread_id().x, ~u32(0)
    for bit in lc.comptime(range(BITS)):
        is_set = digit & (1 << bit) != 0
        peers &= lc.warp_ballot(is_set) ^ where(is_set, u32(0), ~u32(0))
    leader, earlier = i32(lc.ctz(peers)), i32(0)
    if lane == leader:
        earlier = lc.atomic_add(seen, digit, lc.popcount(peers))
    return lc.warp_read_lane(earlier, leader) + i32(lc.popcount(peers & ((u32(1) << u32(lane)) - 1)))


def _sum_of_lower_threads(value: Any) -> Any:
    lane, warp, _ = thread_id()
    in_warp, totals = lc.warp_prefix_sum(value), shared(i32, _WARPS)
    if lane == WARP_SIZE - 1:
        totals[warp] = in_warp + value
    sync_block()
    return in_warp + sum(where(other < warp, totals[other], 0) for other in range(_WARPS))


@_block_kernel
def scatter(source: Any, shift: Any, counts: Any, ends: Any, target: Any) -> None:
    """`source` and `target` are the keys, and perhaps values. `ends` is the scan of `counts`."""
    keys, (lane, warp, _), tile = source[0], thread_id(), block_id().x
    per_thread, thread = _keys_per_thread(source), warp * WARP_SIZE + lane
    size = per_thread * _THREADS
    first, count = tile * size, min(i32(len(keys)) - tile * size, size)
    seen, moves = shared(i32, (_WARPS, DIGITS)), shared(i32, DIGITS)
    in_order, origins = shared(keys.element, size), shared(u16, size if len(source) > 1 else 1)

    positions = [(warp * per_thread + k) * WARP_SIZE + lane for k in range(per_thread)]
    own = [keys[first + min(position, count - 1)] for position in positions]
    # Places beyond the end take the highest digit, and so stay at the end.
    digits = [
        where(at < count, digit_of(key, shift), DIGITS - 1) for at, key in zip(positions, own, strict=True)
    ]
    ranks = [_rank_in_warp(digit, seen[warp]) for digit in digits]
    sync_block()

    by_warp = [seen[other, thread] for other in range(_WARPS)]
    start = _sum_of_lower_threads(sum(by_warp))
    moves[thread] = ends[thread, tile] - counts[thread, tile] - start
    for other, amount in enumerate(by_warp):
        seen[other, thread] = start
        start += amount
    sync_block()

    for position, key, digit, rank in zip(positions, own, digits, ranks, strict=True):
        place = seen[warp, digit] + rank
        in_order[place] = key
        if len(source) > 1:
            origins[place] = position
    sync_block()

    for k in lc.comptime(range(per_thread)):
        if (place := k * _THREADS + thread) < count:
            key = in_order[place]
            index = moves[digit_of(key, shift)] + place
            target[0][index] = key
            if len(source) > 1:
                target[1][index] = source[1][first + i32(origins[place])]


def sort(device: lc.Device, arrays: Arrays) -> None:
    tiles = -(-len(arrays[0]) // (_keys_per_thread(arrays) * _THREADS))
    counts, ends = (device.create_unfilled(i32, (DIGITS * tiles,)) for _ in range(2))
    by_digit: list[Any] = [Buffer(i32, a.memory, (DIGITS, tiles), (4 * tiles, 4)) for a in (counts, ends)]
    size = tiles * WARP_SIZE, _WARPS

    def one_pass(source: Arrays, shift: Any, target: Arrays) -> None:
        device.stream.submit(count_digits(source, shift, by_digit[0]).dispatch(*size))
        patterns.evaluate(patterns.scan(operator.add, 0, counts), device, out=ends)
        device.stream.submit(scatter(source, shift, *by_digit, target).dispatch(*size))

    run_passes(device, arrays, one_pass)
