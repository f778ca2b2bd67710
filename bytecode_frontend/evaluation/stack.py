"""The decoder's operations that only move values about, and so are the same in a kernel and on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from bytecode_frontend.decoding.decoder import NULL
from bytecode_frontend.evaluation import matching


class Stack(ABC):
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()

    @abstractmethod
    def items_of(self, iterable: object) -> list[Any]: ...

    @abstractmethod
    def invoke(self, function: object, args: list[object], keywords: dict[str, object]) -> Any: ...

    def push(self, value: object) -> None:
        self.stack.append(value)

    def take(self, count: int) -> list[Any]:
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def apply(self, function: Callable[..., Any], count: int) -> None:
        self.push(function(*self.take(count)))

    def do_const(self, value: object) -> None:
        self.stack.append(value)

    def do_pop(self, _: None) -> None:
        self.stack.pop()

    def do_copy(self, depth: int) -> None:
        self.push(self.stack[-depth])

    def do_swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def do_build_tuple(self, count: int) -> None:
        self.push(tuple(self.take(count)))

    def do_build_slice(self, count: int) -> None:
        self.apply(slice, count)

    def do_to_tuple(self, _: None) -> None:
        self.apply(tuple, 1)

    def do_assertion_error(self, _: None) -> None:
        self.push(AssertionError)

    def do_match_sequence(self, _: None) -> None:
        self.push(matching.is_sequence(self.stack[-1]))

    def do_match_mapping(self, _: None) -> None:
        self.push(matching.is_mapping(self.stack[-1]))

    def do_match_keys(self, _: None) -> None:
        self.push(matching.values_for(*self.stack[-2:]))

    def do_keywords(self, names: tuple[str, ...] | None) -> None:
        self._keywords = names or self.stack.pop()

    def do_call(self, count: int) -> None:
        names, self._keywords = self._keywords, ()
        keywords = dict(zip(names, self.take(len(names)), strict=True)) if names else {}
        self._call(self.take(count - len(names)), keywords)

    def do_call_spread(self, has_keywords: bool) -> None:
        keywords = self.stack.pop() if has_keywords else NULL
        self._call(self.items_of(self.stack.pop()), {} if keywords is NULL else keywords)

    def _call(self, args: list[object], keywords: dict[str, object]) -> None:
        function, *args = [value for value in self.take(2) if value is not NULL] + args
        self.push(self.invoke(function, args, keywords))
