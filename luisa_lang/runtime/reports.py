"""Turns the records that kernels leave into printed text and exceptions."""

import struct
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bytecode_frontend.errors import CompileError, traceback_lines
from bytecode_frontend.values.text import render
from lowering.backends.llvm.target import WORD
from lowering.ir.module import MAX_FAULT_FIELDS
from lowering.ir.nodes import Message, MessageField, Site
from luisa_lang.runtime.compiled import programs

_PROGRAMS = 1 << 32
_HEAD = struct.Struct("=qqi4xi4xi4x")  # token, message, and the thread's x, y and z
FAULT_BYTES = _HEAD.size + WORD * MAX_FAULT_FIELDS


class Report(NamedTuple):
    token: int
    thread: tuple[int, int, int]
    message: Message
    text: str


def token(program: int, launch: int) -> int:
    """What a launch's records carry. Counting the launches puts their printed lines in order."""
    return launch * _PROGRAMS + program


def read(data: bytes, messages: Sequence[Message] = (), at: int = 0) -> Report:
    """One record. Its message is one of these, or else of the program that its token names."""
    token, number, x, y, z = _HEAD.unpack_from(data, at)
    message, start = (programs[token % _PROGRAMS].messages if token else messages)[number], at + _HEAD.size
    words = [data[n : n + WORD] for n in range(start, at + _size(message), WORD)]
    return Report(token, (x, y, z), message, render(message, words))


def _size(message: Message) -> int:
    return _HEAD.size + WORD * sum(isinstance(part, MessageField) for part in message.parts)


def _records(data: bytes) -> Iterator[Report]:
    at = 0
    while at + _HEAD.size <= len(data) and any(data[at : at + WORD]):
        yield (record := read(data, at=at))
        at += _size(record.message)


def show_log(data: bytes) -> None:
    """Print each launch's lines thread by thread, as running them one after another would."""
    records = sorted(_records(data), key=lambda record: (record.token, record.thread[::-1]))
    sys.stdout.write("".join(record.text for record in records))


def require_whole_log(wanted: int, kept: int) -> None:
    """Raise if the kernels wanted to print more words than were kept."""
    if wanted > kept:
        raise MemoryError(
            f"the kernels have run, but only a part of their output is shown, as it takes {wanted * WORD:,} "
            "bytes; print less, synchronise more often, or raise lc.settings.print_buffer_bytes"
        )


def fault(data: bytes) -> BaseException:
    record = next(_records(data))
    site = record.message.site
    return exception(record.message, describe(record.text, site and Site(site.position), record.thread))


def program_fault(record: Report) -> BaseException:
    """For a whole program, whose exceptions look like CPython's: the place is only a note."""
    error = exception(record.message, record.text)
    error.args = (record.text,) if record.text else ()
    error.add_note("\n".join(traceback_lines(record.message.site)))
    return error


def exception(message: Message, text: str) -> BaseException:
    cls = message.error or RuntimeError
    if cls is CompileError:
        return CompileError(text)
    error = cls.__new__(cls)  # the user's own constructor may take anything
    error.args = (Verbatim(text),)
    return error


class Verbatim(str):
    """`KeyError` shows the `repr` of its message."""

    __repr__ = str.__str__


def add_place(error: BaseException, site: Site | None, thread: tuple[int, int, int]) -> None:
    error.add_note("\n".join(traceback_lines(site, f"In thread {thread}.")))


def describe(text: str, site: Site | None, thread: tuple[int, int, int]) -> str:
    return Verbatim("\n".join([text, *traceback_lines(site, f"In thread {thread}.")]))
