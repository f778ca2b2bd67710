"""A kernel's mailbox while it is compiled."""

from typing import Any

from luisa_lang.extend import CallSite, LaunchContext, LaunchResource, runs_natively
from luisa_lang.io import wire
from luisa_lang.io.arguments import Arguments
from luisa_lang.io.server import Server
from luisa_lang.io.sites import QuerySite, RequestQuery, RequestSite

runs_natively(__name__)


class Mail(LaunchResource):
    purpose, region_names = "an io.Host", ("mailbox", "tickets")

    def __init__(self) -> None:
        super().__init__()
        self.box, self.own = self.words(0), self.words(1)
        self._sites: dict[int, RequestSite | QuerySite] = {}
        self._lends = False

    def add_site(self, site: RequestSite | QuerySite, arguments: Arguments) -> tuple[int, tuple[Any, ...]]:
        """Gives the number of the site and the words to send, for `posting.post`."""
        self._sites[number := wire.MORE + 1 + len(self._sites)] = site
        self._lends |= arguments.lends
        return number, tuple(arguments.words)

    def question(
        self, question: RequestQuery, result: Any, ticket: Any, timeout: Any
    ) -> tuple[int, tuple[Any, ...]]:
        arguments = Arguments((ticket, timeout))
        return self.add_site(QuerySite(CallSite(), arguments.read, result, question), arguments)

    def open(self, launch: LaunchContext) -> list[int]:
        if self._lends:
            launch.prepare_spans()
        return Server(launch, self._sites, self.heap_size).addresses


def mail() -> Mail:
    return Mail.current(inlined=True)
