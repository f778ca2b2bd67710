"""One run of a differentiated program, as Python sees it."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lowering.host.derivatives.shadows import PULL, TOP
from lowering.ir.nodes import Site
from luisa_lang.jit.native import recorder
from luisa_lang.jit.native.machine import Native
from luisa_lang.jit.recording.rules import Applied, Rule
from luisa_lang.jit.staging import whole_array
from luisa_lang.runtime.launch_queue import array_at
from luisa_lang.runtime.spans import intersect

current: ContextVar[Recording] = ContextVar("recording")


@dataclass(eq=False)
class Step:
    """A place where a program has a library run. The program's arrays are known by their origins."""

    name: str
    rule: Rule | None
    site: Site | None
    inputs: Sequence[frozenset[str]]
    outputs: frozenset[str]
    varied: Sequence[int] = ()  # the positions of such inputs
    has_shadow: bool = False  # its outputs have


@functools.cache
def _callable(function: Native, count: int) -> Callable[..., int]:
    assert function.symbol
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (count + 1))(function.address)


def _free(function: Callable[..., int], words: Any) -> None:
    function(words.ctypes.data)


class Recording:
    def __init__(self, is_forward: bool) -> None:
        self.words, self.is_forward = np.zeros(recorder.WORDS, np.int64), is_forward
        self._given: list[range] = []
        self.refusal = ""  # of any further array of the caller's
        self._pullbacks: list[Callable[[], None]] = []
        self._used: int | None = None  # of the stack, once it has been reversed
        weakref.finalize(self, _free, _callable(recorder.free_recorder, 1), self.words)

    def _call(self, function: Native, *args: int) -> int:
        if (result := _callable(function, 1 + len(args))(self.words.ctypes.data, *args)) == -1:
            raise MemoryError("there is no memory left for this derivative")
        return result

    def track(self, span: range) -> None:
        """Memory of the caller's. Views of one array share a shadow."""
        meeting = [x for x in self._given if intersect(x, span)]
        if span and not meeting and self.refusal:
            raise TypeError(self.refusal)
        if span and not meeting:
            self._given.append(span)
            self._call(recorder.track, span.start, len(span))
        elif span and not (meeting[0].start <= span.start and span.stop <= meeting[0].stop):
            raise TypeError("two arrays share only part of their memory; make both views of one")

    def shadow_at(self, address: int) -> int:
        """It is valid for as long as the recording lives."""
        return self._call(recorder.find_shadow, address)

    def shadow(self, array: Any) -> Any:
        address = self.shadow_at(array.ctypes.data) if array.size else 0
        return (
            array_at(None, address, array.dtype, array.shape, array.strides)
            if address
            else np.zeros_like(array)
        )

    def after_step(self, step: Step, call: Applied, results: Sequence[Any], are_new: bool) -> None:
        for result in results if are_new else ():
            start, end = byte_bounds(result)
            self._call(recorder.track, start, (end - start) * bool(result.size))
        outputs = [self.shadow(x) for x in results if step.has_shadow and x.dtype.kind in "fc"]
        inputs, rule = {at: self.shadow(call.inputs[at]) for at in step.varied}, step.rule
        if self.is_forward:
            for output in outputs:
                output[...] = sum(rule.tangent(call, *pair) for pair in inputs.items()) if rule else 0
            return
        kept = call._replace(
            inputs=[_kept(x, rule, inputs) for x in call.inputs], result=_kept(call.result, rule, inputs)
        )

        def pull() -> None:
            for output in outputs:
                weight, output[...] = output.copy(), 0
                if rule and weight.any():  # a failed solve goes unused
                    for at, shadow in inputs.items():
                        add_to(shadow, rule.adjoint(kept, at, weight))

        self._pullbacks.append(pull)

    def reverse(self, builtin: Callable[[], object], seed: Callable[[], object]) -> None:
        """`seed` adds the cotangents to the shadows. Afterwards those have the adjoints."""
        words, waiting, errors = self.words, [*self._pullbacks], list[BaseException]()

        def pull() -> None:
            try:
                waiting.pop()()
            except BaseException as error:  # it cannot pass through the program
                errors.append(error)

        if self._used is None:
            self._used = int(words[TOP] - words[recorder.BOTTOM])
        else:
            self._call(recorder.clear_shadows)
        seed()
        callback = ctypes.CFUNCTYPE(None)(pull)
        words[PULL], words[recorder.IS_BACKWARD] = ctypes.c_int64.from_buffer(callback).value, 1
        words[TOP] = words[recorder.BOTTOM] + self._used
        builtin()
        for error in errors[:1]:
            raise error


def span_of(array: Any) -> range:
    """Of all that it is a view of."""
    return range(*byte_bounds(whole_array(array))) if array.size else range(0)


def _kept(value: Any, rule: Rule | None, is_needed: object) -> Any:
    """The program may overwrite an array, or free it."""
    if not isinstance(value, np.ndarray):
        return value
    has_contents = rule and is_needed and not rule.is_linear
    return value.copy("K") if has_contents else np.broadcast_to(value.dtype.type(0), value.shape)


def add_to(shadow: Any, amount: Any) -> None:
    """Also where several elements lie at one address, as in a broadcast array."""
    if shadow.dtype.fields:
        for name in (x for x in shadow.dtype.fields if shadow[x].dtype.kind in "fcV"):
            add_to(shadow[name], amount[name] if amount.dtype.fields else amount)
        return
    amount = np.real(amount) if shadow.dtype.kind == "f" else amount
    if shadow.flags.forc:
        shadow += amount
        return
    start, end = byte_bounds(shadow)
    steps = (np.arange(n) * stride for n, stride in zip(shadow.shape, shadow.strides, strict=True))
    offsets = sum(np.ix_(*steps), start=np.asarray(shadow.ctypes.data - start))
    count = end - start - shadow.itemsize + 1
    np.add.at(array_at(None, start, shadow.dtype, (count,), (1,)), offsets, amount)
