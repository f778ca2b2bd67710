"""The "python" device: CPython runs the kernel's own function, one thread at a time."""
