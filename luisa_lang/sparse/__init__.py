"""Sparse matrices, and iterative solvers."""

from luisa_lang import extend
from luisa_lang.sparse.builder import Builder
from luisa_lang.sparse.iteration import ConvergenceError
from luisa_lang.sparse.matrix import Matrix, from_scipy
from luisa_lang.sparse.preconditioners import jacobi
from luisa_lang.sparse.solvers import bicgstab, cg, gmres

extend.skip_arithmetic_checks(__name__)

__all__ = ["Builder", "ConvergenceError", "Matrix", "bicgstab", "cg", "from_scipy", "gmres", "jacobi"]
