"""Differentiates a call on the host, as a kernel of one thread."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.guards import Guard
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import active
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.places import HostPlace
from bytecode_frontend.values.references import Reference, by_value, host_bytes
from lowering.ir.module import Triple
from luisa_lang.autodiff import aliasing
from luisa_lang.autodiff.trees import leaves_of
from luisa_lang.intrinsics.threads import running, visit
from luisa_lang.runtime import observers
from luisa_lang.runtime.command import Domain, unwatched
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.instances import flatten_call
from luisa_lang.runtime.kernel import Kernel, kernel
from luisa_lang.types import layout
from luisa_lang.types.named import int3

runs_natively(__name__)

_MAX_RESULT_BYTES = 1 << 18
_CPU = Device("cpu")

of_programs: dict[object, Callable[..., Any]] = {}
"""For each kind of derivative, what `jit` has for functions of arrays. It may give NotImplemented."""


def _compounds(tree: object) -> list[Reference]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Reference)]


def derivative(out: Any, function: Callable[..., Any], args: Any) -> None:
    _store_call(out, function, args)


def _store_call(out: Any, function: Callable[..., Any], args: tuple[object, ...]) -> None:
    """Call the function, and store in `out` its result and the final values of its compound arguments.

    The instance's answer has a function that reads each back, and says which arguments were changed.
    """
    args, end = by_value(args), 0

    def store(leaf: Any) -> Any:
        nonlocal end
        if not (element := type(leaf) if isinstance(leaf, Reference) else kind_of(leaf)):
            return lambda _: leaf
        offset, end = end, end + -(-layout.size_of(element) // 8) * 8
        if end > _MAX_RESULT_BYTES:
            raise CompileError(
                f"on the host, a derivative and its arguments take at most {_MAX_RESULT_BYTES:,} bytes"
            )
        layout.store(element, out._place_.at(offset), leaf)
        return functools.partial(_read, element, offset)

    with aliasing.noting_changes(aliasing.objects_in(args)) as changed:
        result = function(*args)
    evaluator().answer = pytrees.rebuild((result, _compounds(args)), store), changed


def _read(element: Any, offset: int, data: Any) -> Any:
    return layout.load(element, HostPlace(bytearray(data[offset : offset + layout.size_of(element)])))


@functools.cache
def _kernel(block: Triple | None) -> Kernel:
    return kernel(block_size=block)(derivative)


@kernel(checked=False)
def _visit(position: Any) -> None:
    visit(position)


def _require_separate(changed: list[int], args: object, guards: list[Guard]) -> None:
    """The kernel has a copy of each object, so only the host knows which of them were one."""
    functions, objects = flatten_call((args,), {}).functions, aliasing.objects_in(args)
    captured = tuple(x.read() if x.slot is None else x.read(functions[x.slot]) for x in guards)
    others = objects + aliasing.objects_in(captured)
    for at in changed:
        if any(aliasing.is_shared(objects[at], other) for n, other in enumerate(others) if n != at):
            raise aliasing.aliased()


def anywhere(function: Callable[..., Any], *args: object) -> Any:
    """Call a function that needs a kernel to be compiling. On the host, it is run in a kernel of its own."""
    if active():
        return function(*args)
    if not running.get() and (result := of_programs[function](*args)) is not NotImplemented:
        return result
    out, thread = np.empty(_MAX_RESULT_BYTES, np.uint8), running.get()
    size: Any = 1
    if thread:  # of the python device, which the function may ask where it stands
        size = Domain(thread.size, (), unwatched(_visit(int3(thread.position)).dispatch(1)), tuple)
    bound = _kernel(thread.block if thread else None)(out, function, args)
    answer, changed = bound.compiled.instance.answer
    if changed:
        _require_separate(changed, args, bound.compiled.instance.guards)
    for _, array in () if thread else bound.arrays[1:]:  # no tape follows them into a result on the host
        observers.reading(array.span, array.memory)
    with observers.muted():
        _CPU.run(bound.dispatch(size))
    result, compounds = pytrees.rebuild(answer, lambda read: read(out.data))
    for given, left in zip(_compounds(args), compounds, strict=True):
        if host_bytes(given._copy_()) != host_bytes(left._copy_()):  # a copy's padding is zeros
            given._assign_(left)
    return result
