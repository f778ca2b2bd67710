"""The built-in functions that speak to the machine: thread ids, atomics, barriers, warps and printing."""
