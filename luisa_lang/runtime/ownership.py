"""`lc.owned`."""

from typing import Any, TypeVar

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.indexing import Indexable, KernelArray
from bytecode_frontend.values.text import noun
from luisa_lang.intrinsics.threads import running
from luisa_lang.runtime.arrays import as_array, promise_owned

runs_natively(__name__)

A = TypeVar("A")


def owned(array: A) -> A:
    """The array, with the promise that no thread uses an element of it that another writes.

    Updates of it are then plain loads and stores, and no conflict is looked for.
    """
    given: Any = array
    if isinstance(given, KernelArray):
        current().require_inlining()  # a function's parameter stands for other arrays in other calls
        for region in given._regions_():
            region.is_owned = True
        return array
    if isinstance(given, Indexable) and running.get():
        return array
    if active() or as_array(given) is None:
        raise TypeError(f"lc.owned takes an array, or in a kernel also a field, not {noun(array)}")
    promised: A = promise_owned(array)
    return promised
