"""How trees, their parts and chunked lists are pickled and copied.

A tree is pickled once, and each field or node as a number within it, so they share it again afterwards.
All that describes them is sealed. Only the device and the types are left to the pickler.
"""

import copyreg
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from luisa_lang.extend import Element, require_host
from luisa_lang.fields.contents import Record, read_contents, write_contents
from luisa_lang.fields.declaring import Field, Tree
from luisa_lang.fields.indexing import HostElements
from luisa_lang.fields.lists import ChunkedList
from luisa_lang.fields.nodes import Node, QuantArray, Root
from luisa_lang.fields.outlines import Declared, Outline, described, require_unchanged
from luisa_lang.fields.packing import BitpackedFields
from luisa_lang.fields.sealing import sealed, unsealed
from luisa_lang.fields.storage import ActiveCells
from luisa_lang.language import Device

_LENGTH_BYTES = 8


def _packed(header: dict[str, Any], types: Sequence[Any] = (), records: Sequence[Record] = ()) -> bytes:
    """The length of a header in JSON, that header, and the records, whose lengths it lists."""
    lengths = [sum(map(len, record)) for record in records]
    text = json.dumps({**header, "types": [*map(described, types)], "records": lengths}).encode()
    return b"".join(sealed(len(text).to_bytes(_LENGTH_BYTES, "little"), text, *itertools.chain(*records)))


def _unpacked(data: bytes, types: Sequence[Any] = ()) -> tuple[dict[str, Any], Iterator[memoryview]]:
    contents = unsealed(data, "this pickle of fields")
    end = _LENGTH_BYTES + int.from_bytes(contents[:_LENGTH_BYTES], "little")
    header = json.loads(bytes(contents[_LENGTH_BYTES:end]))
    require_unchanged(types, header["types"])
    bounds = itertools.pairwise(itertools.accumulate(header["records"], initial=end))
    return header, (contents[start:stop] for start, stop in bounds)


def _reduce_tree(tree: Tree) -> tuple[Any, ...]:
    require_host()
    outline, memory = Outline(tree.root), tree.allocated
    header, types = {"root": outline.root, "pool_bytes": tree.pool_bytes}, tuple(outline.types)
    records = read_contents(memory, tree.root) if memory else []
    return load_tree, (memory and memory.device, types, _packed(header, types, records))


def load_tree(device: Device | None, types: Sequence[Any], data: bytes) -> Declared:
    header, records = _unpacked(data, types)
    declared = Declared(header["root"], types)
    if device is not None:
        tree, root = declared.root.allocate(device, header["pool_bytes"])._origin_()
        write_contents(tree.storage, root, records)
    return declared


def _reduce_field(field: Field) -> tuple[Any, ...]:
    tree, (identity, at, element) = _placed(field.declaration.tree, "field"), field.piece
    header = {"field": Outline(tree.root).fields[identity], "at": at}
    return load_part, (tree, (element,), _packed(header, [element]))


def _reduce_node(node: Node) -> tuple[Any, ...]:
    tree, spec = node._origin_()
    return load_part, (tree, (), _packed({"node": Outline(tree.root).nodes.index(spec)}))


def _reduce_word(word: BitpackedFields) -> tuple[Any, ...]:
    tree = _placed(word.tree, "F.BitpackedFields")
    return load_part, (tree, (), _packed({"word": Outline(tree.root).words.index(word.word)}))


def _placed(tree: Tree | None, name: str) -> Tree:
    if tree is None:
        raise TypeError(f"this {name} is in no tree, so it cannot be pickled; pass it to node.place(...)")
    return tree


def load_part(tree: Declared, types: Sequence[Any], data: bytes) -> Field | Node | BitpackedFields:
    header, _ = _unpacked(data, types)
    if "field" in header:
        return tree.field(header["field"], header["at"], *types)
    return tree.nodes[int(header["node"])] if "node" in header else tree.words[int(header["word"])]


def _reduce_list(items: ChunkedList) -> tuple[Any, ...]:
    require_host()
    header = {"length": len(items), "chunk": items.chunk, "pool_bytes": items.pool_bytes}
    records = [column.read() for column in items._columns_()]
    return load_list, (items.device, items.element, _packed(header, [items.element], records))


def load_list(device: Device, element: Element, data: bytes) -> ChunkedList:
    header, records = _unpacked(data, [element])
    items = ChunkedList(device, element, header["chunk"], header["pool_bytes"])
    items._grow_(header["length"])
    for column, record in zip(items._columns_(), records, strict=True):
        column.write(record)
    return items


def _refuse(advice: str, value: object) -> NoReturn:
    raise TypeError(advice)


copyreg.pickle(Tree, _reduce_tree)
copyreg.pickle(Field, _reduce_field)
for _class in (Node, QuantArray, Root):
    copyreg.pickle(_class, _reduce_node)
copyreg.pickle(BitpackedFields, _reduce_word)
copyreg.pickle(ChunkedList, _reduce_list)
copyreg.pickle(HostElements, functools.partial(_refuse, "a field's row cannot be pickled; pickle the field"))
copyreg.pickle(
    ActiveCells, functools.partial(_refuse, "active() cannot be pickled; pickle the field or node instead")
)
