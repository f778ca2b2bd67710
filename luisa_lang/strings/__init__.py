"""Run-time `str` and `bytes`. They have no public names: importing this gives them to the compiler."""

from luisa_lang.extend import intercept_calls, skip_arithmetic_checks
from luisa_lang.strings import methods as methods
from luisa_lang.strings.builtin_calls import call_with_strings

intercept_calls(call_with_strings)
skip_arithmetic_checks(__name__)
