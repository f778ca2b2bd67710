"""Numbers to text and back inside kernels, with exactly CPython's results.

Text is a one-dimensional array of code points, u8 or u32.
"""

from luisa_lang.strings.numerals.parsing import INVALID, NOT_ASCII, OK, OVERFLOW, parse_float, parse_int
from luisa_lang.strings.numerals.specs import longest
from luisa_lang.strings.numerals.writing import write

__all__ = ["INVALID", "NOT_ASCII", "OK", "OVERFLOW", "longest", "parse_float", "parse_int", "write"]
