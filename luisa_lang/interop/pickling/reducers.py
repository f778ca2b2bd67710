"""How the objects of the lower layers are pickled. Those layers do not know of this module."""

import copyreg
import dataclasses
import operator
import sys
from typing import Any

from lowering.ir.module import Options
from lowering.ir.nodes import Position, Site
from luisa_lang.functions import MarkedFunction
from luisa_lang.interop.pickling import by_name_or_value
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device, device_of
from luisa_lang.runtime.kernel import Kernel
from luisa_lang.types.array import table_type
from luisa_lang.types.layout import GeneratedType
from luisa_lang.types.structs import element_for


def kernel_options(changed: dict[str, Any]) -> Options:
    """The options of a kernel, from those that differ from the defaults."""
    return Options(**changed)


def source_site(position: tuple[Any, ...], caller: Site | None) -> Site:
    """Where an error arose: the file, function, line and columns, and the call that led there."""
    return Site(Position(*position), caller)


def _reduce_options(options: Options) -> tuple[Any, ...]:
    given = dataclasses.asdict(options)
    changed = {name: value for name, value in given.items() if value != getattr(Options, name)}
    return kernel_options, (changed,)


def _reduce_type(cls: GeneratedType) -> str | tuple[Any, ...]:
    """By its short name if it has one, as `lc.float3`, or else as it is written, as `lc.Array[T, 8]`."""
    if "_recipe" not in vars(cls) or getattr(sys.modules["luisa_lang"], cls.__qualname__, None) is cls:
        return cls.__qualname__
    make, args = vars(cls)["_recipe"]
    if make in (element_for, table_type):  # these come from dtypes, and cannot be written
        return make, args
    return operator.getitem, (cls.__base__, args if len(args) > 1 else args[0])


copyreg.pickle(Buffer, lambda b: (Device.from_numpy, (device_of(b), b.numpy(), b.element)))
copyreg.pickle(Kernel, lambda k: by_name_or_value(k, Kernel, (k.function, k.options)))
copyreg.pickle(MarkedFunction, lambda f: by_name_or_value(f, MarkedFunction, (f.function, f.is_traced)))
copyreg.pickle(GeneratedType, _reduce_type)
copyreg.pickle(Options, _reduce_options)
copyreg.pickle(Site, lambda site: (source_site, (tuple(site.position), site.caller)))
