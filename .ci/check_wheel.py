"""Builds the wheel, installs it in a temporary folder, and renders a picture there with the example."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
CHECK_PICTURE = """
from PIL import Image
picture = Image.open("cornell_box.png")
assert (picture.format, picture.size) == ("PNG", (64, 64))
assert all(darkest < 64 < 192 < brightest for darkest, brightest in picture.getextrema())
"""


def check(folder: Path) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, check=True)

    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(python, "-I", "-m", "pip", "install", "--quiet", "--no-compile", f"{wheel}[examples]")
    shutil.copy(CHECKOUT / "examples" / "path_tracer.py", folder)
    # With -I, nothing can come from the checkout through PYTHONPATH.
    run(python, "-I", "-m", "luisa_lang")
    run(python, "-I", "path_tracer.py", "--size=64", "--samples=16")
    run(python, "-I", "-c", CHECK_PICTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary))
