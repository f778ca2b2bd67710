"""Fields: arrays whose layout in memory, dense, sparse or quantized, is chosen apart from the kernels."""

from luisa_lang.fields import pickling as _pickling  # noqa: F401
from luisa_lang.fields import quant
from luisa_lang.fields.declaring import Field, field
from luisa_lang.fields.files import load, save
from luisa_lang.fields.lists import ChunkedList
from luisa_lang.fields.nodes import Node, Root
from luisa_lang.fields.operations import activate, address, append, deactivate, is_active, length
from luisa_lang.fields.packing import BitpackedFields

__all__ = [
    "BitpackedFields", "ChunkedList", "Field", "Node", "Root",
    "activate", "address", "append", "deactivate", "field", "is_active", "length", "load", "quant", "save",
]  # fmt: skip
