"""The "python" device: CPython runs the kernel's own function, one thread at a time."""

from luisa_lang.runtime.devices.python.stream import PythonStream
from luisa_lang.runtime.driver import Driver


class PythonDriver(Driver):
    is_compiled = False

    def describe(self) -> str:
        return "CPython, one thread at a time"

    def create_stream(self) -> PythonStream:
        return PythonStream()


DRIVER = PythonDriver
