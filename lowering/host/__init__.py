"""What a whole program has that a kernel lacks: routines, memory that it allocates, and parallel loops."""
