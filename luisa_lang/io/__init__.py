"""Files, processes, sockets and C libraries, for running kernels."""

from bytecode_frontend.markers import bounds_its_numbers
from luisa_lang.io.host import Host
from luisa_lang.io.operations import Block, Completed, Stat
from luisa_lang.io.requests import Request

__all__ = ["Block", "Completed", "Host", "Request", "Stat"]

bounds_its_numbers(__name__)
