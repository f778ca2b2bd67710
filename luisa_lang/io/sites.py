"""What the host knows of each place where a kernel posts a message. Only run-time values are sent."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from luisa_lang.extend import CallSite, LaunchContext, Place


class RequestQuery(enum.Enum):
    RESULT = enum.auto()
    ERROR = enum.auto()
    DONE = enum.auto()


class ReceivedMessage(NamedTuple):
    words: Iterator[int]
    strings: Iterator[bytearray]  # those that the thread has sent ahead
    launch: LaunchContext


Reader = Callable[[ReceivedMessage], Any]
"""Gives an argument. It takes from the message what its sender has put there."""


@dataclass
class RequestSite:
    site: CallSite
    read: Reader
    result: Any
    name: str
    host: Place  # see `LaunchContext.token`


@dataclass
class QuerySite:
    site: CallSite
    read: Reader  # gives the request's ticket and the timeout
    result: Any
    question: RequestQuery
