"""What every kind of device offers, and how the kinds are found."""

import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import ClassVar

from lowering.backends.interface import DeviceUnavailable
from luisa_lang.runtime.launch_queue import LaunchQueue
from luisa_lang.runtime.memory import HOST, AddressSpace
from luisa_lang.runtime.stream import Stream

BEST_GPU_RANK = 4


class Driver(ABC):
    """One open device. Its constructor raises `DeviceUnavailable` unless it can run a kernel."""

    preference: ClassVar[int] = 0
    """`lc.Device()` takes the usable kind with the highest."""
    is_numbered: ClassVar[bool] = False
    """Whether a machine may have several, which are then named as "cuda:1" is."""
    is_compiled: ClassVar[bool] = True
    """Otherwise it is slow, and a library runs its own kernels on the CPU instead."""
    gpu_rank = 0
    """`lc.Device("gpu")` takes the highest above 0."""
    space: AddressSpace = HOST

    def __init__(self, index: int) -> None:
        self.index = index

    @classmethod
    def count(cls) -> int:
        return 1

    @classmethod
    def find_space(cls, device: tuple[int, int], address: int | None) -> AddressSpace | None:
        """Where another library's array lies, given its DLPack device, if that is of this kind."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """The hardware."""

    @abstractmethod
    def create_stream(self) -> Stream: ...

    def wrap_stream(self, foreign: object) -> Stream | None:
        """A stream that puts its commands on another library's, if this device has such a thing."""
        return None

    def launch_queue(self) -> LaunchQueue | None:
        """For the compiled host code of `@lc.jit`. None if its kernels run on the host."""
        return None

    def rows_to_fill(self, width: int) -> int:
        """How many rows of so many threads keep all of the hardware busy."""
        return 1


@functools.cache
def drivers() -> dict[str, type[Driver]]:
    """All kinds of device. A module in `devices` has a `DRIVER` of its own name, or a dict of `DRIVERS`."""
    package = importlib.import_module(f"{__package__}.devices")
    found: dict[str, type[Driver]] = {}
    for name in sorted(info.name for info in pkgutil.iter_modules(package.__path__)):
        module = importlib.import_module(f"{package.__name__}.{name}")
        found |= getattr(module, "DRIVERS", None) or {name: module.DRIVER}
    return found


def open_driver(name: str) -> Driver:
    kind, colon, index = name.partition(":")
    driver = drivers().get(kind)
    if driver is None or (colon and not (driver.is_numbered and index.isdecimal())):
        *others, last = (f'"{key}"' for key in sorted([*drivers(), "gpu"]))
        names = f"{', '.join(others)} and {last}"
        raise ValueError(
            f'there is no device {name!r}; the devices are {names}. A second GPU is named as "cuda:1" is'
        )
    return driver(int(index or 0))


def default_name() -> str:
    *preferred, last = sorted(
        (name for name, driver in drivers().items() if driver.preference),
        key=lambda name: -drivers()[name].preference,
    )
    for name in preferred:
        with suppress(DeviceUnavailable):
            open_driver(name)
            return name
    return last


def best_gpu() -> str:
    ranks, reasons = {}, []
    for name in (name for name, driver in drivers().items() if driver.is_numbered):
        try:
            ranks[name] = open_driver(name).gpu_rank
        except DeviceUnavailable as reason:
            reasons.append(f"  {name}: {reason}")
        if ranks.get(name) == BEST_GPU_RANK:
            break
    if not ranks:
        raise DeviceUnavailable("\n".join(["no GPU is usable:", *reasons]))
    return max(ranks, key=ranks.__getitem__)


def space_for(device: tuple[int, int], address: int | None) -> AddressSpace | None:
    """Where another library's array lies, given its DLPack device. None if no driver can reach it."""
    return next(filter(None, (driver.find_space(device, address) for driver in drivers().values())), None)
