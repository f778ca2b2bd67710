"""A partial evaluator: CPython does what is known at compile time, and the rest becomes IR."""
