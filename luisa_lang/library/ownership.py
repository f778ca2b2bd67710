"""`lc.owned`."""

from typing import Any, TypeVar

import numpy as np

from bytecode_frontend.values.context import active
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.places import KernelArray
from bytecode_frontend.values.text import noun

runs_natively(__name__)

A = TypeVar("A")


def owned(array: A) -> A:
    """Promises that no thread of this launch uses an element of the array that another writes.

    Updates of it are then plain loads and stores, and no conflict is looked for.
    """
    given: Any = array
    if not (isinstance(given, KernelArray) or np.ndim(getattr(given, "shape", 0))):
        raise TypeError(f"lc.owned takes an array, not {noun(array)}")
    if (context := active()) and isinstance(given, KernelArray):
        context.require_inlining()  # a function's parameter stands for other arrays in other calls
        for region in given._regions():
            region.is_owned = True
    return array
