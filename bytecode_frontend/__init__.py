"""From the bytecode of Python functions to the IR."""
