"""The built-in functions that are operations of the IR: math, thread ids, atomics, barriers and warps."""
