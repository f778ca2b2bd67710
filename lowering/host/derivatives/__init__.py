"""Differentiates whole programs, which allocate, overwrite their arrays and call routines."""
