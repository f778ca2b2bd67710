"""What compiled host code needs of the machine, of CPython and of NumPy."""
