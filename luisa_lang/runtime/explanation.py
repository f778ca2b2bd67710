"""The text of `explain()`."""

import linecache

from bytecode_frontend.errors import file_and_line
from lowering.analysis.cooperation import input_strides
from lowering.analysis.facts import Facts
from lowering.backends.llvm.remarks import remarks
from lowering.ir.nodes import WARP_SIZE, Site
from luisa_lang.runtime.compiled import Compiled

_ATOMIC = "atomic: other threads may update this element too"


def explain(compiled: Compiled, facts: Facts, target: str) -> str:
    if target == "cpu":
        width = compiled.for_cpu(facts._replace(private=frozenset())).width
        heading = (
            f"on the CPU, {width} threads in lockstep"
            if width > 1
            else "on the CPU, a thread at a time on each core"
        )
    elif target == "cuda":
        width, heading = WARP_SIZE, f"on CUDA, {WARP_SIZE} threads in a warp"
    else:
        raise ValueError(f'the target must be "cpu" or "cuda", not {target!r}')
    program = compiled.program
    strides = input_strides(program.options.block, width) if program.cooperation else None
    by_line: dict[tuple[str, int], tuple[Site, dict[str, None]]] = {}
    atomics = [(update.store.site, _ATOMIC) for update in compiled.made_atomic]
    for site, text in [*atomics, *remarks(program.simplify(facts), strides)]:
        if site is not None:
            by_line.setdefault((site.position.file, site.position.line), (site, {}))[1][text] = None
    lines = [f"{compiled.function.__name__} {heading}"]
    for place, (site, texts) in sorted(by_line.items(), key=lambda item: item[0]):
        lines += [
            f"{file_and_line(site)}: {linecache.getline(*place).strip()}".rstrip(),
            *(f"    {text}" for text in texts),
        ]
    return "\n".join(lines if by_line else [*lines, "No gathers, divergence, checks in loops or f64."])
