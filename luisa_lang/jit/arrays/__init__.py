"""NumPy's arrays as run-time values."""
