"""The C++ back end, which only exports."""

from collections.abc import Sequence
from typing import Never

from lowering.backends.cpp import source
from lowering.backends.exports import Export
from lowering.backends.interface import Backend


class CppBackend(Backend[Never]):
    format = "cpp"
    header = staticmethod(source.header)

    def check(self, export: Export) -> None:
        source.source([export])

    def export(self, exports: Sequence[Export]) -> str:
        return source.source(exports)


BACKEND = CppBackend()
