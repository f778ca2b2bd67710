"""A tree as the user has described it, before anything has a size or an address."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from luisa_lang.extend import Element
from luisa_lang.fields.codecs import Codec

AXES = "ijk"


class NodeKind(enum.Enum):
    DENSE = "dense"
    BITMASKED = "bitmasked"
    POINTER = "pointer"
    DYNAMIC = "dynamic"
    QUANT_ARRAY = "quant_array"

    @property
    def is_sparse(self) -> bool:
        return self not in (NodeKind.DENSE, NodeKind.QUANT_ARRAY)


class Component(NamedTuple):
    """A field's element, or a component of it."""

    field: object  # only its identity counts
    at: int  # in bytes, within the element
    element: Element


@dataclass(eq=False)
class WordSpec:
    """Quantized numbers in one word."""

    word_bits: int
    groups: list[tuple[Codec, list[Component]]] = field(default_factory=list)

    @property
    def bits(self) -> int:
        return sum(codec.bits for codec, _ in self.groups)


@dataclass(eq=False)
class NodeSpec:
    """A node. The root is a dense one without axes, and a quant_array has just one word."""

    kind: NodeKind
    axes: tuple[int, ...] = ()
    extents: tuple[int, ...] = ()
    chunk: int = 1  # of a dynamic node
    children: list[NodeSpec | Component | WordSpec] = field(default_factory=list)

    def nodes(self) -> list[NodeSpec]:
        return [child for child in self.children if isinstance(child, NodeSpec)]
