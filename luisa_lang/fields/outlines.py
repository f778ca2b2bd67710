"""Describes a tree in plain data, as its user declared it, and declares it again from that.

An outline is part of the saved format. It has no address, and nothing else that a release may change.
"""

import dataclasses
import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from luisa_lang.extend import cells_of
from luisa_lang.fields.codecs import Quantized, SharedExponent
from luisa_lang.fields.declaring import Declaration, Field
from luisa_lang.fields.nodes import Node, Root
from luisa_lang.fields.packing import BitpackedFields
from luisa_lang.fields.specs import AXES, Component, NodeKind, NodeSpec, WordSpec


def described(type: Any) -> Any:
    """Enough of an element type or a quantized one to tell whether saved bits still mean the same."""
    if isinstance(type, Quantized):
        given = {each.name: getattr(type, each.name) for each in dataclasses.fields(type)}
        return {**given, "compute": described(type.compute)}
    return [_members(np.dtype(type)), [[at, np.dtype(kind).name] for at, kind in cells_of(type)]]


def _members(dtype: np.dtype[Any]) -> list[Any]:
    return [[name, _members(dtype.base[name])] for name in dtype.base.names or ()]


def require_unchanged(types: Sequence[Any], descriptions: Sequence[Any]) -> None:
    for type, description in zip(types, descriptions, strict=True):
        if described(type) != description:
            raise pickle.UnpicklingError(
                f"the type {getattr(type, '__name__', type)} is not as it was when this was saved; "
                "its members must have the same names, types and order"
            )


class Outline:
    """Numbers a tree's nodes, words, fields and types in the order in which a walk meets them."""

    def __init__(self, root: NodeSpec) -> None:
        self.nodes: list[NodeSpec] = []
        self.words: list[WordSpec] = []
        self.fields: dict[object, int] = {}
        self.types: dict[Any, int] = {}
        self.root = self._node(root)

    def _node(self, node: NodeSpec) -> dict[str, Any]:
        self.nodes.append(node)
        axes = "".join(AXES[axis] for axis in node.axes)
        form = {"kind": node.kind.value, "axes": axes, "shape": node.extents, "chunk": node.chunk}
        return {**form, "children": [self._child(child) for child in node.children]}

    def _child(self, child: NodeSpec | Component | WordSpec) -> dict[str, Any]:
        if isinstance(child, NodeSpec):
            return self._node(child)
        if isinstance(child, Component):
            return self._piece(child, child.element)
        self.words.append(child)
        groups = [
            {"shared": isinstance(codec, SharedExponent), "members": [*map(self._piece, pieces, codec.types)]}
            for codec, pieces in child.groups
        ]
        return {"bits": child.word_bits, "groups": groups}

    def _piece(self, piece: Component, type: Any) -> dict[str, Any]:
        field = self.fields.setdefault(piece.field, len(self.fields))
        return {"field": field, "at": piece.at, "type": self.types.setdefault(type, len(self.types))}


class Declared:
    """A new tree from an outline, with its parts under the outline's numbers."""

    def __init__(self, outline: dict[str, Any], types: Sequence[Any]) -> None:
        self.root, self._types = Root(), types
        self.nodes: list[Node] = []
        self.words: list[BitpackedFields] = []
        self._fields: dict[int, tuple[Declaration, object]] = defaultdict(
            lambda: (Declaration(None), object())
        )
        self._fill(self.root, outline)

    def field(self, number: int, at: int, element: Any) -> Field:
        declaration, identity = self._fields[number]
        return Field(declaration, Component(identity, at, element))

    def _fill(self, node: Node, outline: dict[str, Any]) -> None:
        self.nodes.append(node)
        for child in outline["children"]:
            if "field" in child:
                node.place(self._piece(child))
            elif "groups" in child:
                node.place(self._packed(BitpackedFields(child["bits"]), child))
            else:
                self._add(node, child)

    def _add(self, parent: Node, outline: dict[str, Any]) -> None:
        kind, axes, shape = NodeKind(outline["kind"]), outline["axes"], outline["shape"]
        if kind is NodeKind.QUANT_ARRAY:
            (word,) = outline["children"]
            self.nodes.append(array := parent.quant_array(axes, shape, word["bits"]))
            self._packed(array.words, word)
        elif kind is NodeKind.DYNAMIC:
            self._fill(parent.dynamic(axes, shape[0], outline["chunk"]), outline)
        else:
            self._fill(getattr(parent, kind.value)(axes, shape), outline)

    def _packed(self, word: BitpackedFields, outline: dict[str, Any]) -> BitpackedFields:
        self.words.append(word)
        for group in outline["groups"]:
            word.place(*map(self._piece, group["members"]), shared_exponent=group["shared"])
        return word

    def _piece(self, outline: dict[str, Any]) -> Field:
        type = self._types[outline["type"]]
        if isinstance(type, Quantized):
            self._fields[outline["field"]][0].quantized, type = type, type.compute
        return self.field(outline["field"], outline["at"], type)
