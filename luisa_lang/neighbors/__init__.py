"""Finds the points near a position."""

from luisa_lang import extend
from luisa_lang.neighbors.grid import HashGrid

__all__ = ["HashGrid"]

extend.skip_arithmetic_checks(__name__)
