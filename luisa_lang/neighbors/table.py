"""The arrays of a grid. Floats are kept as their bits, so no derivative passes through them."""

from typing import Any, NamedTuple

import numpy as np

from luisa_lang import language as lc
from luisa_lang.extend import resident_buffer, unchecked_item
from luisa_lang.language import f32, i32, i64
from luisa_lang.neighbors.cells import STRIP

GROUP = 32  # points that a search tests together, one for each bit of a mask
TILE = 32  # numbers that one thread adds up
BOXES = 32  # around samples of the points
MAX_POINTS = 1 << 28  # so that an i32 can count the words
_BUCKETS_FOR_A_POINT = 2
_RECORD = 4  # words: the tag, and up to three coordinates


class Layout(NamedTuple):
    kind: Any  # of the coordinates
    in_columns: bool  # all points' x lie together, and so on. Otherwise each point's words do

    @staticmethod
    def for_device(device: lc.Device, kind: Any) -> "Layout":
        """A core loads one coordinate of many points at once, and a GPU's thread all of one point."""
        return Layout(kind, device.space.is_host)

    @property
    def word(self) -> Any:
        return i32 if self.kind is f32 else i64


class Table(NamedTuple):
    """The points in the order of their buckets. A *slot* is a position in that order."""

    starts: Any  # the first slot of each bucket
    order: Any  # the point in each slot
    words: Any  # its tag and its coordinates
    strides: Any  # between strips, along each axis

    def hashing(self) -> tuple[list[Any], Any]:
        """The strides, and at how many buckets a strip may start. None reaches the last bucket."""
        return [unchecked_item(self.strides, axis) for axis in range(3)], i32(len(self.starts)) - STRIP

    def place(self, layout: Layout, slot: Any, column: int) -> Any:
        if layout.in_columns:
            return column * (len(self.order) + GROUP) + int(slot)
        return int(slot) * _RECORD + column

    def column(self, layout: Layout, slot: Any, column: int, count: int = 1) -> Any:
        """A tag for column 0, and otherwise a coordinate. With a count, a vector of those from `slot` on."""
        vectors: Any = lc.Vector
        element = layout.word if count == 1 else vectors[layout.word, count]
        bits = unchecked_item(self.words, self.place(layout, slot, column), element)
        return lc.bitcast(layout.kind, bits) if column else bits

    def points(self, layout: Layout) -> np.ndarray[Any, Any]:
        """On the host, three coordinates of each point, in the order in which they were given."""
        words, order = self.words.numpy().view(np.dtype(layout.kind)), self.order.numpy()
        records = words.reshape(_RECORD, -1).T if layout.in_columns else words.reshape(-1, _RECORD)
        return np.asarray(records[np.argsort(order), 1:])


class Scratch(NamedTuple):
    """What only a rebuild uses."""

    places: Any  # each point's bucket, and how many had come there before it
    boxes: Any  # the least and the greatest cell of a few points, along each of three axes
    tiles: Any  # the sums of tiles of `starts`, and those of their tiles, and so on
    blocks: Any
    regions: Any


def allocate(device: lc.Device, layout: Layout, count: int) -> tuple[Table, Scratch]:
    if count > MAX_POINTS:
        raise ValueError(f"a grid takes up to {MAX_POINTS:,} points, not {count:,}")
    lengths = [count * _BUCKETS_FOR_A_POINT + STRIP + 1]
    for _ in range(3):
        lengths.append(-(-lengths[-1] // TILE))
    starts, *sums = (resident_buffer(device, i32, length + -length % TILE) for length in lengths)
    words = resident_buffer(device, layout.word, (count + GROUP) * _RECORD)  # a group may pass the last point
    table = Table(starts, resident_buffer(device, i32, count), words, resident_buffer(device, lc.u64, 3))
    return table, Scratch(
        resident_buffer(device, lc.int2, count), resident_buffer(device, lc.long2, 3 * BOXES), *sums
    )
