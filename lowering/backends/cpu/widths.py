"""Chooses how many threads run in lockstep."""

from collections.abc import Iterator, Sequence

from lowering.analysis.linear import linear
from lowering.analysis.loops import counted_loop, is_innermost, running_sums
from lowering.analysis.uniformity import Uniformity, uniformity_analysis
from lowering.backends.cpu import numba_adapter
from lowering.backends.llvm.access_groups import access_groups, spacing, stored_type
from lowering.ir import ops
from lowering.ir.module import THREAD, Options
from lowering.ir.nodes import Function, If, Instr, Loop, Node, Space, Value
from lowering.ir.traversal import count_nodes, functions, instructions, operands, walk
from lowering.program import MAX_STACK_BYTES

WIDTHS = (1, 2, 4, 8, 16, 32, 64)

_MAX_NODES = {4: 400, 2: 2000}
"""By the registers that a value takes. Larger kernels have enough to overlap, and compile slowly."""
_MAX_NODES_BOUND_BY_MEMORY = 64
_MAX_NODES_BOUND_BY_ATOMICS = 10
_MAX_PLAIN_NODES = 80
_MAX_CHANNELS = 4  # of pixels or points, which LLVM reads together and shuffles
_MOST_PRESSURE = 3 / 8  # live values for each register, at four registers a value: a few spills do no harm
_FLOAT_OPERATIONS_FOR_A_GATHER = 2


def native_lanes() -> int:
    """How many f32 one register holds."""
    features = numba_adapter.features()
    return 16 if "avx512f" in features else 8 if "avx2" in features else 4


def few_threads() -> int:
    """Fewer would leave cores idle, or most lanes of each."""
    return 8 * numba_adapter.thread_count()


def _gathers_quickly() -> bool:
    """AMD's gathers are no faster than scalar loads, nor are Intel's before AVX-512."""
    return native_lanes() == 16 and not numba_adapter.processor().startswith("znver")


def gang_width(entry: Function, options: Options, wanted: int | None, most: int, local_bytes: int) -> int:
    width = wanted or min(_best_width(entry, options), most)
    while width > 1 and width * local_bytes > MAX_STACK_BYTES:
        width //= 2
    return width


def _best_width(entry: Function, options: Options) -> int:
    """Several registers a value hide latency, until they no longer fit and spill."""
    lanes, cost = uniformity_analysis({THREAD[0]: 1})(entry, ()), sum(map(count_nodes, functions(entry)))
    loops = [node for node in walk(entry.body) if isinstance(node, Loop)]
    if options.is_coarse and (suits_one_thread(entry, options) or _is_search(loops, lanes)):
        return 1
    if loops and all(_only_gathers(loop, lanes) for loop in loops):
        return native_lanes() if _gathers_quickly() else 1
    has_atomics = any(node.op is ops.ATOMIC for node in instructions(entry))
    if has_atomics and cost <= _MAX_NODES_BOUND_BY_ATOMICS:
        return 1  # atomics go lane by lane anyway
    if not (loops or has_atomics) and cost <= _MAX_NODES_BOUND_BY_MEMORY:
        return native_lanes()
    registers = 32 if native_lanes() == 16 else 16
    if cost <= _MAX_NODES[4] and _pressure(loops or [entry], lanes) <= registers * _MOST_PRESSURE:
        return 4 * native_lanes()
    return native_lanes() * (2 if cost <= _MAX_NODES[2] else 1)


def suits_one_thread(entry: Function, options: Options) -> bool:
    """Its innermost loops are long and plain, so LLVM vectorises them better than lanes would."""
    lanes = uniformity_analysis({THREAD[0]: 1})(entry, ())
    innermost = [node for node in walk(entry.body) if isinstance(node, Loop) and is_innermost(node)]
    sums = set() if options.fast_math or not innermost else running_sums(entry)
    are_plain = all(_walks_along_rows(loop, lanes) and sums.isdisjoint(walk(loop.body)) for loop in innermost)
    return options.has_long_loops and bool(innermost) and are_plain


def _is_search(loops: Sequence[Loop], lanes: Uniformity) -> bool:
    """Lanes would part ways and gather, with no arithmetic on floats to make up for it."""
    has_floats = any(isinstance(x, Instr) and x.type.is_float for loop in loops for x in walk(loop.body))
    gathers = (spacing(lanes, run) is None for loop in loops for run in access_groups(loop.body).values())
    return not (has_floats or _gathers_quickly()) and any(x in lanes.thinned for x in loops) and any(gathers)


def _only_gathers(loop: Loop, lanes: Uniformity) -> bool:
    """Lanes then gain nothing from each other, and lose time waiting for the one with the most passes."""
    if loop not in lanes.thinned:
        return False
    gathers = sum(len(run) for run in access_groups(loop.body).values() if spacing(lanes, run) is None)
    inside = (node for node in walk(loop.body) if isinstance(node, Instr) and node.op is not ops.LOAD)
    return sum(node.type.is_float for node in inside) < gathers * _FLOAT_OPERATIONS_FOR_A_GATHER


def _walks_along_rows(loop: Loop, lanes: Uniformity) -> bool:
    """Lanes would gather what one thread finds side by side, for arithmetic that LLVM can vectorise."""
    inside, counted = [*walk(loop.body)], counted_loop(loop)
    instrs = [node for node in inside if isinstance(node, Instr)]
    has_math = any(node.op in ops.LIBM for node in instrs)
    is_plain = sum(isinstance(node, If) for node in inside) == 1 and len(instrs) <= _MAX_PLAIN_NODES
    is_plain &= not has_math
    gathers = [run[0] for run in access_groups(loop.body).values() if spacing(lanes, run) is None]
    if not (counted and is_plain and gathers):
        return False
    moving = {counted.counter}
    for node in instrs:
        moving.update([] if moving.isdisjoint(node.args) else [node])
    if any(spacing(lanes, run) and run[0].args[0] in moving for run in access_groups(loop.body).values()):
        return False  # as in a transposition, it would then be one thread that gathers
    steps = (
        linear((node.args[0], 1), atoms=[counted.counter]).terms.get(counted.counter) for node in gathers
    )
    pairs = zip(steps, (stored_type(node).size for node in gathers), strict=True)
    return all(step is None or size <= step <= size * _MAX_CHANNELS for step, size in pairs)


def _pressure(hot: Sequence[Loop | Function], lanes: Uniformity) -> int:
    """The most varying values that are alive at once in any of these."""
    return max(max(_alive(part, lanes), default=0) for part in hot)


def _alive(part: Loop | Function, lanes: Uniformity) -> Iterator[int]:
    """Going backward. What comes from before a loop is alive all through it."""
    nodes: list[Node] = list(walk(part.body))
    made: dict[Node, Sequence[Value]] = {
        node: [node] if isinstance(node, Instr) else node.params if isinstance(node, Loop) else ()
        for node in nodes
    }
    alive: set[Value] = set()
    for node in reversed(nodes):
        alive.difference_update(made[node])
        alive.update(x for x in operands(node) if lanes.stride(x) is None and not x.type.is_bool)
        yield len(alive)


def gathers_in(entry: Function) -> int:
    """How many of its accesses lie far apart in neighbouring threads."""
    lanes = uniformity_analysis({THREAD[0]: 1})(entry, ())
    runs = [*access_groups(entry.body).values()]
    return sum(
        len(run) for run in runs if run[0].attr.region.space is Space.GLOBAL and spacing(lanes, run) is None
    )
