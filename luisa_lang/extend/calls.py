"""How a library's code is run: by CPython on the host, by CPython while compiling, or by the evaluator."""

from collections.abc import Callable
from typing import Any

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import active
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.text import Text
from luisa_lang.intrinsics.threads import HostThread, require_host, running

runs_natively(__name__)


def is_compiling() -> bool:
    """False on the host, and on the "python" device."""
    return active() is not None


def host_thread() -> HostThread | None:
    """The thread that is running, on the "python" device."""
    return running.get()


def call(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """While compiling, make a call as the kernel would. Native code needs this to branch or loop."""
    return evaluator().call(function, *args, **kwargs)


def parallel_loop(count: Any, step: Callable[..., object], *args: object) -> None:
    """Call `step(index, *args)` for each index. In an `@lc.jit` function it is a `prange`, and no launch."""
    require_host()
    for index in range(count):
        step(index, *args)


def intercept_calls(handler: Callable[[Any, tuple[Any, ...], dict[str, Any]], object]) -> None:
    """Offer each call in compiled code to `handler(function, args, kwargs)`. NotImplemented declines it."""
    foreign_calls.append(handler)


def run_time_parts(value: object) -> list[Any]:
    """What `value` holds that exists only in the kernel, apart from choices among constants."""
    return [x for x in pytrees.reachable(value) if natives.is_symbolic(x) and not _has_constant_values(x)]


def _has_constant_values(value: object) -> bool:
    return isinstance(value, Choice | Deferred) or (type(value) is Text and value.is_specializable())
