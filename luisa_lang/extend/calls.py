"""How a library's code is run: by CPython on the host, by CPython while compiling, or by the evaluator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.errors import file_and_line
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.lifetimes import expire
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.places import KernelPlace, Place
from bytecode_frontend.values.text import Text
from lowering.ir.nodes import serials
from luisa_lang.intrinsics.threads import HostThread, running
from luisa_lang.runtime.reports import add_place

runs_natively(__name__)


def is_compiling() -> bool:
    """False on the host, and on the "python" device."""
    return active() is not None


def host_thread() -> HostThread | None:
    """The thread that is running, on the "python" device."""
    return running.get()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """While compiling, make a call as the kernel would. Native code needs this to branch or loop."""
    return evaluator().call(function, *args, **kwargs)


def intercept_calls(handler: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """Offer each call in compiled code to `handler(function, args, kwargs)`. NotImplemented declines it."""
    foreign_calls.append(handler)


def run_time_parts(value: Any) -> list[Any]:
    """What `value` holds that exists only in the kernel, apart from choices among constants."""
    return [x for x in pytrees.reachable(value) if natives.is_symbolic(x) and not _has_constant_values(x)]


def _has_constant_values(value: Any) -> bool:
    return isinstance(value, Choice | Deferred) or (type(value) is Text and value.is_specializable())


class CallSite:
    """The line of the user's that is being compiled, or that the "python" device is running."""

    def __init__(self) -> None:
        thread = running.get()
        self._site = current().builder.site if active() else thread.site() if thread else None

    def __str__(self) -> str:
        return file_and_line(self._site) if self._site else ""

    def blame(self, error: BaseException, thread: tuple[int, int, int]) -> None:
        """Add this line and the thread's position to an error, as a kernel's faults have them."""
        add_place(error, self._site, thread)


class Lifetime:
    """Covers the handles, and the places that pass a test, that the kernel makes from now until `end`."""

    def __init__(self, is_covered: Callable[[Place], bool]) -> None:
        self._is_covered, self._began = is_covered, next(serials)

    def end(self, error: Callable[[str], Exception]) -> None:
        """From here on, reading a variable that holds one of them raises `error(name)` while compiling."""
        expire(self._covers, error)

    def _covers(self, value: Any) -> bool:
        if isinstance(value, KernelPlace):
            return self._is_covered(value) and value.offset.serial > self._began
        return isinstance(value, Handle) and value._born_ > self._began
