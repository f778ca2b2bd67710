"""Lets `@njit` and `@cuda.jit` code call an `@lc.func` of numbers. It is imported when Numba meets one."""

# Numba's disk cache can bring in code that faults without compiling a call, and it needs the adapter too.
from luisa_lang.interop.numba_calls import cpu_adapter as cpu_adapter
