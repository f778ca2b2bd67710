"""Files, processes, sockets and C libraries, for running kernels."""

from luisa_lang.extend import skip_arithmetic_checks
from luisa_lang.io.host import Host
from luisa_lang.io.operations import Block, Completed, Stat
from luisa_lang.io.requests import Request

__all__ = ["Block", "Completed", "Host", "Request", "Stat"]

skip_arithmetic_checks(__name__)
