"""Which peers can run here."""

import functools
import re
import shutil
import subprocess
import sys
from importlib import metadata

_distributions = functools.cache(metadata.packages_distributions)

_DRJIT_TRIAL = "import drjit.llvm; print(drjit.llvm.Float(1, 2) + 1)"


@functools.cache
def installed_version(package: str) -> str | None:
    """By the name that is imported, since CuPy's distribution has a name for each CUDA."""
    if package == "ispc":
        return _ispc_version()
    names = _distributions().get(package)
    if not names or (package == "drjit" and not _drjit_runs()):
        return None
    return metadata.version(names[0])


def _ispc_version() -> str | None:
    if not (shutil.which("ispc") and shutil.which("cc")):
        return None
    banner = subprocess.run(["ispc", "--version"], capture_output=True, text=True, check=True).stdout
    return re.findall(r"\d+\.\d+\.\d+", banner)[0]


def _drjit_runs() -> bool:
    """It loads the system's LLVM, and aborts the process if that is too old."""
    return subprocess.run([sys.executable, "-c", _DRJIT_TRIAL], capture_output=True).returncode == 0
