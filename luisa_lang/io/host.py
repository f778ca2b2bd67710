"""`io.Host`: what kernels may reach, and what they have opened."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, Self

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic, active
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import u8
from luisa_lang.intrinsics.threads import running
from luisa_lang.io import spans
from luisa_lang.io.methods import Methods
from luisa_lang.io.operations import Grants, Resources
from luisa_lang.io.requests import Request, request_type
from luisa_lang.io.service import Service, seconds
from luisa_lang.io.sessions import Session
from luisa_lang.io.spans import Use
from luisa_lang.io.stand_in import KernelHost
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.resources import Unanswered

runs_natively(__name__)

_MAX_SLOTS = 1 << 16


class Host(Methods, Composite):
    """Serves the requests of kernels, and of ordinary Python. It allows only what is granted.

    `timeout` is for each wait, in seconds. `slots` is how many requests can be on their way to it at once.
    """

    _needs_launch_ = True

    def __init__(
        self,
        *,
        read: Any = (),
        write: Any = (),
        run: Any = (),
        listen: Any = (),
        connect: Any = (),
        load: Any = (),
        stdin: bool = False,
        timeout: float | None = None,
        slots: int = 1024,
        memory_limit: int = 1 << 30,
    ) -> None:
        if active():
            raise CompileError(
                "a kernel cannot grant itself anything", "Make the io.Host outside, and pass it."
            )
        if not 1 <= operator.index(slots) <= _MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {_MAX_SLOTS:,}, not {slots}")
        resources = Resources(Grants(read, write, run, listen, connect, load, stdin), memory_limit)
        self._service, self._session = Service(resources, seconds(timeout), slots), Session()
        # A launch finds the service behind this array, so one instantiation serves every host.
        self._line: Buffer[Any] = Buffer(u8, Memory(self._service, 0), (0,), (1,))
        self._finalizer = weakref.finalize(self._line, _close, self._service, self._session, None)

    def shut_down(self) -> None:
        """Cancel its requests, and close its sockets and memory. Leaving a `with` block does this too.

        Requests of plain Python that nobody waits for are carried out first, and their first error is raised.
        """
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, cls: type[BaseException] | None, *exception: object) -> None:
        if self._finalizer.detach():
            _close(self._service, self._session, cls)

    def __repr__(self) -> str:
        return "<io.Host>"

    def __reduce__(self) -> Any:
        raise TypeError("an io.Host belongs to its process; make another where it is needed")

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return Host, [self._line]

    def _rebuild_(self, arrays: list[KernelArray]) -> Symbolic:
        return KernelHost(arrays[0]._regions_()[0])

    def _limit(self) -> int:
        return thread.heap_size if (thread := running.get()) else sys.maxsize - 1

    def _request(self, name: str, result: Any, *args: Any, use: Use = Use.READ) -> Request[Any]:
        if active():
            raise CompileError("this io.Host is not known to the launch", "Pass it as an argument.")
        thread = running.get()
        session = thread.of_launch(Session) if thread else self._session
        position, site = (thread.position, thread.site()) if thread else (None, None)
        given = pytrees.rebuild(args, lambda value: spans.lent(value, use))
        job = session.post(self._service, name, given, position, site)
        job.then(lambda _: self)  # it lives until its requests have ended
        return request_type(result)(job)


def _close(service: Service, session: Session, raised: type[BaseException] | None) -> None:
    try:
        session.__exit__(raised)
    except Unanswered as unanswered:
        raise unanswered.error from None
    finally:
        service.shut_down()
