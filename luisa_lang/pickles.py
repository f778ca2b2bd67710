"""What pickles name besides the public interface. These names stay, so that pickles keep loading."""

from bytecode_frontend.settings import Settings
from luisa_lang.autodiff.functions import value_and_grad_at
from luisa_lang.fields.codecs import Fixed, Float, Int
from luisa_lang.fields.pickling import load_list, load_part, load_tree
from luisa_lang.functions import MarkedFunction
from luisa_lang.interop.pickling import receive
from luisa_lang.interop.pickling.reducers import kernel_options, source_site
from luisa_lang.jit.guvectorize import GeneralizedUfunc
from luisa_lang.jit.jit import Jit
from luisa_lang.jit.njit import Dispatcher
from luisa_lang.jit.vectorize import Vectorized
from luisa_lang.patterns.views import (
    Column,
    Generate,
    Join,
    Literal,
    Map,
    Pad,
    Scan,
    Slide,
    Source,
    Transpose,
    Window,
    Zip,
)
from luisa_lang.runtime.reports import Verbatim
from luisa_lang.strings.encodings import unicode_error
from luisa_lang.types.array import table_type
from luisa_lang.types.layout import from_bytes
from luisa_lang.types.structs import (
    PytreeRegistration,
    Struct,
    StructField,
    element_for,
    missing_field,
    new_value,
)

__all__ = [  # noqa: RUF022
    "from_bytes", "element_for", "table_type", "Fixed", "Float", "Int", "Settings",
    "load_tree", "load_part", "load_list",
    "Struct", "StructField", "PytreeRegistration", "missing_field", "new_value",
    "receive", "kernel_options", "MarkedFunction", "Jit", "Vectorized", "value_and_grad_at",
    "Dispatcher", "GeneralizedUfunc",
    "source_site", "unicode_error", "Verbatim",
    "Column", "Generate", "Join", "Literal", "Map", "Pad", "Scan",
    "Slide", "Source", "Transpose", "Window", "Zip",
]  # fmt: skip
