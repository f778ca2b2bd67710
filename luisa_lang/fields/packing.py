"""Puts quantized fields into words."""

import copy
from collections.abc import Sequence
from typing import Self

from luisa_lang.extend import cells_of, noun
from luisa_lang.fields.codecs import Codec, Float, Quantized, SharedExponent, SingleNumber
from luisa_lang.fields.declaring import Field, Tree
from luisa_lang.fields.specs import Component, WordSpec

_WORD_BITS = (8, 16, 32, 64)


def _scalars(field: Field) -> list[Component]:
    token, start, element = field.piece
    return [Component(token, start + at, kind) for at, kind in cells_of(element)]


def _join(fields: Sequence[Field], tree: Tree) -> None:
    if any(field.declaration.tree not in (None, tree) for field in fields):
        raise ValueError("all components of a field must be placed in one tree")
    for field in fields:
        field.declaration.tree = tree


def claim(fields: Sequence[Field], tree: Tree | None) -> None:
    """Mark the fields as placed. `tree` is None for a word that is in no tree yet."""
    scalars = [(field.declaration, piece.at) for field in fields for piece in _scalars(field)]
    if len(set(scalars)) < len(scalars) or any(at in declaration.placed for declaration, at in scalars):
        raise ValueError("a field, or a component of it, can be placed only once")
    if tree:
        _join(fields, tree)
    for declaration, at in scalars:
        declaration.placed.add(at)


class BitpackedFields:
    """Quantized fields that share a word of 8, 16, 32 or 64 bits. It is placed like a field."""

    def __init__(self, max_num_bits: int = 32, _cells: int = 1) -> None:
        if max_num_bits not in _WORD_BITS:
            raise ValueError(f"max_num_bits must be 8, 16, 32 or 64, not {max_num_bits}")
        self.word, self._cells = WordSpec(int(max_num_bits)), _cells
        self._fields: list[Field] = []
        self.tree: Tree | None = None

    def place(self, *fields: Field, shared_exponent: bool = False) -> Self:
        """With `shared_exponent`, these quantized floats have one exponent among them."""
        if self.tree:
            self.tree.require_unallocated()
        scalars = [(_type_of(field), piece) for field in fields for piece in _scalars(field)]
        groups: list[tuple[Codec, list[Component]]] = [(SingleNumber(type), [x]) for type, x in scalars]
        if shared_exponent and scalars:
            groups = [(_shared([type for type, _ in scalars]), [piece for _, piece in scalars])]
        bits = self._cells * (self.word.bits + sum(codec.bits for codec, _ in groups))
        if bits > self.word.word_bits:
            raise ValueError(f"these fields need {bits} bits, but max_num_bits is {self.word.word_bits}")
        claim(fields, self.tree)
        self._fields += fields
        self.word.groups += groups
        return self

    def __copy__(self) -> Self:
        """As for an array, a copy has memory of its own: that of a whole new tree."""
        return copy.deepcopy(self)

    def attach(self, tree: Tree) -> None:
        if self.tree:
            raise ValueError("an F.BitpackedFields can be placed only once")
        _join(self._fields, tree)
        self.tree = tree


def own_words(field: Field) -> list[BitpackedFields]:
    """The smallest word that holds a quantized element, or else one for each of its numbers."""
    bits, scalars = _type_of(field).bits, _scalars(field)
    fits = bits * len(scalars) <= _WORD_BITS[-1]
    parts = [field] if fits else [Field(field.declaration, x) for x in scalars]
    size = next(size for size in _WORD_BITS if size >= bits * len(scalars) // len(parts))
    return [BitpackedFields(size).place(part) for part in parts]


def _type_of(field: Field) -> Quantized:
    if not isinstance(field, Field) or field.declaration.quantized is None:
        given = f"one of {field.element.__name__}" if isinstance(field, Field) else noun(field)
        raise TypeError(f"only a field of an F.quant type can be packed into a word, not {given}")
    return field.declaration.quantized


def _shared(types: Sequence[Quantized]) -> SharedExponent:
    floats = tuple(type for type in types if isinstance(type, Float))
    if len(floats) < len(types) or len({type.exp for type in floats}) > 1:
        raise TypeError("only F.quant.float types with the same exp can share an exponent")
    return SharedExponent(floats)
