"""Packs the elements for which a mask is true. Runs of it are counted, and then copied, in parallel."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, cheap
from luisa_lang.jit.arrays.reducing import scanned
from luisa_lang.jit.arrays.tasks import each_run, run_count
from luisa_lang.jit.numbers import INT


def compacted(mask: Any, *arrays: Any) -> Any:
    """The arrays have the mask's shape, and their elements cannot fault."""
    chosen, columns = views.flat(cheap(mask)), tuple(views.flat(x) for x in arrays)
    runs = run_count(len(chosen))
    counts = np.empty(runs, np.intp)

    def count(run: Any, first: Any, end: Any) -> None:
        found = 0
        for position in range(first, end):
            found += int(chosen[position])
        counts[run] = found

    each_run(len(chosen), runs, count)
    ends = scanned(as_array(counts), 0, np.add, INT)
    total = int(ends[runs - 1])
    results = tuple(np.empty(total, x.dtype) for x in columns)

    def copy(run: Any, position: Any, _: Any) -> None:
        at, end = int(ends[run] - counts[run]), int(ends[run])
        while at < end:
            for result, column in zip(results, columns, strict=True):
                result[at] = column[position]  # a store that the next may replace costs less than a branch
            at, position = at + int(chosen[position]), position + 1

    each_run(len(chosen), runs, copy)
    return results
