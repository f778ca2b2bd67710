"""Compiles a whole function, with its arrays, containers and calls, behind a native entry."""
