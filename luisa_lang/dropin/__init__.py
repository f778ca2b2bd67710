"""`@lc.jit` and `@lc.vectorize`: code that was written for NumPy or Numba, with its loops compiled."""
