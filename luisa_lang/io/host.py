"""`io.Host`: what kernels may reach, and what they have opened."""

import operator
import sys
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from luisa_lang import extend
from luisa_lang.extend import CallSite, Composite, Strided, host_thread, is_compiling, runs_natively, tree_map
from luisa_lang.io import loans
from luisa_lang.io.kernel_host import KernelHost
from luisa_lang.io.loans import ArrayUse
from luisa_lang.io.methods import HostMethods
from luisa_lang.io.operations import Grants, Resources
from luisa_lang.io.operations.addresses import Address
from luisa_lang.io.operations.values import Name
from luisa_lang.io.requests import Request, request_type
from luisa_lang.io.service import Service, seconds
from luisa_lang.io.sessions import Session
from luisa_lang.language import CompileError

runs_natively(__name__)

_MAX_SLOTS = 1 << 16


class Host(HostMethods, Composite):
    """Serves the requests of kernels, and of ordinary Python. It allows only what is granted.

    `timeout` is for each wait, in seconds. `slots` is how many requests can be on their way to it at once.
    """

    _needs_launch_ = True

    def __init__(
        self,
        *,
        read: Name | Iterable[Name] = (),
        write: Name | Iterable[Name] = (),
        run: Name | Iterable[Name | Sequence[object]] = (),
        listen: Address | Iterable[Address] = (),
        connect: Address | Iterable[Address] = (),
        load: Name | Iterable[Name] = (),
        stdin: bool = False,
        timeout: float | None = None,
        slots: int = 1024,
        memory_limit: int = 1 << 30,
    ) -> None:
        if is_compiling():
            fix = "Make the io.Host outside, and pass it."
            raise CompileError("a kernel cannot grant itself anything", fix)
        if not 1 <= operator.index(slots) <= _MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {_MAX_SLOTS:,}, not {slots}")
        resources = Resources(Grants(read, write, run, listen, connect, load, stdin), memory_limit)
        self._service, self._session = Service(resources, seconds(timeout), slots), Session()
        # A launch finds the service behind this array, so one instantiation serves every host.
        self._token = extend.LaunchContext.token(self._service)
        self._finalizer = weakref.finalize(self._token, _close, self._service, self._session, None)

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
        return Host, [self._token]

    def _rebuild_(self, arrays: list[Strided]) -> KernelHost:
        return KernelHost(arrays[0]._place_)

    def _limit(self) -> int:
        return thread.heap_size if (thread := host_thread()) else sys.maxsize - 1

    def _request(self, name: str, result: Any, *args: Any, use: ArrayUse = ArrayUse.READ) -> Request[Any]:
        if is_compiling():
            raise CompileError("this io.Host is not known to the launch", "Pass it as an argument.")
        thread = host_thread()
        session = thread.of_launch(Session) if thread else self._session
        given = tree_map(args, lambda value: loans.lent(value, use))
        job = session.post(self._service, name, given, thread.position if thread else None, CallSite())
        job.then(lambda _: self)  # it lives until its requests have ended
        return request_type(result)(job)


def _close(service: Service, session: Session, raised: type[BaseException] | None) -> None:
    try:
        session.__exit__(raised)
    except extend.Unanswered as unanswered:
        raise unanswered.error from None
    finally:
        service.shut_down()
