"""Random numbers in compiled loops. A serial loop borrows the state of the host's generator."""

from __future__ import annotations

import inspect
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from luisa_lang.dropin import sampling
from luisa_lang.dropin.refusals import needs_host

runs_natively(__name__)


class Generator(threading.local):
    """A module's global one."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.state, self.spare = np.zeros(sampling.TWISTER_WORDS + 1, np.uint32), np.zeros(2)

    def source(self) -> sampling.Source:
        state, spare = evaluator().inputs.capture(
            self, "state", lambda: (self.state, self.spare), "the generator"
        )
        return pytrees.adopt(partial(sampling.twister_word, state)), spare

    def seed(self) -> int:
        return int(self.module.random() * 2**53)

    @contextmanager
    def lent(self) -> Iterator[None]:
        if self.module is random:
            version, self.state[:], spare = random.getstate()
            self.spare[:] = spare is not None, spare or 0
        elif isinstance(np.random.get_bit_generator(), np.random.MT19937):
            _, self.state[:-1], self.state[-1], self.spare[0], self.spare[1] = np.random.get_state()
        else:
            raise TypeError("a compiled loop can draw from `np.random` only with its default bit generator")
        try:
            yield
        finally:
            has_spare, spare = self.spare.tolist()
            if self.module is random:
                random.setstate((version, tuple(self.state.tolist()), spare if has_spare else None))
            else:
                np.random.set_state(("MT19937", self.state[:-1], int(self.state[-1]), int(has_spare), spare))


Provider = Callable[[Generator], sampling.Source]

_NUMPY, _PYTHON = Generator(np.random), Generator(random)
_OF_NUMPY: dict[Callable[..., Any], tuple[str, ...]] = {
    sampling.fraction: ("random", "rand", "random_sample", "ranf", "sample"),
    sampling.uniform: ("uniform",),
    sampling.exponential: ("exponential",),
    sampling.numpy_normal: ("normal",),
    sampling.numpy_standard_normal: ("randn", "standard_normal"),
    sampling.numpy_integer: ("randint",),
}
DRAWS: dict[Any, tuple[Generator, Callable[..., Any]]] = {
    **{getattr(np.random, name): (_NUMPY, f) for f, names in _OF_NUMPY.items() for name in names},
    random.random: (_PYTHON, sampling.fraction),
    random.uniform: (_PYTHON, sampling.uniform),
    random.gauss: (_PYTHON, sampling.python_normal),
    random.randint: (_PYTHON, sampling.python_integer),
    random.randrange: (_PYTHON, sampling.python_range),
}


def draw(provider: Provider | None, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    generator, algorithm = DRAWS[function]
    if provider is None:
        raise CompileError(
            "only the loops of an @lc.jit function can use the host's generator", "Use lc.Random."
        )
    try:
        inspect.signature(algorithm).bind(None, *args, **kwargs)
    except TypeError:
        raise needs_host("a compiled loop draws random numbers one at a time") from None
    return evaluator().call(algorithm, provider(generator), *args, **kwargs)
