"""One recorded command: what it reads and writes, and the commands that are derived from it."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

from bytecode_frontend.instantiate import Instance, compiling
from bytecode_frontend.signature.snapshots import parts_of
from bytecode_frontend.signature.tables import Rows
from bytecode_frontend.values.deferred import Formulas
from bytecode_frontend.values.kinds import IR_TYPES, u8
from lowering.autodiff.activity import ActiveMemory
from lowering.autodiff.kernels import Differentiable
from lowering.autodiff.shadows import Shadow
from lowering.ir.module import Module, Resource
from lowering.ir.nodes import Function, Input, Region, Space
from lowering.ir.traversal import accessed_value
from lowering.ir.types import I64
from luisa_lang.autodiff.tracing import without_allocations
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import BoundKernel, Command, unwatched
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.conflicts import is_spread
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.resources import LaunchResource
from luisa_lang.runtime.staging import overlapping
from luisa_lang.types.layout import cells_of, size_of

_MIN_NARROWED_BYTES, _MIN_BYTES_A_THREAD = 16 << 10, 256
"""Of a larger array it pays to find out which part a launch can write."""

Extra = Sequence[tuple[Region, Buffer[Any]]]


class Adjoint(NamedTuple):
    """The array in which a region's gradient collects. The flags are those of its `Shadow`."""

    array: Buffer[Any]
    is_seed: bool = False
    is_unfilled: bool = False


def _is_table(array: Buffer[Any]) -> bool:
    return type(array.memory.owner) is Rows


def followed(command: Command) -> list[Buffer[Any]]:
    """Its arrays, apart from tables of objects. Those never change, and lie on the host for any device."""
    return [array for _, array in command.bound.arrays if not _is_table(array)]


def identity_of(command: Command) -> Hashable:
    """The same for launches that differ in nothing. Equal objects differ, as each has its own gradient."""
    bound = command.bound
    tables: list[Any] = [array.memory.owner for _, array in bound.arrays if _is_table(array)]
    objects = [*bound.records, *(x for rows in tables for x in rows.objects)]
    return bound.compiled, command.size, *bound.words, *(id(x) for x in objects if parts_of(x))


def _own_memory(resource: Resource, threads: int) -> tuple[Region, range]:
    offsets = resource.offsets(threads) if isinstance(resource, LaunchResource) else None
    if offsets is None:
        raise TypeError(f"a kernel that uses {resource.purpose} cannot be on a tape; run it before or after")
    return resource.regions[0], offsets


class RecordedLaunch:
    def __init__(self, command: Command) -> None:
        self.command, bound = command, command.bound
        self._module = module = bound.compiled.instance.module
        self._scratch = [_own_memory(resource, math.prod(command.size)) for resource in module.resources]
        self.size = bound.domain.extent if bound.domain else command.size
        self._own = [(at, array) for at, array in bound.arrays if at < len(module.inputs)]
        first = {at: members[0][0] for _, members in overlapping(self._own) for at, _ in members}
        regions = {at: region for at in sorted(first) if isinstance(region := module.inputs[at], Region)}
        self._aliasing = tuple(first[at] for at in regions)
        aliases = {region: regions[first[at]] for at, region in regions.items()}
        is_sparse = bool(bound.domain and bound.domain.before)
        self.kernel = bound.compiled.build(
            ("differentiable", self._aliasing),
            lambda: Differentiable(
                replace(module, entry=without_allocations(module.entry)), aliases, is_sparse
            ),
        )
        self.arrays = {regions[at]: array for at, array in self._own if array.span and not _is_table(array)}
        self.tables: dict[Region, Any] = {regions[at]: x.memory.owner for at, x in self._own if _is_table(x)}
        visited = [array.span for _, array in bound.arrays[len(self._own) :]]
        spans = {region: array.span for region, array in self.arrays.items()}
        self.reads = [span for region, span in spans.items() if region in self.kernel.reads] + visited
        self.needs = [span for region, span in spans.items() if region in self.kernel.needed] + visited
        self.leaves = [spans[region] for region in self.kernel.finals]
        self._private: dict[Region, bool] = {}
        written = {region: self._written(region) for region in self.arrays if region in self.kernel.writes}
        self.writes = [*written.values()]
        self.unrepeatable = [span for region, span in written.items() if region in self.kernel.unrepeatable]
        self.adds_floats = bound.compiled.program.adds_floats
        pools = {region: array.memory for region, array in self.arrays.items() if array.memory.usage}
        self.pools = [] if pools.keys().isdisjoint(written) else [*{*pools.values()}]
        """Those that may grow. To take a chunk of one, a kernel need only write its books."""

    def _written(self, region: Region) -> range:
        array, (x, y, z) = self.arrays[region], self.size
        if len(array.span) < max(_MIN_NARROWED_BYTES, _MIN_BYTES_A_THREAD * x * y * z):
            return array.span
        spans = self.stored(region) or [array.span]
        return range(min(span.start for span in spans), max(span.stop for span in spans))

    def stored(self, region: Region) -> list[range]:
        """For each store to this array, the addresses that it can reach."""
        with compiling():
            prover, stores = self.kernel.stores
            words = zip(self._module.inputs, self.command.bound.words, strict=False)
            given = {x: (int(n), int(n)) for x, n in words if isinstance(x, Input) and x in prover.inputs}
            ranges = prover.intervals(self.size, given)
        array, spans = self.arrays[region], []
        for store in stores:
            if store.attr.region is region:
                low, high = (array.words[0] + store.attr.displacement + x for x in ranges.of(store.args[0]))
                high += accessed_value(store).type.size
                spans.append(range(max(low, array.span.start), min(high, array.span.stop)))
        return spans

    def fills(self, region: Region) -> bool:
        """Whether it surely stores to every byte of this array."""
        if region not in self.kernel.only_filled or self.command.bound.domain or not self.is_private(region):
            return False
        return self.kernel.always_stored(region) * math.prod(self.size) == len(self.arrays[region].span)

    def again(self) -> Command:
        """The command that repeats this launch, but prints nothing."""
        return self._silent if self.command.bound.compiled.program.prints else self.command

    @functools.cached_property
    def _silent(self) -> Command:
        return self._derived("again", (), lambda: (self.kernel.silent(), []), [])

    def is_private(self, region: Region) -> bool:
        if region not in self._private:
            axes = [axis for axis, extent in enumerate(self.size) if extent > 1]
            self._private[region] = self.kernel.is_private(region, axes) and is_spread(self.arrays[region])
        return self._private[region]

    def covers(self, region: Region) -> bool:
        """Whether each element of this array holds floats alone, and belongs to the thread of its index."""
        array, cells = self.arrays[region], cells_of(self.arrays[region].element)
        is_packed = array.strides == (sum(size_of(kind) for _, kind in cells),)
        is_floats = all(IR_TYPES[kind].is_float for _, kind in cells)
        has_thread_each = (*array.shape, 1, 1) == self.size and not self.command.bound.domain
        return is_packed and is_floats and has_thread_each and self.size[0] > 1 and self.is_private(region)

    def scratch_adjoints(self, device: Device) -> dict[Region, Adjoint]:
        """For the threads' heaps."""
        return {
            region: Adjoint(
                Buffer(u8, device.create_buffer(u8, len(span)).memory, (span.stop,), (1,), -span.start)
            )
            for region, span in self._scratch
        }

    def backward(
        self, contents: frozenset[ActiveMemory], adjoints: Mapping[Region, Adjoint], others: Extra
    ) -> Command:
        """`others` are the kernel's `finals` and the log."""
        forms = {}
        for region, (array, is_seed, is_unfilled) in adjoints.items():
            scalars = tuple(IR_TYPES[kind] for _, kind in cells_of(array.element) if is_unfilled)
            forms[region] = region not in self.arrays or self.is_private(region), is_seed, scalars

        def make() -> tuple[Function, list[Region]]:
            shadows = {x: Shadow(Region(Space.GLOBAL, f"d_{x.name}"), *form) for x, form in forms.items()}
            regions = [*(shadow.region for shadow in shadows.values()), *dict(others)]
            return self.kernel.backward(contents, shadows), regions

        arrays = [*(adjoint.array for adjoint in adjoints.values()), *(array for _, array in others)]
        return self._derived("backward", (contents, tuple(forms.values())), make, arrays)

    def recording(self, others: Extra, capacity: int, prints: bool) -> Command:
        prints = prints and self.command.bound.compiled.program.prints

        def make() -> tuple[Function, list[Region]]:
            return self.kernel.recording(prints), [region for region, _ in others]

        return self._derived("logging", prints, make, [array for _, array in others], capacity)

    def _derived(
        self,
        name: str,
        key: Hashable,
        make: Callable[[], tuple[Function, list[Region]]],
        extra: Sequence[Buffer[Any]],
        capacity: int = 0,
    ) -> Command:
        """`make` gives a kernel over the same inputs, and its regions for the extra arrays."""
        bound, module = self.command.bound, self._module
        count = len(module.inputs) - len(self._scratch)

        def compile() -> Compiled:
            (entry, regions), inputs = make(), list(module.inputs[:count])
            for region, array in zip(regions, extra, strict=True):
                inputs += [region, *(Input(I64, "unused") for _ in array.words[1:])]
            inputs += [self.kernel.log.capacity] if self.kernel.log else []
            resources = () if name == "backward" else module.resources
            inputs += (region for resource in resources for region in resource.regions)
            instance = Instance(Module(entry, inputs, module.options, resources), [], Formulas(), [], None)
            function = bound.compiled.function
            code = function.__code__.replace(co_name=f"{function.__name__}_{name}")
            return Compiled(FunctionType(code, function.__globals__, closure=function.__closure__), instance)

        words, arrays = bound.words[:count], list(self._own)
        for array in extra:
            arrays.append((len(words), array))
            words += array.words
        words += [capacity] if self.kernel.log else []
        compiled = bound.compiled.build((name, self._aliasing, key, *(len(x.words) for x in extra)), compile)
        derived = BoundKernel(compiled, words, arrays)
        return unwatched(Command(derived.over(bound.domain) if bound.domain else derived, self.command.size))
