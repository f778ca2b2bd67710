"""Runs a script as `__main__`, in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
    "NUMBA_NUM_THREADS": "2",
}


def run_script(folder, script):
    path, text = folder / "main.py", textwrap.dedent(script)
    if not path.exists() or path.read_text() != text:  # Numba's cache looks at the time
        path.write_text(text)
    command = [sys.executable, "-B", path.name]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
