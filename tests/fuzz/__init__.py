"""Differential testing: random programs, run by CPython and by each compiled target."""
