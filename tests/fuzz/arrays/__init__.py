"""Random programs of NumPy's array operations, for `@lc.jit`. NumPy is the oracle."""
