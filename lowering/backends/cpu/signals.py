"""Acquire and release for the host's own Python code, which has neither."""

import ctypes

from lowering.backends.cpu import numba_adapter, system
from lowering.backends.interface import Fetch

_LOOKS = 256  # in a round, after which it yields its core

_AWAIT = f"""
declare i32 @{system.yield_function()}()

define i32 @entry(ptr %word, i64 %wanted, i64 %rounds) {{
start:
  %most = mul i64 %rounds, {_LOOKS}
  br label %look
look:
  %looks = phi i64 [0, %start], [%next, %again], [%next, %yield]
  %seen = load atomic i64, ptr %word acquire, align 8
  %has_come = icmp eq i64 %seen, %wanted
  %is_late = icmp eq i64 %looks, %most
  %is_over = or i1 %has_come, %is_late
  br i1 %is_over, label %done, label %again
again:
  %next = add i64 %looks, 1
  %in_round = urem i64 %next, {_LOOKS}
  %goes_on = icmp ne i64 %in_round, 0
  br i1 %goes_on, label %look, label %yield
yield:
  call i32 @{system.yield_function()}()
  br label %look
done:
  %result = zext i1 %has_come to i32
  ret i32 %result
}}
"""

_RELEASE = """
define void @entry(ptr %word, i64 %value) {
  store atomic i64 %value, ptr %word release, align 8
  ret void
}
"""


class Signals:
    def __init__(self, fetch: Fetch) -> None:
        self._code = [numba_adapter.load(text, fetch) for text in (_AWAIT, _RELEASE)]
        awaiting, releasing = (code.address for code in self._code)
        words = ctypes.c_void_p, ctypes.c_int64
        self.look = ctypes.PYFUNCTYPE(ctypes.c_int32, *words, ctypes.c_int64)(awaiting)
        """Given an address, a value and 0: whether the word there has that value."""
        self.wait = ctypes.CFUNCTYPE(ctypes.c_int32, *words, ctypes.c_int64)(awaiting)
        """The same for some rounds, without the GIL."""
        self.release = ctypes.PYFUNCTYPE(None, *words)(releasing)
