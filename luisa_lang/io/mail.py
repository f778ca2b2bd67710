"""A kernel's mailbox while it is compiled."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import current
from bytecode_frontend.values.places import Storage
from lowering.ir.nodes import Region, Space
from luisa_lang.io import wire
from luisa_lang.io.arguments import Arguments
from luisa_lang.io.server import Server
from luisa_lang.io.sites import Asking, Call, Question
from luisa_lang.runtime.resources import LaunchContext, LaunchResource
from luisa_lang.types.strided import words_of

runs_natively(__name__)


class Mail(LaunchResource):
    purpose = "an io.Host"

    def __init__(self) -> None:
        self.regions = (
            Storage(Space.GLOBAL, "mailbox", is_owned=True),
            Storage(Space.GLOBAL, "tickets", is_owned=True),
        )
        self.box: Any = words_of(self.regions[0])
        self.own: Any = words_of(self.regions[1])
        self._sites: dict[int, Call | Asking] = {}
        self._lends = False

    def _add(self, site: Call | Asking, arguments: Arguments) -> tuple[int, tuple[Any, ...]]:
        self._sites[number := wire.MORE + 1 + len(self._sites)] = site
        self._lends |= arguments.lends
        return number, tuple(arguments.words)

    def call(self, host: Region, name: str, result: Any, arguments: Arguments) -> tuple[int, tuple[Any, ...]]:
        """What to post."""
        return self._add(Call(current().builder.site, arguments.read, result, name, host), arguments)

    def question(
        self, question: Question, result: Any, ticket: Any, timeout: Any
    ) -> tuple[int, tuple[Any, ...]]:
        arguments = Arguments((ticket, timeout))
        return self._add(Asking(current().builder.site, arguments.read, result, question), arguments)

    def open(self, launch: LaunchContext) -> list[int]:
        return Server(launch, self._sites, self._lends).addresses


def mail() -> Mail:
    found = current().facility(Mail)
    current().require_inlining()
    return found
