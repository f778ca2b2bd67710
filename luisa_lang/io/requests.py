"""`io.Request`, as CPython has it."""

import math
import threading
import time
from typing import Any, ClassVar, Generic, TypeVar

from luisa_lang.extend import KINDS, convert, host_thread, is_compiling, runs_natively, subtype, type_maker
from luisa_lang.io.operations import Order
from luisa_lang.io.posting import KernelRequest
from luisa_lang.io.service import COLLECTED, Job, seconds
from luisa_lang.language import CompileError

runs_natively(__name__)

T = TypeVar("T")

_PATIENCE = 0.01  # seconds


class Request(Generic[T]):
    """What a host has been asked for. `Request[bytes]` and the like are types for an `lc.List`."""

    _result: ClassVar[Any]
    _in_kernel_: ClassVar[type[KernelRequest]]

    def __class_getitem__(cls, result: Any) -> Any:
        is_given = result is None or (isinstance(result, type) and result is not Any)
        return request_type(result) if is_given else cls

    def __init__(self, job: Job) -> None:
        self._job, self._is_collected = job, False

    def __repr__(self) -> str:
        return f"<io.{type(self).__name__}>"

    def wait(self, timeout: float | None = None) -> T:
        """Its result, or its exception. After `timeout` seconds it is cancelled, with a `TimeoutError`."""
        if self.error(timeout):
            assert self._job.error
            raise self._job.error
        if self._is_collected:
            raise RuntimeError(COLLECTED)
        self._is_collected, value = self._result is not None, self._job.value
        found: Any = convert(value, self._result) if self._result in KINDS else value
        return found if self._result else None  # type: ignore[return-value]

    def error(self, timeout: float | None = None) -> int:
        """Waits likewise. Gives 0 if all went well, the `errno` of an `OSError`, and -1 for another error."""
        job = self._job_outside_kernels()
        timeout = job.service.timeout if timeout is None else seconds(timeout)
        job.has_waiter = True
        if not self._wait_for(timeout):
            job.time_out(timeout or 0)
            self._wait_for(None)
        return job.code()

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        job = self._job_outside_kernels()
        if thread := host_thread():
            thread.pause(lambda: True)
        return job.is_done

    def _job_outside_kernels(self) -> Job:
        if is_compiling():
            raise CompileError("this request was made outside the kernel", "Wait there, and pass the result.")
        return self._job

    def _wait_for(self, timeout: float | None) -> bool:
        job, thread, has_ended = self._job, host_thread(), threading.Event()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        job.then(lambda _: has_ended.set())
        if thread is None:
            return has_ended.wait(timeout)
        # Most requests end by themselves, and a paused thread costs one of the system's.
        patience = _PATIENCE if job.operation.order is Order.IN_TURN else 0
        if not has_ended.wait(min(patience, deadline - time.monotonic())):
            thread.pause(lambda: job.is_done or time.monotonic() >= deadline)
        return job.is_done


@type_maker
def request_type(result: Any) -> type[Request[Any]]:
    name = f"Request[{getattr(result, '__name__', None)}]"
    cls: type[Request[Any]] = subtype(name, Request, _result=result)
    cls._in_kernel_ = subtype(cls.__name__, KernelRequest, _result=result, host_type=cls)
    return cls
