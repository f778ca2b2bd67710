"""Between `str` and `bytes`."""

import codecs
from typing import Any

from luisa_lang.language import CompileError, comptime, func

_UTF8 = 0x110000
_LIMITS = {"utf-8": _UTF8, "ascii": 0x80, "iso8859-1": 0x100}
_SURROGATES = range(0xD800, 0xE000)


class PlainUnicodeError(UnicodeError):
    """A fault has only its message, and not the fields from which Python's classes make theirs."""

    __init__, __str__ = BaseException.__init__, BaseException.__str__

    def __reduce__(self) -> tuple[object, ...]:
        return unicode_error, (isinstance(self, UnicodeDecodeError), *self.args), vars(self)


_DecodeError = type("UnicodeDecodeError", (PlainUnicodeError, UnicodeDecodeError), {"__module__": "builtins"})
_EncodeError = type("UnicodeEncodeError", (PlainUnicodeError, UnicodeEncodeError), {"__module__": "builtins"})


def unicode_error(is_decoding: bool, *args: object) -> object:
    return (_DecodeError if is_decoding else _EncodeError)(*args)


def _limit(encoding: str, errors: str) -> int:
    if errors != "strict" or (name := codecs.lookup(encoding).name) not in _LIMITS:
        raise CompileError('a kernel has the encodings "utf-8", "ascii" and "latin-1", with errors="strict"')
    return _LIMITS[name]


def encode(text: Any, like: Any, encoding: str, errors: str) -> Any:
    limit = comptime(_limit(encoding, errors))
    for position in range(len(text)):
        if (code := text._code_(position)) >= limit or code in _SURROGATES:
            raise _EncodeError(f"'{encoding}' codec can't encode character {code:#x} in position {position}")
    return like._written_(_put_encoded, text, like, limit)


def decode(data: Any, like: Any, encoding: str, errors: str) -> Any:
    limit = comptime(_limit(encoding, errors))
    if (position := _first_invalid(data, limit)) < len(data):
        raise _DecodeError(
            f"'{encoding}' codec can't decode byte {data._code_(position):#04x} in position {position}"
        )
    return like._written_(_put_decoded, data, like, limit)


def _followers(code: Any) -> Any:
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@func
def _put_encoded(at: Any, text: Any, like: Any, limit: int) -> Any:
    for position in range(len(text)):
        code = text._code_(position)
        followers = _followers(code) if limit == _UTF8 else 0
        at = like._put_(at, code >> 6 * followers | (0xFF80 >> followers if followers else 0))
        for left in range(followers - 1, -1, -1):
            at = like._put_(at, 0x80 | code >> 6 * left & 0x3F)
    return at


@func
def _read(data: Any, position: Any, limit: int) -> tuple[Any, Any]:
    """Decode one character. Gives its code, or -1 if it is invalid, and the next position."""
    code = data._code_(position)
    if limit != _UTF8 or code < 0x80:
        return code if code < limit else -1, position + 1
    followers = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    is_valid = 0xC0 <= code < 0xF8 and position + followers < len(data)
    code &= 0x3F >> followers
    for offset in range(1, followers + 1 if is_valid else 0):
        byte = data._code_(position + offset)
        code, is_valid = code << 6 | byte & 0x3F, is_valid and byte >> 6 == 2
    is_valid = is_valid and _followers(code) == followers and code < limit and code not in _SURROGATES
    return code if is_valid else -1, position + 1 + followers


@func
def _first_invalid(data: Any, limit: int) -> Any:
    position = 0
    while position < len(data):
        code, following = _read(data, position, limit)
        if code < 0:
            break
        position = following
    return position


@func
def _put_decoded(at: Any, data: Any, like: Any, limit: int) -> Any:
    position = 0
    while position < len(data):
        code, position = _read(data, position, limit)
        at = like._put_(at, code)
    return at
