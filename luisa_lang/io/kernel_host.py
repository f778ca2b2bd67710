"""What a host is while a kernel is compiled."""

from typing import Any

from luisa_lang.extend import CallSite, Place, Symbolic, call, runs_natively
from luisa_lang.io import posting
from luisa_lang.io.arguments import Arguments
from luisa_lang.io.loans import ArrayUse
from luisa_lang.io.mail import mail
from luisa_lang.io.methods import HostMethods
from luisa_lang.io.requests import request_type
from luisa_lang.io.sites import RequestSite

runs_natively(__name__)


class KernelHost(HostMethods, Symbolic):
    type_name = "Host"

    def __init__(self, token: Place) -> None:
        self._token = token

    def describe(self) -> str:
        return "an io.Host"

    def _limit(self) -> int:
        return mail().heap_size

    def _request(self, name: str, result: Any, *args: Any, use: ArrayUse = ArrayUse.READ) -> Any:
        box, arguments = mail(), Arguments(args, use)
        for part in arguments.sent_ahead:
            call(posting.post_bytes, *part) if isinstance(part, tuple) else call(posting.post_strings, part)
        site = RequestSite(CallSite(), arguments.read, result, name, self._token)
        ticket = call(posting.post, *box.add_site(site, arguments))
        return request_type(result)._in_kernel_(ticket, born=0)
