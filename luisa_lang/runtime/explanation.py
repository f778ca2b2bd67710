"""The text of `explain()`: the costly lines, the costliest first, and what to try."""

import linecache
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from bytecode_frontend.errors import file_and_line
from lowering.analysis.cooperation import input_strides
from lowering.analysis.facts import Facts
from lowering.backends.interface import Backend, KernelCode
from lowering.backends.llvm.remarks import Cause, Remark, remarks
from lowering.ir.nodes import Site
from luisa_lang.runtime.compiled import Compiled

_ADVICE = {
    Cause.ATOMIC: "Give each element one thread that collects its result, or add up in a variable first. "
    "If no two threads share an element, say so with lc.owned(array).",
    Cause.GATHER: "Store the data so that neighbouring threads use neighbouring elements: "
    "transpose the array, or sort the items by the index that they use.",
    Cause.EDGE_GATHER: "Pad the array, so that no index is clamped or wrapped. Long rows gain little.",
    Cause.BRANCH: "Sort the items so that neighbouring threads take the same branch.",
    Cause.LOOP_EXIT: "Sort the items so that neighbouring threads make as many passes, "
    "or on a CPU try @lc.kernel(simd_width=1).",
    Cause.CHECK: "Index with the loop's counter, so that one test before the loop is enough. "
    "Once the kernel is known to be right, @lc.kernel(checked=False) drops the tests of indices.",
    Cause.DOUBLE: "Use f32 arrays, and convert a Python int before it meets a float, as in lc.f32(i) * 0.5.",
}


def explain(compiled: Compiled, backend: Backend[KernelCode], facts: Facts) -> str:
    code, program = compiled.code(backend, facts), compiled.program
    strides = input_strides(program.options.block, code.width) if program.cooperation else None
    found = [remark for remark in remarks(program.simplify(facts), strides) if remark.site]
    lines = [f"{compiled.function.__name__} {code.describe()}"]
    if not found:
        return f"{lines[0]}\nNo gathers, atomics, divergence, checks in loops or f64."
    for at_line in _ranked(found, lambda remark: _quoted(remark.site)):
        lines.append(_quoted(at_line[0].site))
        lines += [f"    {alike[0].text}" for alike in _ranked(at_line, lambda remark: remark.text)]
    causes = (alike[0].cause for alike in _ranked(found, lambda remark: remark.cause))
    return "\n".join([*lines, "What to try:", *(f"{n}. {_ADVICE[x]}" for n, x in enumerate(causes, start=1))])


def _quoted(site: Site | None) -> str:
    source = linecache.getline(site.position.file, site.position.line).strip() if site else ""
    return f"{file_and_line(site)}: {source}".rstrip() if site else ""


def _ranked(found: Iterable[Remark], key: Callable[[Remark], Hashable]) -> list[list[Remark]]:
    """In groups, of which the costliest comes first."""
    groups = defaultdict(list)
    for remark in found:
        groups[key(remark)].append(remark)
    return sorted(groups.values(), key=lambda group: -sum(remark.cost for remark in group))
