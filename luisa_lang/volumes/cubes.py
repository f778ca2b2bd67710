"""The kernels of marching cubes. A cube is named by its first corner, and `cases` numbers its parts.

The cubes that the surface crosses are listed and sorted. All further work is on that list.
"""

from typing import Any, NamedTuple

from luisa_lang import fields
from luisa_lang import language as lc
from luisa_lang.extend import scratch_array
from luisa_lang.language import f64, i32, i64, int3
from luisa_lang.volumes.cases import ENDS
from luisa_lang.volumes.operands import as_real

_ALL_INSIDE = 255


class Cubes(NamedTuple):
    """The cubes between the points of a volume."""

    volume: Any
    level: Any
    sign: Any  # -1 if the higher values are inside
    skips_inactive: bool

    def exists(self, cube: Any) -> Any:
        is_within = lc.all((cube >= 0) & (cube < int3(*self.volume.shape) - 1))
        if self.skips_inactive:
            return is_within and all(fields.is_active(self.volume, cube + _corner(c)) for c in range(8))
        return is_within

    def case(self, cube: Any) -> Any:
        case = i32(0)
        for c in lc.comptime(range(8)):
            value = as_real(self.volume[cube + _corner(c)])
            case |= i32(self.sign * value < self.sign * self.level) << c
        return case

    def key(self, cube: Any) -> Any:
        _, rows, columns = self.volume.shape
        return (i64(cube.x) * rows + cube.y) * columns + cube.z

    def at(self, key: Any) -> Any:
        _, rows, columns = self.volume.shape
        return int3(key // columns // rows, key // columns % rows, key % columns)

    def owner(self, cube: Any, edge: Any) -> tuple[Any, Any]:
        """The cube that makes an edge's vertex, and its own number for that edge.

        Of the four cubes around the edge, it is the first that exists.
        """
        start, first = cube + _start(edge), edge & ~3
        while first != edge and not self.exists(start - _start(first)):
            first += 1
        return start - _start(first), first


@lc.struct
class Cube:
    corner: int3
    case: i32
    owned: i32  # a bit for each edge whose vertex it makes


def _corner(number: Any) -> Any:
    return int3(number >> 2 & 1, number >> 1 & 1, number & 1)


def _start(edge: Any) -> Any:
    """The corner at which an edge starts."""
    axis, u, v = edge >> 2, edge & 1, edge >> 1 & 1
    return lc.where(axis == 0, int3(0, u, v), lc.where(axis == 1, int3(v, 0, u), int3(u, v, 0)))


def _crossed_edges(case: Any) -> Any:
    return sum([((case >> a ^ case >> b) & 1) << edge for edge, (a, b) in enumerate(ENDS)])


def _lowest_bit(bits: Any) -> Any:
    return i32(lc.ctz(bits))


# Finding the cubes


def _require_number(cubes: Cubes, point: Any) -> None:
    if lc.isnan(as_real(cubes.volume[point])):
        raise ValueError(f"the volume is NaN at {point}, so it has no surface there; give it a number")


def _list_if_crossed(cubes: Cubes, cube: Any, keys: Any, count: Any) -> None:
    """Those that find no room are still counted."""
    if cubes.exists(cube) and 0 < cubes.case(cube) < _ALL_INSIDE:
        if (number := lc.atomic_add(count, 0, 1)) < len(keys):
            keys[number] = cubes.key(cube)


@lc.kernel
def find_in_array(cubes: Cubes, keys: Any, count: Any) -> None:
    point = lc.dispatch_id().zyx
    _require_number(cubes, point)
    _list_if_crossed(cubes, point, keys, count)


@lc.kernel
def find_in_field(cubes: Cubes, keys: Any, count: Any) -> None:
    """Only active points have a thread. So each cube is left to the first of its corners that is active."""
    point, volume = lc.dispatch_id(), cubes.volume
    _require_number(cubes, point)
    is_surrounded = lc.all([fields.is_active(volume, lc.max(point - _corner(c), 0)) for c in (*range(1, 8),)])
    for own in range(1 if cubes.skips_inactive or is_surrounded else 8):
        cube = point - _corner(own)
        if lc.all(cube >= 0) and not any(_is_active(volume, cube + _corner(c)) for c in range(own)):
            _list_if_crossed(cubes, cube, keys, count)


def _is_active(volume: Any, point: Any) -> Any:
    return lc.all(point < int3(*volume.shape)) and fields.is_active(volume, point)


# Making the mesh


@lc.kernel(simd_width=1)
def classify(cubes: Cubes, table: Any, keys: Any, found: Any, counts: Any) -> None:
    """`counts` gets each cube's numbers of vertices and of triangles."""
    n = lc.dispatch_id().x
    cube = cubes.at(keys[n])
    case, owned = cubes.case(cube), i32(0)
    crossed = _crossed_edges(case)
    while crossed:
        edge = _lowest_bit(crossed)
        owned |= i32(cubes.owner(cube, edge)[1] == edge) << edge
        crossed &= crossed - 1
    found[n], counts[n] = Cube(cube, case, owned), (lc.popcount(owned), table[case, 0])


@lc.kernel(simd_width=1)
def connect(cubes: Cubes, table: Any, keys: Any, found: Any, ends: Any, edges: Any, triangles: Any) -> None:
    """`ends` has the running sums of the counts. `edges` gets the first point and the axis of each vertex."""
    n = lc.dispatch_id().x
    cube, case, vertices = found[n].corner, found[n].case, scratch_array(i32, len(ENDS))
    crossed = _crossed_edges(case)
    while crossed:
        edge = _lowest_bit(crossed)
        owner, its_edge = cubes.owner(cube, edge)
        at = _search(keys, cubes.key(owner), n)
        vertices[edge] = ends[at].x - lc.popcount(found[at].owned >> its_edge)
        if at == n:
            edges[vertices[edge]] = (*(cube + _start(edge)), edge >> 2)
        crossed &= crossed - 1
    count = table[case, 0]
    for t in range(count):
        triangles[ends[n].y - count + t] = [vertices[table[case, 3 * t + k]] for k in (1, 2, 3)]


def _search(keys: Any, key: Any, near: Any) -> Any:
    """Where a key is. The keys differ, so it is no further from `near` than it differs from the key there."""
    distance = key - keys[near]
    low, high = lc.max(near + lc.min(distance, 0), 0), lc.min(near + lc.max(distance, 0), len(keys) - 1)
    while low < high:
        middle = (low + high) >> 1
        is_after = keys[middle] < key
        low, high = lc.where(is_after, middle + 1, low), lc.where(is_after, high, middle)
    return low


@lc.kernel
def place_vertices(volume: Any, level: Any, origin: Any, spacing: Any, edges: Any, vertices: Any) -> None:
    """This alone computes with the values, so it is all that a tape differentiates."""
    n = lc.dispatch_id().x
    start, step = edges[n].xyz, int3(int3(0, 1, 2) == edges[n].w)
    low, high = f64(volume[start]), f64(volume[start + step])
    if lc.isinf(low) | lc.isinf(high):
        raise ValueError(f"the volume is infinite next to its surface, at {start}; limit its values first")
    fraction = (level - low) / (high - low)
    vertices[n] = origin + spacing * (lc.double3(start) + fraction * lc.double3(step))
