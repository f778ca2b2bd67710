"""`lc.Accel`. It keeps one copy of each of its meshes, side by side in a few arrays."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import resident_buffer, unchecked_item
from luisa_lang.graphics.rays import boxes, storage
from luisa_lang.graphics.rays.building import Hierarchy
from luisa_lang.graphics.rays.bvh import Corners
from luisa_lang.graphics.rays.mesh import Mesh, Parts, Surface
from luisa_lang.graphics.rays.queries import RayQueries, Search, crossings
from luisa_lang.graphics.rays.searching import Segment, leaves
from luisa_lang.graphics.rays.trees import NODE_ROWS, Layout, Tree, words_type
from luisa_lang.graphics.rays.triangles import LEAF_ROWS, Crossing, Leaf
from luisa_lang.language import f32, i32
from luisa_lang.math import geometry


def _affine(transform: Any) -> tuple[Any, Any]:
    return lc.float3x3(transform[0].xyz, transform[1].xyz, transform[2].xyz), transform[3].xyz


def _size_of(linear: Any) -> Any:
    """A matrix is divided by this first, so that its determinant stays within f32."""
    return max([max(lc.abs(column)) for column in linear])


@lc.kernel
def copy_part(source: Any, target: Any) -> None:
    target[lc.dispatch_id().x] = source[lc.dispatch_id().x]


def _copies(sources: list[tuple[Any, Any]], target: Any) -> list[lc.Command]:
    """Each source comes with where it goes."""
    return [copy_part(source, target[start:]).dispatch(len(source)) for source, start in sources]


@lc.kernel
def place_instances(
    transforms: Any, starts: Any, nodes: Any, width: int, inverses: Any, corners: Corners
) -> None:
    at = lc.dispatch_id().x
    transform = lc.detach(transforms[at])
    linear, shift = _affine(transform)
    inverse = geometry.inverse(linear / _size_of(linear)) / _size_of(linear)
    if lc.any([transform[3, column] != (column == 3) for column in range(4)]):
        raise ValueError(
            f"the last row of transform {at} must be 0, 0, 0, 1. Its last column is the translation"
        )
    if not lc.all([boxes.is_finite(column) for column in (*linear, *inverse, shift)]):
        raise ValueError(f"transform {at} must be finite and have an inverse, so no scale can be 0")
    inverses[at] = [lc.bitcast(i32, x) for column in (*inverse, shift) for x in column]
    lower, upper = Tree(nodes, width, Parts(*starts[at]).nodes).box(0)
    lower, upper = lc.where(lower <= upper, lower, 0), lc.where(lower <= upper, upper, 0)  # if it is empty
    centre, half = lower / 2 + upper / 2, upper / 2 - lower / 2
    magnitudes = lc.float3x3(*[lc.abs(column) for column in linear])
    reach = magnitudes @ half + (magnitudes @ (half + lc.abs(centre)) + lc.abs(shift)) * boxes.SLACK
    corners.lower[at], corners.upper[at] = linear @ centre + shift - reach, linear @ centre + shift + reach


class Accel(RayQueries, storage.Searchable):
    """Instances of meshes. Each is a mesh and the 4x4 matrix that takes it into the world."""

    _PARTS = (
        "_transforms",
        "_top",
        "_order",
        "_starts",
        "_inverses",
        "_vertices",
        "_triangles",
        "_nodes",
        "_leaves",
    )

    def __init__(self, device: lc.Device, instances: Iterable[tuple[Mesh, Any]]) -> None:
        self.device = storage.checked_device(device)
        self._layout, (meshes, transforms) = Layout.for_device(device), _checked(device, instances)
        self.meshes, self._transforms = meshes, device.from_numpy(transforms, lc.float4x4)
        self._pool(dict.fromkeys(meshes))
        self._inverses = resident_buffer(device, words_type(12), len(meshes))
        self._corners = Corners(*(device.create_buffer(lc.float3, len(meshes)) for _ in range(2)))
        self._place()
        self._hierarchy = Hierarchy(device, self._corners, len(meshes), self._layout._replace(leaf_size=1))
        self._top, self._order = self._hierarchy.words, self._hierarchy.primitives
        self._hierarchy.fit(self._corners)
        device.synchronize()

    @property
    def transforms(self) -> Any:
        """A buffer with each instance's matrix."""
        return self._transforms

    def _pool(self, meshes: Iterable[Mesh]) -> None:
        lengths = [[len(part) for part in mesh.parts()] for mesh in meshes]
        *starts, totals = itertools.accumulate(np.array(lengths, np.int64), initial=np.zeros(4, np.int64))
        if max(totals) >= 2**31:
            raise ValueError("the meshes of this accel are too large together; split them among several")
        kinds = lc.float3, lc.int3, i32, i32
        self._pooled = [resident_buffer(self.device, *pair) for pair in zip(kinds, totals, strict=True)]
        self._vertices, self._triangles, self._nodes, self._leaves = self._pooled
        self._offsets = dict(zip(meshes, starts, strict=True))
        sources = [(mesh.vertices, Parts(*at).vertices) for mesh, at in self._offsets.items()]
        extend.derive_on_tapes(self._vertices, functools.partial(_copies, sources))
        self._copied: dict[Mesh, int] = {}  # the version of each that is here
        units = 1, 1, NODE_ROWS * self._layout.width, LEAF_ROWS * self._layout.leaf_size
        by_instance = np.reshape([self._offsets[mesh] for mesh in self.meshes], (-1, 4)) // units
        self._starts = self.device.from_numpy(by_instance, lc.int4)

    def _place(self) -> None:
        for mesh, starts in self._offsets.items():
            if self._copied.get(mesh) != mesh.version:
                for source, start, target in zip(mesh.parts(), starts, self._pooled, strict=True):
                    self.device.stream.submit(_copies([(source, start)], target))
                self._copied[mesh] = mesh.version
        arrays = self._transforms, self._starts, self._nodes
        self.device.run(
            place_instances(*arrays, self._layout.width, self._inverses, self._corners).dispatch(
                len(self.meshes)
            )
        )

    def refit(self) -> None:
        """Have it follow `transforms`, and meshes that have been refitted."""
        extend.require_host()
        self._place()
        self._hierarchy.fit(self._corners)
        self.device.synchronize()

    def __reduce__(self) -> tuple[Any, ...]:
        return Accel, (self.device, [*zip(self.meshes, self._transforms.numpy(), strict=True)])

    def __repr__(self) -> str:
        return f"<lc.Accel of {len(self.meshes):,} instances on {self.device.name}>"

    # In kernels

    def _crossings(self, segment: Segment, direction: Any, search: Search) -> Iterator[tuple[Any, Crossing]]:
        width, leaf_size = self._layout
        for leaf in leaves(Tree(self._top, width), segment, search.nearest_first):
            instance = unchecked_item(self._order, leaf)
            starts, numbers = (
                Parts(*unchecked_item(self._starts, instance)),
                lc.bitcast(f32, unchecked_item(self._inverses, instance)),
            )
            inverse, shift = lc.float3x3(*numbers[:9]), lc.float3(numbers[9:])
            turned = inverse @ direction
            local = Segment(inverse @ (segment.origin - shift), turned, segment.start, segment.limit)
            tree, first = (
                Tree(self._nodes, width, starts.nodes),
                Leaf(self._leaves, leaf_size, starts.leaves),
            )
            for crossing in crossings(tree, first, local, turned, search):
                yield instance, crossing
                local.limit = segment.limit

    def _triangle(self, instance: Any, primitive: Any) -> tuple[Any, ...]:
        starts, (linear, shift) = (
            Parts(*unchecked_item(self._starts, instance)),
            _affine(unchecked_item(self._transforms, instance)),
        )
        a, b, c = Surface(self._vertices, self._triangles).corners(
            starts.triangles + primitive, starts.vertices
        )
        handedness = lc.where(geometry.determinant(linear / _size_of(linear)) < 0, f32(-1), f32(1))
        return linear @ a + shift, linear @ (b - a), linear @ (c - a), handedness


def _checked(device: lc.Device, instances: Iterable[tuple[Mesh, Any]]) -> tuple[tuple[Mesh, ...], Any]:
    given = [*instances]
    for at, pair in enumerate(given):
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Mesh)):
            raise TypeError(f"instance {at} must be a pair of an lc.Mesh and a 4x4 matrix, such as np.eye(4)")
        if pair[0].device.space is not device.space:
            raise ValueError(
                f"the mesh of instance {at} is on {pair[0].device.name}; make it on {device.name}"
            )
        if np.shape(pair[1]) != (4, 4):
            raise ValueError(f"transform {at} must have the shape (4, 4), not {np.shape(pair[1])}")
    return tuple(mesh for mesh, _ in given), np.reshape([np.asarray(x) for _, x in given], (-1, 4, 4))
