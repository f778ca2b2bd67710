"""`python -m luisa_lang` lists the devices, and says why one cannot be used."""

from contextlib import suppress

from lowering.backends.interface import DeviceUnavailable
from luisa_lang import Device, __version__
from luisa_lang.runtime.driver import drivers


def _show(name: str) -> None:
    try:
        print(f"{name:8} {Device(name).description}")
    except DeviceUnavailable as reason:
        print(f"{name:8} unusable: {reason}")


def main() -> None:
    print(f"luisa-lang {__version__}")
    for kind, driver in sorted(drivers().items(), key=lambda item: item[1].is_numbered):
        names = [kind]
        with suppress(DeviceUnavailable):
            names = [f"{kind}:{index}" for index in range(driver.count())] if driver.is_numbered else names
        for name in names:
            _show(name)


if __name__ == "__main__":
    main()
