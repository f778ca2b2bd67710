"""Where in the user's code a value was made, and how long it may be used."""

from collections.abc import Callable

from bytecode_frontend.errors import file_and_line
from bytecode_frontend.evaluation.lifetimes import expire
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.places import KernelPlace, Place
from lowering.ir.nodes import serials
from luisa_lang.intrinsics.threads import running
from luisa_lang.runtime.reports import add_place

runs_natively(__name__)


class CallSite:
    """The line of the user's code that is being compiled, or that the "python" device is running."""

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

    def _covers(self, value: object) -> bool:
        if isinstance(value, KernelPlace):
            return self._is_covered(value) and value.offset.serial > self._began
        return isinstance(value, Handle) and value._born_ > self._began
