"""Builds a binary tree over boxes by parallel locally-ordered clustering (Meister and Bittner, 2018).

The boxes are sorted along a Morton curve. In each round, every cluster finds the one nearby with which it
has the smallest union, and those that have found each other merge.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import algorithms
from luisa_lang import language as lc
from luisa_lang.graphics.rays import boxes
from luisa_lang.graphics.rays.boxes import Box
from luisa_lang.language import f32, i32, u64

_RADIUS = 8  # within which a cluster looks for its partner
_SLOW = 64  # after a round that has merged less than one in so many, all neighbours are paired
_BOUNDING_THREADS = 4096
_AXIS_BITS = 21
_WARP, _LEVELS = lc.warp_lane_count(), 5  # of the scan, which then takes 2**25 counts
_SPREADS = (
    (32, 0x001F00000000FFFF),
    (16, 0x001F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


class BinaryTree(NamedTuple):
    """Its first nodes are the primitives, and its last is the root. Only the others have `children`."""

    children: Any
    sizes: Any  # in primitives
    areas: Any


class _Clusters(NamedTuple):
    corners: Any  # six rows, so that neighbouring threads read neighbouring numbers
    nodes: Any

    def box(self, at: Any) -> Box:
        x0, y0, z0, x1, y1, z1 = [self.corners[row, at] for row in range(6)]
        return lc.float3(x0, y0, z0), lc.float3(x1, y1, z1)

    def put(self, at: Any, node: Any, box: Box) -> None:
        self.nodes[at] = node
        for row, number in enumerate((*box[0], *box[1])):
            self.corners[row, at] = number


def _centre(box: Box) -> Any:
    return box[0] / 2 + box[1] / 2


@lc.kernel(checked=False)
def measure_primitives(source: Any, given: _Clusters) -> None:
    primitive = lc.dispatch_id().x
    given.put(primitive, primitive, source.box(primitive))


@lc.kernel(checked=False)
def bound_centres(given: _Clusters, bounds: Any) -> None:
    box = boxes.empty()
    for at in range(lc.dispatch_id().x, len(given.nodes), lc.dispatch_size().x):
        centre = _centre(given.box(at))
        box = boxes.union(box, (centre, centre))
    lc.atomic_min(bounds, 0, box[0])
    lc.atomic_max(bounds, 1, box[1])


@lc.kernel(checked=False)
def encode_centres(given: _Clusters, bounds: Any, index_mask: Any, keys: Any) -> None:
    """A key is the start of a Morton code, and then the primitive."""
    primitive, code = lc.dispatch_id().x, u64(0)
    place = (_centre(given.box(primitive)) - bounds[0]) / max(bounds[1] - bounds[0])
    for axis, coordinate in enumerate(place):
        cell = u64(lc.uint(lc.saturate(coordinate) * (2**_AXIS_BITS - 1)))
        for shift, mask in _SPREADS:
            cell = (cell | cell << shift) & mask
        code |= cell << 3 - axis
    keys[primitive] = code & ~index_mask | u64(primitive)


@lc.kernel(checked=False)
def start_clusters(given: _Clusters, keys: Any, index_mask: Any, clusters: _Clusters, sizes: Any) -> None:
    at = lc.dispatch_id().x
    primitive, sizes[at] = i32(keys[at] & index_mask), 1
    clusters.put(at, primitive, given.box(primitive))


@lc.kernel(checked=False)
def choose_partners(clusters: _Clusters, radius: Any, partners: Any) -> None:
    """Equal unions go to an even cluster and the next, so that copies of one box still merge in pairs."""
    at, last = lc.dispatch_id().x, lc.dispatch_size().x - 1
    own, least, partner = clusters.box(at), f32(math.inf), min(at ^ 1, last)
    for distance in range(1, radius + 1):
        for step in (-i32(distance), i32(distance)):
            other = lc.clamp(at + step, 0, last)
            area = boxes.half_area(boxes.union(own, clusters.box(other)))
            is_better = (other == at + step) & ((area < least) | ((area == least) & (other == at ^ 1)))
            least, partner = lc.where(is_better, area, least), lc.where(is_better, other, partner)
    partners[at] = partner


@lc.kernel(checked=False)
def mark_survivors(partners: Any, survives: Any) -> None:
    """Of two that merge, the first stands for both."""
    at = lc.dispatch_id().x
    survives[at] = partners[at] >= at or partners[partners[at]] != at


@lc.kernel(checked=False)
def scan_warps(counts: Any, sums: Any, total: Any) -> None:
    """Each count becomes the sum of those before it in its warp. The `sums` of the warps are scanned next."""
    at, is_last_level = lc.dispatch_id().x, lc.dispatch_size().x <= _WARP
    count = counts[at]
    counts[at], own = lc.warp_prefix_sum(count), lc.warp_active_sum(count)
    if at % _WARP == 0:
        sums[at // _WARP] = lc.where(is_last_level, 0, own)
    if at == 0:
        total[0] = own


def _survivors_before(levels: tuple[Any, ...], at: Any) -> Any:
    return sum([level[at // _WARP**depth] for depth, level in enumerate(levels)])


@lc.kernel(checked=False)
def merge_clusters(old: _Clusters, partners: Any, levels: Any, tree: BinaryTree, new: _Clusters) -> None:
    at, primitives = lc.dispatch_id().x, i32(len(old.nodes))
    node, box, partner = old.nodes[at], old.box(at), partners[at]
    if partner != at and partners[partner] == at:
        if partner < at:
            return
        pair, box = lc.int2(node, old.nodes[partner]), boxes.union(box, old.box(partner))
        node = 2 * primitives - lc.dispatch_size().x + partner - _survivors_before(levels, partner)
        tree.children[node - primitives], tree.areas[node - primitives] = pair, boxes.half_area(box)
        tree.sizes[node] = tree.sizes[pair.x] + tree.sizes[pair.y]
    new.put(_survivors_before(levels, at), node, box)


def cluster(device: lc.Device, source: Any, count: int, is_balanced: bool) -> BinaryTree:
    """`source.box(primitive)` gives each of the `count` boxes, of which there is at least one."""
    new, submit = device.create_unfilled, device.stream.submit
    tree = BinaryTree(new(lc.int2, (count,)), new(i32, (2 * count,)), new(f32, (count,)))
    given, clusters = (_Clusters(new(f32, (6, count)), new(i32, (count,))) for _ in range(2))
    bounds, keys = device.from_numpy([[math.inf] * 3, [-math.inf] * 3], lc.float3), new(u64, (count,))
    index_mask = u64((1 << count.bit_length()) - 1)
    submit(measure_primitives(source, given).dispatch(count))
    submit(bound_centres(given, bounds).dispatch(_BOUNDING_THREADS))
    submit(encode_centres(given, bounds, index_mask, keys).dispatch(count))
    if device.space.is_host:  # there NumPy's sort is the quicker, and needs no compiling
        keys.copy_from(np.sort(keys.numpy()))
    else:
        algorithms.sort(keys, device=device)
    submit(start_clusters(given, keys, index_mask, clusters, tree.sizes).dispatch(count))
    _merge_all(device, clusters, given, tree, 0 if is_balanced else _RADIUS)
    return tree


def _merge_all(
    device: lc.Device, clusters: _Clusters, spare: _Clusters, tree: BinaryTree, radius: int
) -> None:
    """The kernels are bound only once, as binding takes longer than most rounds do on a GPU."""
    count, is_stuck = len(clusters.nodes), False
    partners, total = device.create_unfilled(i32, (count,)), device.create_mapped(i32)
    levels = tuple(device.create_buffer(i32, count // _WARP**depth + 1) for depth in range(_LEVELS + 1))
    mark, scans = (
        mark_survivors(partners, levels[0]),
        [scan_warps(*x, total) for x in itertools.pairwise(levels)],
    )
    rounds = itertools.cycle(
        (
            [choose_partners(old, i32(reach), partners) for reach in (radius, 0)],
            merge_clusters(old, partners, levels[:-1], tree, new),
        )
        for old, new in ((clusters, spare), (spare, clusters))
    )
    while count > 1:
        choosers, merge = next(rounds)
        sizes = (-(-count // _WARP**depth) for depth in range(_LEVELS))
        scanning = [scan.dispatch(size) for scan, size in zip(scans, sizes, strict=True) if size > 1]
        for command in (
            choosers[is_stuck].dispatch(count),
            mark.dispatch(count),
            *scanning,
            merge.dispatch(count),
        ):
            device.stream.submit(command)
        device.synchronize()
        is_stuck, count = (count - int(total[0])) * _SLOW < count, int(total[0])
