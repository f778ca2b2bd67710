"""Geometry, matrix decompositions and random numbers. Math on single numbers is in `intrinsics`."""
