"""Chooses how many threads run in lockstep."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lowering.analysis.linear import linear
from lowering.analysis.loops import counted_loop, is_innermost, running_sums
from lowering.analysis.packs import bit_masks
from lowering.analysis.uniformity import Uniformity, uniformity_analysis
from lowering.backends.cpu import numba_adapter
from lowering.backends.cpu.system import gathers_quickly, has_mask_registers, native_lanes
from lowering.backends.llvm.access_groups import access_groups, spacing, stored_type
from lowering.ir import ops
from lowering.ir.module import SIMD_WIDTHS, THREAD, Options
from lowering.ir.nodes import Block, Call, Function, If, Instr, Loop, Node, Space, Value
from lowering.ir.traversal import count_nodes, functions, instructions, instructions_in, operands, walk
from lowering.ir.types import F64
from lowering.program import MAX_STACK_BYTES

_MAX_NODES = {8: 100, 4: 400, 2: 2000}
"""By the registers that a value takes. Larger kernels have enough to overlap, and compile slowly."""
_MAX_NODES_BOUND_BY_MEMORY = 64
_MAX_NODES_BOUND_BY_ATOMICS = 10
_MAX_PLAIN_NODES = 80
_LEAST_CANDIDATES = 8
_LEAST_OF_A_NODE = 6  # numbers, as a box has
_MAX_CHANNELS = 4  # of pixels or points, which LLVM reads together and shuffles
_MOST_PRESSURE = 3 / 8  # live values for each register, at four registers a value: a few spills do no harm
_FLOAT_OPERATIONS_FOR_A_GATHER = 2


def few_threads() -> int:
    """Fewer would leave cores idle, or most lanes of each."""
    return 8 * numba_adapter.thread_count()


def loops_part_ways(entry: Function) -> bool:
    """Whether the threads of a gang may make different numbers of passes, here or in a function."""
    pending = [uniformity_analysis({THREAD[0]: 1})(entry, ())]
    for lanes in pending:
        nodes = [*walk(lanes.function.body)]
        if any(isinstance(node, Loop) and node in lanes.thinned for node in nodes):
            return True
        pending += {lanes.callee(node) for node in nodes if isinstance(node, Call)}.difference(pending)
    return False


def gang_width(entry: Function, options: Options, wanted: int | None, most: int, local_bytes: int) -> int:
    width = wanted or min(_best_width(entry, options), most)
    while width > 1 and width * local_bytes > MAX_STACK_BYTES:
        width //= 2
    return width


def _best_width(entry: Function, options: Options) -> int:
    """Several registers a value hide latency, until they no longer fit and spill."""
    lanes, cost = uniformity_analysis({THREAD[0]: 1})(entry, ()), sum(map(count_nodes, functions(entry)))
    loops = [node for node in walk(entry.body) if isinstance(node, Loop)]
    if any(map(_fills_a_register, functions(entry))) or any(_walks_a_tree(loop, lanes) for loop in loops):
        return 1
    if options.is_coarse and (suits_one_thread(entry, options) or _is_search(loops, lanes)):
        return 1
    if loops and all(_only_gathers(loop, lanes) for loop in loops):
        return native_lanes() if gathers_quickly() else 1
    has_atomics = any(node.op is ops.ATOMIC for node in instructions(entry))
    if has_atomics and cost <= _MAX_NODES_BOUND_BY_ATOMICS:
        return 1  # atomics go lane by lane anyway
    if not (loops or has_atomics) and cost <= _MAX_NODES_BOUND_BY_MEMORY:
        return min(2 * native_lanes(), 16)
    registers, pressure = 32 if has_mask_registers() else 16, _pressure(loops or [entry], lanes)
    if cost <= _MAX_NODES[8] and loops and 8 * pressure <= registers:
        return min(8 * native_lanes(), SIMD_WIDTHS[-1])
    # With AVX2 spills cost less than waiting for results, unless each value takes twice the registers.
    has_doubles = any(node.type is F64 for loop in loops for node in instructions_in(loop.body))
    may_spill = not (has_mask_registers() or has_atomics or has_doubles)
    if cost <= _MAX_NODES[4] and (pressure <= registers * _MOST_PRESSURE or may_spill):
        return 4 * native_lanes()
    return native_lanes() * (2 if cost <= _MAX_NODES[2] else 1)


def _fills_a_register(function: Function) -> bool:
    """A search that tests many candidates at once, as that of a tree with wide nodes does."""
    loops = (node for node in walk(function.body) if isinstance(node, Loop))
    return any(len(mask) >= _LEAST_CANDIDATES for loop in loops for mask in bit_masks(loop.body).values())


def _walks_a_tree(loop: Loop, lanes: Uniformity) -> bool:
    """It pops one number from a stack of its own, and gathers a node. A recursion pops whole frames."""
    loads = (x for x in instructions_in(loop.body) if x.op is ops.LOAD and lanes.stride(x.args[0]) is None)
    gathers = Counter(load.attr.region.space for load in loads)
    return loop in lanes.thinned and gathers[Space.LOCAL] == 1 and gathers[Space.GLOBAL] >= _LEAST_OF_A_NODE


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
    return not (has_floats or gathers_quickly()) and any(x in lanes.thinned for x in loops) and any(gathers)


def _only_gathers(loop: Loop, lanes: Uniformity) -> bool:
    """Lanes then gain nothing from each other, and lose time waiting for the one with the most passes."""
    if loop not in lanes.thinned or _bisects(loop, lanes):
        return False
    gathers = sum(len(run) for run in access_groups(loop.body).values() if spacing(lanes, run) is None)
    inside = (node for node in walk(loop.body) if isinstance(node, Instr) and node.op is not ops.LOAD)
    return sum(node.type.is_float for node in inside) < gathers * _FLOAT_OPERATIONS_FOR_A_GATHER


def _bisects(loop: Loop, lanes: Uniformity) -> bool:
    """Each pass chooses a side, which a core would mispredict half of the time. Lanes take both."""
    choices = (node for node in walk(loop.body) if isinstance(node, Block) and node in lanes.divergent)
    return counted_loop(loop) is None and any(len(block.results) > 1 for block in choices)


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
