"""A tree as the user has described it, before anything has a size or an address."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from luisa_lang.fields.codecs import Codec
from luisa_lang.types.layout import Element

AXES = "ijk"


class Sort(enum.Enum):
    DENSE = "dense"
    BITMASKED = "bitmasked"
    POINTER = "pointer"
    DYNAMIC = "dynamic"
    QUANT_ARRAY = "quant_array"

    @property
    def is_sparse(self) -> bool:
        return self not in (Sort.DENSE, Sort.QUANT_ARRAY)


class Piece(NamedTuple):
    """A field's element, or a component of it."""

    field: object  # only its identity counts
    at: int  # in bytes, within the element
    element: Element


@dataclass(eq=False)
class Pack:
    """Quantized numbers in one word."""

    word_bits: int
    groups: list[tuple[Codec, list[Piece]]] = field(default_factory=list)

    @property
    def bits(self) -> int:
        return sum(codec.bits for codec, _ in self.groups)


@dataclass(eq=False)
class Draft:
    """A node. The root is a dense one without axes, and a quant_array has just one pack."""

    sort: Sort
    axes: tuple[int, ...] = ()
    extents: tuple[int, ...] = ()
    chunk: int = 1  # of a dynamic node
    children: list[Draft | Piece | Pack] = field(default_factory=list)

    def nodes(self) -> list[Draft]:
        return [child for child in self.children if isinstance(child, Draft)]
