"""Loads the pickles of release 0.1.0, which name private modules as they were then."""

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.settings import Settings
from lowering.ir.module import Options
from lowering.ir.nodes import Position, Site
from luisa_lang.fields.codecs import Fixed, Float, Int
from luisa_lang.functions import MarkedFunction
from luisa_lang.heap.containers import Dict, List, dict_type, list_type
from luisa_lang.heap.shared import SharedDict
from luisa_lang.interop.pickling import receive
from luisa_lang.io.requests import request_type
from luisa_lang.language import CudaUnavailable
from luisa_lang.math.random import Random
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.fingerprints import Fingerprint
from luisa_lang.runtime.kernel import Kernel
from luisa_lang.runtime.reports import Verbatim
from luisa_lang.strings.encodings import PlainUnicodeError
from luisa_lang.types.array import Array, array_type
from luisa_lang.types.layout import GeneratedType, dtype_of, from_bytes
from luisa_lang.types.matrix import Matrix, matrix_type
from luisa_lang.types.ndarrays import assign, is_matrix, paired_fields
from luisa_lang.types.structs import (
    PytreeRegistration,
    Struct,
    StructField,
    define_struct,
    element_for,
    missing_field,
)
from luisa_lang.types.vector import Vector, vector_type


def _original(cls: Any) -> Any:
    """The release let cloudpickle copy the types of f16 vectors. A copy tells how to make the original."""
    make, args = vars(cls).get("_recipe", (None, ()))
    return make(*args) if make else cls


def _from_bytes(cls: type, data: bytes) -> object:
    return from_bytes(_original(cls), data)


def _restore(device: Device, array: NDArray[Any], element: type) -> Buffer[Any]:
    element = _original(element)
    return device.from_numpy(_from_columns(array, dtype_of(element).base), element)


def _from_columns(stored: NDArray[Any], like: np.dtype[Any]) -> NDArray[Any]:
    """Where `like` has matrices, the release stored plain subarrays, indexed by column and then row."""
    if is_matrix(like):
        return stored if stored.dtype.names else stored.mT
    if not like.names or stored.dtype == like:
        return stored
    result = np.zeros(stored.shape, like)
    for name, other in paired_fields(like, stored.dtype):
        assign(result[name], _from_columns(stored[other], like[name].base))
    return result


def _adopt_members(cls: type, twin: type) -> None:
    for name, member in vars(twin).items():
        if not name.startswith("__"):
            type.__setattr__(cls, name, member)


class _OldGeneratedType(GeneratedType):
    """cloudpickle copies a class one attribute at a time. This derives today's from the old ones."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "_recipe" in vars(cls):
            _adopt_members(cls, _original(cls))


class _OldStructType(type):
    """The same for a struct's class."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        old = vars(cls)
        if name in ("dtype", "_fields", "_size") and "_fields" in old and "_size" in old:
            _adopt_members(cls, define_struct(type(cls.__name__, (), {}), old["_fields"], old["_size"]))


class _OldStruct(Struct, metaclass=_OldStructType):
    __slots__ = ()


_OLD_NAMES: dict[str, dict[str, object]] = {
    "bytecode_frontend.settings": {"Settings": Settings},
    "lowering.cuda.numba_adapter": {"CudaUnavailable": CudaUnavailable},
    "lowering.ir.nodes": {"Options": Options, "Position": Position, "Site": Site},
    "luisa_lang.fields.codecs": {"Fixed": Fixed, "Float": Float, "Int": Int},
    "luisa_lang.functions": {"_Function": MarkedFunction},
    "luisa_lang.heap.containers": {
        "Dict": Dict, "List": List, "dict_type": dict_type, "list_type": list_type,
    },
    "luisa_lang.heap.shared": {"SharedDict": SharedDict},
    "luisa_lang.io.requests": {"request_type": request_type},
    "luisa_lang.library.random": {"Random": Random},
    "luisa_lang.pickling": {"_receive": receive},
    "luisa_lang.pickling.fingerprints": {"Fingerprint": Fingerprint},
    "luisa_lang.runtime.buffer": {"Buffer": Buffer},
    "luisa_lang.runtime.device": {"Device": Device, "_restore": _restore},
    "luisa_lang.runtime.kernel": {"Kernel": Kernel},
    "luisa_lang.runtime.reports": {"_Verbatim": Verbatim},
    "luisa_lang.strings.encodings": {"_Plain": PlainUnicodeError},
    "luisa_lang.types.array": {"Array": Array, "array_type": array_type},
    "luisa_lang.types.layout": {"_from_bytes": _from_bytes, "Made": _OldGeneratedType},
    "luisa_lang.types.matrix": {"Matrix": Matrix, "matrix_type": matrix_type},
    "luisa_lang.types.struct": {
        "Field": StructField, "Struct": _OldStruct, "element_for": element_for,
        "_Registration": PytreeRegistration, "_missing": missing_field,
    },
    "luisa_lang.types.vector": {"Vector": Vector, "vector_type": vector_type},
}  # fmt: skip


def install_old_names() -> None:
    """`pickle.load` imports `luisa_lang` on its way to any of its modules, so this always runs in time."""
    for module, names in _OLD_NAMES.items():
        for name, value in names.items():
            vars(_module(module)).setdefault(name, value)


def _module(name: str) -> ModuleType:
    """The module of that name, or an empty one in its place."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        _module(name.rpartition(".")[0])
        return sys.modules.setdefault(name, ModuleType(name))
