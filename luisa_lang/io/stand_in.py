"""What a host is while a kernel is compiled."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic
from lowering.ir.nodes import Region
from luisa_lang.io import posting
from luisa_lang.io.arguments import Arguments
from luisa_lang.io.mail import mail
from luisa_lang.io.methods import Methods
from luisa_lang.io.requests import request_type
from luisa_lang.io.spans import Use

runs_natively(__name__)


class KernelHost(Methods, Symbolic):
    type_name = "Host"

    def __init__(self, line: Region) -> None:
        self._line = line

    def describe(self) -> str:
        return "an io.Host"

    def _limit(self) -> int:
        return evaluator().options.heap_size

    def _request(self, name: str, result: Any, *args: Any, use: Use = Use.READ) -> Any:
        box, call, arguments = mail(), evaluator().call, Arguments(args, use)
        for part in arguments.sent_ahead:
            call(posting.post_bytes, *part) if isinstance(part, tuple) else call(posting.post_strings, part)
        ticket = call(posting.post, *box.call(self._line, name, result, arguments))
        return request_type(result)._in_kernel_(ticket, born=0)
