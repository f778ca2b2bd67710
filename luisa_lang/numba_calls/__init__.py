"""Lets `@njit` and `@cuda.jit` code call an `@lc.func` of numbers. It is imported when Numba meets one."""
