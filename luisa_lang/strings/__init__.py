"""Run-time `str` and `bytes`. They have no public names: importing this gives them to the compiler."""

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.markers import skip_arithmetic_checks
from bytecode_frontend.values.text import String
from luisa_lang.strings.builtin_calls import call_with_strings
from luisa_lang.strings.methods import Bytes, Str

String.classes.update({str: Str, bytes: Bytes})
foreign_calls.append(call_with_strings)
skip_arithmetic_checks(__name__)
