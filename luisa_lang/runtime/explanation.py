"""The text of `explain()`."""

import linecache

from bytecode_frontend.errors import file_and_line
from lowering.analysis.cooperation import input_strides
from lowering.analysis.facts import Facts
from lowering.backends.interface import Backend, KernelCode
from lowering.backends.llvm.remarks import remarks
from lowering.ir.nodes import Site
from luisa_lang.runtime.compiled import Compiled

_ATOMIC = "atomic: other threads may update this element too"


def explain(compiled: Compiled, backend: Backend[KernelCode], facts: Facts) -> str:
    code, program = compiled.code(backend, facts), compiled.program
    strides = input_strides(program.options.block, code.width) if program.cooperation else None
    by_line: dict[tuple[str, int], tuple[Site, dict[str, None]]] = {}
    atomics = [(update.store.site, _ATOMIC) for update in compiled.made_atomic]
    for site, text in [*atomics, *remarks(program.simplify(facts), strides)]:
        if site is not None:
            by_line.setdefault((site.position.file, site.position.line), (site, {}))[1][text] = None
    lines = [f"{compiled.function.__name__} {code.describe()}"]
    for place, (site, texts) in sorted(by_line.items(), key=lambda item: item[0]):
        lines += [
            f"{file_and_line(site)}: {linecache.getline(*place).strip()}".rstrip(),
            *(f"    {text}" for text in texts),
        ]
    return "\n".join(lines if by_line else [*lines, "No gathers, divergence, checks in loops or f64."])
