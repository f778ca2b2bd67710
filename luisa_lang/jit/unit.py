"""What one attempt at compiling a program keeps, besides the evaluator's own state."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import text
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.kinds import AnyNumber, Condition, Numeric
from bytecode_frontend.values.places import KernelPlace
from lowering.backends.cpu.host import TABLE
from lowering.host.outlining import ParallelLoop
from lowering.host.roots import ARENA
from lowering.host.routines import PASSED_ON, Extern
from lowering.ir import ops
from lowering.ir.nodes import Const, Region, Site, Value
from lowering.ir.types import I64, REF
from luisa_lang.jit.native import collector
from luisa_lang.jit.native.entry import FIXED_WORDS
from luisa_lang.jit.native.layouts import Arena, Block, call_api
from luisa_lang.jit.native.machine import WORD, Words, address_of, as_int
from luisa_lang.jit.staging import Offload

runs_natively(__name__)


_ON_A_GPU = ". On a GPU, raise lc.settings.gpu_scratch_bytes before the first launch"
_BY_TRANSFERS = "runs on the CPU. Elements are transferred singly, or if there are many their pages move"
_ON_HOST = "runs on the CPU, to which its arrays move"
LAUNCHES, ARRAY_STATEMENTS = "has a parallel loop inside", "has array statements"


@dataclass
class Unit:
    is_kernel: bool = False  # there is no program: a kernel has called a function with these rules
    is_exported: bool = False  # the program runs without Python, on one thread
    offload: Offload | None = None  # the device that runs the parallel loops
    words: list[int] = field(default_factory=lambda: [0] * FIXED_WORDS)
    """The table. Addresses are read from it, so that the machine code can be cached."""
    kept: list[object] = field(default_factory=list)  # what those addresses belong to
    routines: dict[Hashable, Any] = field(default_factory=dict)
    active: list[Any] = field(default_factory=list)  # the callees that are being evaluated
    planners: list[Any] = field(default_factory=list)
    parallel_loop: ParallelLoop | None = None  # the one that is being evaluated
    parallel_since: int = 0  # the tick at which it began
    notes: dict[Site | None, str] = field(default_factory=dict)  # for `explain`
    originals: dict[int, tuple[object, AnyNumber]] = field(default_factory=dict)
    """By its id, each stand-in for one of the caller's objects, with that object's address."""
    read: set[str] = field(default_factory=set)  # the origins of arrays
    written: set[str] = field(default_factory=set)
    has_effects: bool = False  # besides storing to those
    given: list[Any] = field(default_factory=list)  # the arrays that the entry has read
    extents: dict[Region, list[int]] = field(default_factory=dict)  # of the others, from their addresses
    changes_callers_list: bool = False  # and the program is just one loop
    assigned_cells: Collection[str] = ()  # of CPython's frame, which sees that only at the end
    stream: Any = None  # of random numbers, for the current iteration of the parallel loop
    accesses: list[tuple[Any, bool]] = field(default_factory=list)
    """The arrays that the parallel loop uses, each with whether it is written."""
    failed_loop: ParallelLoop | None = None  # the parallel one in which evaluation has failed

    shared: dict[Region, frozenset[str]] = field(default_factory=dict)
    """Those of arrays, which a device may be using, each with its origins."""
    staged: set[str] = field(default_factory=set)  # the arguments that the device must be able to reach
    uses_gpu_library: bool = False
    needs_copies: bool = False  # of those, in shared memory, since the host may have to work on them
    library_caller: Any = None  # the rules of the code that has last called a library of the language
    resident: set[Region] = field(default_factory=set)  # those of them that have not been staged
    unswept: list[Any] = field(default_factory=list)  # the nodes in which cells have just been deactivated
    reshaped: set[Region] = field(default_factory=set)  # that the parallel loop sees with other axes too
    inlined: list[object] = field(default_factory=list)  # the code of the frames being evaluated
    consumer: Any = None  # the variables of a loop over a `Grid`, until its generator reaches the `Span`
    open_loops: list[Site | None] = field(default_factory=list)  # the user's
    single_stores: set[Site | None] = field(default_factory=set)  # the outermost that have had any
    deferred: list[Any] | None = None  # the arrays that have a name but no memory, if there may be any
    reading: Any = None  # see `arrays.statements`
    new_regions: set[Region] = field(default_factory=set)  # bound to memory that had just been allocated
    speculative_loops: int = 0  # that are being evaluated
    linear_reads: int = 0  # so far. Their indices run beyond an axis, so they cannot be compared by axes
    inlined_helpers: int = 0  # that are larger than usual, so that their arrays can be fused
    steps: list[Any] | None = None  # see `recording.steps`. None unless the program is differentiated
    returned: set[str] = field(default_factory=set)  # the origins of the arrays of floats in its result

    @property
    def is_differentiated(self) -> bool:
        return self.steps is not None

    @property
    def has_host(self) -> bool:
        """Whether the code being evaluated runs on the CPU, with the collector."""
        return not (self.is_kernel or (self.offload and self.parallel_loop))

    @property
    def has_python(self) -> bool:
        """Whether it can also call the C functions of CPython, NumPy and Numba."""
        return self.has_host and not self.is_exported

    @property
    def can_launch(self) -> bool:
        return not (self.is_kernel or self.is_exported or self.parallel_loop)

    @property
    def may_launch_loops(self) -> bool:
        return self.can_launch and rules().subject.is_parallel and not self.is_differentiated

    @property
    def may_launch_statements(self) -> bool:
        return self.may_launch_loops and not evaluator().handler

    def is_among_serial(self) -> bool:
        """Whether the code being evaluated lies in a loop that launches no parallel one of the user's."""
        return bool(self.open_loops) and not has_learned((LAUNCHES, self.open_loops[-1]))

    def access(self, array: Any, is_write: bool, by: str = "") -> None:
        """`by` is "address" for C code on the host, and "library" for a function that a device may have."""
        (self.written if is_write else self.read).update(array.origins)
        self.shared[array.place.region] = self.shared.get(array.place.region, frozenset()) | array.origins
        self.accesses += [(array, is_write)] * bool(self.parallel_loop)
        if self.offload and not self.is_kernel:
            self._note_place(array, by)

    def _note_place(self, array: Any, by: str) -> None:
        builder, loop = evaluator().builder, self.parallel_loop
        is_on_host = by == "address" or not (loop or by)
        if is_on_host and not (self.reading and self.reading.is_probe):
            self.notes.setdefault(builder.site, _ON_HOST if by else _BY_TRANSFERS)
        is_single = not (builder.open_loops or by == "address") or (loop is not None and loop.is_trusted)
        if self.open_loops or not is_single:
            self.needs_copies |= not array.origins.isdisjoint(self.staged)

    def may_write(self, name: str) -> bool:
        """To the array that the program has been given under this name. A global has an empty one."""
        return name in self.written or (not name and bool(self.written or self.has_effects))

    def settle_staging(self) -> None:
        """Arguments that only a few statements use are left in the device's own memory, if they lie there."""
        origins = {
            region: names for region, names in self.shared.items() if not names.isdisjoint(self.staged)
        }
        self.needs_copies |= any(not names <= self.staged for names in origins.values())
        self.resident.update(() if self.needs_copies else origins)


def rules() -> Any:
    """The dialect of the function that is being evaluated. It needs most of this package."""
    return evaluator().dialect


def unit() -> Unit:
    return cast(Unit, evaluator().functions[Unit])


def has_learned(fact: Hashable) -> bool:
    return fact in evaluator().restart_state.learned


def learn(fact: Hashable) -> None:
    """Code that has been emitted should have known this, so start again if it is new."""
    if not has_learned(fact):
        evaluator().restart_state.learned[fact] = True
        raise Restart


def _words_of(region: Any) -> KernelPlace:
    return KernelPlace(region, Const(I64, 0))


def table() -> Words:
    return Words(_words_of(TABLE))


def arena() -> Arena:
    return Arena(_words_of(ARENA))


def host_address(address: int, keeper: object = None) -> AnyNumber:
    if unit().is_exported:
        raise CompileError(
            "exported code cannot do this, which needs Python or NumPy", "Do it in the caller."
        )
    if not unit().has_host:
        raise unsupported("this function in a kernel, or in a parallel loop on a GPU")
    words = unit().words
    unit().kept.append(keeper)
    words += [address] * (address not in words[FIXED_WORDS:])
    return table()[words.index(address, FIXED_WORDS)]


def host_object(value: object) -> AnyNumber:
    return host_address(id(value), value)


def raise_if(condition: Condition, error: type[Exception], message: str) -> None:
    """Unlike an index check, it is also made in unchecked code. `message` may hold run-time numbers."""
    builder = evaluator().builder
    if condition is not False and builder.decided(test := ir_of(run_time(condition))) is not False:
        with builder.when(test):
            text.emit_fault(error(str(message)))


def fail(error: Exception) -> NoReturn:
    text.emit_fault(error)
    raise PathEnded


def allocate(size: Numeric, stride: int = 0, mask: int = 0) -> tuple[Value, AnyNumber]:
    """The owner and the address of new memory. See `Block` for the last two."""
    if unit().is_kernel and evaluator().builder not in evaluator().placing:
        evaluator().require_inlining()
    builder, operands = evaluator().builder, map(ir_of, (address_of(arena().place), size, stride, mask))
    assert collector.release.symbol  # a kernel calls it as it ends
    extern = Extern(collector.allocate.symbol, may_collect=True)
    owner = builder.emit(ops.EXTERN, *operands, type=REF, attr=extern)
    with builder.when(builder.emit(ops.EQ, owner, Const(REF, 0))):
        text.emit_fault(MemoryError(f"cannot allocate {size} bytes" + _ON_A_GPU * (not unit().has_host)))
    return owner, arena().last


def checked(address: AnyNumber) -> AnyNumber:
    """Of an object. If it is 0, CPython has set an exception, and the program ends with that."""
    builder = evaluator().builder
    with builder.when(ir_of(address == 0)):
        builder.fail(PASSED_ON, [])
    return address


def called(function: Callable[[Any], object], argument: AnyNumber) -> AnyNumber:
    """A call of Python, which needs the GIL. It takes over the reference to the argument."""
    result = call_api("PyObject_CallOneArg", int, host_object(function), argument)
    call_api("Py_DecRef", None, argument)
    return checked(result)


def adopted(foreign: AnyNumber, size: Numeric) -> Value:
    """A block that holds our reference to another's allocation, and counts as that large."""
    owner = allocate(WORD, 1, 2)[0]  # the mask gives it a block of its own, and names no word
    header = Block(as_int(owner))
    header.foreign = foreign
    unit().new_regions.add(header.place.region)
    arena().spent += size
    return owner


def unsupported(what: str) -> CompileError:
    return CompileError(f"compiled code does not have {what}")
