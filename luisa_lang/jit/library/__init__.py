"""NumPy's functions, written in Python for the evaluator to step through. Their indices are not checked."""
