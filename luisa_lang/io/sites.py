"""What the host knows of each place where a kernel posts a message. Only run-time values are sent."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lowering.ir.nodes import Region, Site


class Question(enum.Enum):
    RESULT = enum.auto()
    ERROR = enum.auto()
    DONE = enum.auto()


class Message(NamedTuple):
    words: Iterator[int]
    strings: Iterator[bytearray]  # those that the thread has sent ahead
    span: Callable[..., Any]  # see `Server._span`


Reader = Callable[[Message], Any]
"""Gives an argument. It takes from the message what its sender has put there."""


@dataclass
class Call:
    site: Site | None
    read: Reader
    result: Any
    name: str
    host: Region  # see `Host._line`


@dataclass
class Asking:
    site: Site | None
    read: Reader  # gives the request's ticket and the timeout
    result: Any
    question: Question
