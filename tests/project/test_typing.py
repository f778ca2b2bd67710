"""What type checkers see. `python -m tests.project.test_typing` rewrites the stub of the swizzles."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from luisa_lang.types.swizzles import POSITIONS

ROOT = Path(__file__).parents[2]
STUB = ROOT / "luisa_lang" / "types" / "swizzles.pyi"

STUB_HEAD = """\
# Written by `python -m tests.project.test_typing`.
from typing import Any, Generic, Literal, TypeVar

from luisa_lang.types.vector import Vector

_T = TypeVar("_T")
_N = TypeVar("_N")

POSITIONS: dict[str, tuple[int, ...]]

class _One:
    def __get__(self, vector: Swizzles[_T], owner: type | None = None) -> _T: ...
    def __set__(self, vector: Swizzles[Any], value: float) -> None: ...

class _Several(Generic[_N]):
    def __get__(self, vector: Swizzles[_T], owner: type | None = None) -> Vector[_T, _N]: ...
    def __set__(self, vector: Swizzles[Any], value: Vector[Any, _N] | tuple[float, ...] | float) -> None: ...

_1: _One
_2: _Several[Literal[2]]
_3: _Several[Literal[3]]
_4: _Several[Literal[4]]

# fmt: off
class Swizzles(Generic[_T]):
"""


def stub():
    lines = []
    for length in range(1, 5):
        names = " ".join(name for name in POSITIONS if len(name) == length)
        for row in textwrap.wrap(names, 16 * (length + 1) - 1 if length < 4 else 69):
            lines.append(f"    {' = '.join(row.split())} = _{length}\n")
    return STUB_HEAD + "".join(lines)


def test_the_stub_is_current():
    assert STUB.read_text() == stub()


def test_the_packages_declare_their_types():
    for package in ("luisa_lang", "bytecode_frontend", "lowering"):
        assert (ROOT / package / "py.typed").exists()


ACCEPTED = """
from typing import Literal, assert_type

import luisa_lang as lc


@lc.struct
class Body:
    position: lc.float3
    mass: lc.float = 1.0
    cells: lc.Array[lc.int, Literal[4]] = lc.Array[lc.int, Literal[4]]()

    @lc.func
    def momentum(self, velocity: lc.float3) -> lc.float3:
        return self.mass * velocity


@lc.kernel
def step(bodies: lc.Buffer[Body], out: lc.Buffer[lc.float3], m: lc.float3x3) -> None:
    i = lc.dispatch_id().x
    v, cell, body = lc.float3(1, 2, 3), lc.dispatch_id(), Body(lc.float3(), 2)
    assert_type(i, lc.int)
    assert_type(v.x, lc.float)
    assert_type(v.xyz, lc.float3)
    assert_type(v.bgr.xxyy, lc.float4)
    assert_type(cell.yx, lc.int2)
    assert_type(v[i], lc.float)
    assert_type(-v * 2 + cell, lc.float3)
    assert_type(cell // 2 + (1, 2, 3), lc.int3)
    assert_type(0.5 * cell, lc.float3)
    assert_type(cell / 2, lc.float3)
    assert_type((v < 1) & (v != 0), lc.bool3)
    assert_type(m @ v, lc.float3)
    assert_type(m * m * 2, lc.float3x3)
    assert_type(m[0], lc.float3)
    assert_type(m[0, 1], lc.float)
    assert_type(lc.inverse(lc.transpose(m)), lc.float3x3)
    assert_type(lc.svd(m)[1], lc.float3)
    assert_type(lc.sin(cell), lc.float3)
    assert_type(lc.sqrt(i), lc.float)
    assert_type(lc.max(0, v), lc.float3)
    assert_type(lc.min(i, 3), lc.int)
    assert_type(lc.clamp(v, 0, 1), lc.float3)
    assert_type(lc.where(v > 1, 0, v), lc.float3)
    assert_type(lc.lerp(v, v, 0.5), lc.float3)
    assert_type(lc.dot(v, lc.normalize(lc.cross(v, v))), lc.float)
    assert_type(lc.any(lc.isnan(v)), lc.bool)
    assert_type(lc.Random(1, i).uniform(), lc.float)
    assert_type(body.cells[i], lc.int)
    v.xz += (10, 20)
    v.y = 1
    v *= 0.5
    out[i] = body.momentum(v)
"""

REFUSED = {
    "v.xq": "attr-defined",
    "v + v.xy": "arg-type",
    "lc.float2x2() @ v": "operator",
    "v.xy = v": "assignment",
    "lc.normalize(1.0)": "arg-type",
    "Body(1.0)": "arg-type",
    "Body(v).speed": "attr-defined",
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """`errors[file]` lists the lines and codes of mypy's errors. One run checks all the files."""
    pytest.importorskip("mypy")
    folder = tmp_path_factory.mktemp("typing")
    (folder / "accepted.py").write_text(ACCEPTED)
    head = "import luisa_lang as lc; from accepted import Body; v = lc.float3()"
    (folder / "refused.py").write_text("\n".join([head, *REFUSED]))
    files = [ROOT / "examples" / "path_tracer.py", folder / "accepted.py", folder / "refused.py"]
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        *files,
    ]  # as the linter runs it, so they share a cache
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "checked 3 source files" in run.stdout, run.stdout + run.stderr
    found = re.findall(r"(\w+\.py):(\d+): error: (.*) \[([\w-]+)\]$", run.stdout, re.MULTILINE)
    return {
        file.name: [(int(n), code, why) for at, n, why, code in found if at == file.name] for file in files
    }


@pytest.mark.slow
def test_mypy_accepts_the_path_tracer(errors):
    assert errors["path_tracer.py"] == []


@pytest.mark.slow
def test_mypy_infers_the_types_of_results(errors):
    assert errors["accepted.py"] == []


@pytest.mark.slow
def test_mypy_finds_mistakes(errors):
    assert [error[:2] for error in errors["refused.py"]] == list(enumerate(REFUSED.values(), start=2))


if __name__ == "__main__":
    STUB.write_text(stub())
