"""Saves state in a file that is either whole, or refused when it is loaded."""

import io
import os
import pickle
import uuid
from pathlib import Path
from typing import Any

from luisa_lang.extend import noun, require_host
from luisa_lang.fields.sealing import sealed, unsealed
from luisa_lang.language import Device

_PROTOCOL = 5


class _Pickler(pickle.Pickler):
    """Keeps the devices apart, so that loading can replace them."""

    def persistent_id(self, value: Any) -> str | None:
        return value.name if isinstance(value, Device) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: memoryview, device: Device | None) -> None:
        super().__init__(io.BytesIO(data))
        self._device, self._opened = device, dict[str, Device]()

    def persistent_load(self, name: str) -> Device:
        if name not in self._opened:
            self._opened[name] = self._device or Device(name)
        return self._opened[name]


def save(path: str | os.PathLike[str], state: object) -> None:
    """Writes fields and all else that can be pickled. If that fails, an older file stays as it was."""
    require_host()
    target, data = Path(path).resolve(), io.BytesIO()
    _Pickler(data, _PROTOCOL).dump(state)
    partial = target.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            file.writelines(sealed(data.getbuffer()))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], device: Device | None = None) -> Any:
    """What `save` wrote, on `device` or else on devices of the same names. It can run code, as pickles do."""
    require_host()
    if not isinstance(device, Device | None):
        raise TypeError(f"state is loaded to an lc.Device, not to {noun(device)}")
    return _Unpickler(unsealed(Path(path).read_bytes(), f"the file {os.fspath(path)!r}"), device).load()
