"""Ahead-of-time compilation: `lc.Compiler`."""
