"""Dependence analysis: which elements the threads of a launch share, and what follows from that."""
