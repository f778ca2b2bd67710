"""A texture as compiled code sees it: a record of its storage, its size and its modes."""

import functools
from typing import Any

from luisa_lang import extend
from luisa_lang.graphics.textures.formats import Format
from luisa_lang.graphics.textures.sampling import Sampled


@functools.cache
def record_class(public: Any, dimensions: int, format: Format) -> type[Sampled]:
    """Chosen objects are compiled once for each class, so each format has its own."""
    members = {"_dimensions": dimensions, "_format": format, "__module__": __name__}
    cls = type(public.__name__, (Sampled,), members)
    extend.register_tree(cls)
    public.register(cls)  # for `isinstance` in kernels
    return cls


def new_record(cls: type[Sampled], **attributes: Any) -> Sampled:
    record = cls()
    vars(record).update(attributes)
    return record
