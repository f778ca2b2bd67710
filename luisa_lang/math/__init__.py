"""Math on numbers, vectors and matrices, and random numbers."""
