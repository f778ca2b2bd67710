"""The grep example, against `grep -a -F -b -o` and against `re`."""

import os
import random
import re
import subprocess
import sys

import pytest

import luisa_lang as lc
from examples.grep import Grep
from tests.support.lz4_frames import DEFAULT, TEXT
from tests.support.scripts import ENVIRONMENT, ROOT

FILES = {
    "empty": b"",
    "short": b"a",
    "binary": b"\0ab\xff\0\0aba\x80" * 9 + "é".encode(),
    "crlf": b"ab\r\n\r\nabab\rab\r\n" * 7,
    "utf-8 é": "héllo abé, 日本語 ééé\n".encode() * 5,
    "overlapping": b"a" * 75 + b"bababa" * 9,
}
PATTERNS = [b"a", b"ab", b"aba", b"aaaaa", b"b\r", b"\xff", "é".encode(), "本語".encode(), b"absent"]


def offsets(batches):
    return [offset for batch in batches for offset in batch.tolist()]


def expected(pattern, data):
    return [match.start() for match in re.finditer(re.escape(pattern), data)]


def system_grep(*arguments):
    command = ["grep", "-a", "-F", "-b", "-o", *arguments]
    return subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True)


@pytest.fixture
def paths(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    return [tmp_path / name for name in FILES]


@pytest.mark.waits
def test_it_finds_what_grep_finds(device, paths):
    for pattern in PATTERNS:
        grep = Grep(device, pattern, window=32)
        for path in paths:
            lines = system_grep(pattern, path).stdout.split(b"\n")[:-1]
            assert offsets(grep.in_file(path)) == [int(line.split(b":")[0]) for line in lines]


@pytest.mark.slow
@pytest.mark.waits
def test_matches_across_windows(compiled_device, tmp_path):
    rng, path = random.Random(0), tmp_path / "text"
    for _ in range(60):
        pattern = bytes(rng.choices(b"ab", k=rng.randint(1, 6)))
        path.write_bytes(data := bytes(rng.choices(b"aab", k=rng.randint(0, 40))))
        grep = Grep(compiled_device, pattern, window=rng.randint(1, 9))
        assert offsets(grep.in_file(path)) == expected(pattern, data)


@pytest.mark.slow
@pytest.mark.waits
def test_many_matches_and_the_borders_of_the_hosts_reads(compiled_device, tmp_path):
    data = bytearray(b"needle " * 5000 + bytes(17 << 20))
    for border in range(1 << 20, len(data) - 6, 1 << 20):
        data[border - 3 : border + 3] = b"needle"
    (path := tmp_path / "text").write_bytes(data)
    assert offsets(Grep(compiled_device, b"needle").in_file(path)) == expected(b"needle", data)


@pytest.mark.slow
def test_a_compressed_file(compiled_device, tmp_path):
    (path := tmp_path / "text.lz4").write_bytes(DEFAULT * 2)
    grep = Grep(compiled_device, b"so much", window=37)
    assert offsets(grep.in_lz4_file(path)) == expected(b"so much", TEXT * 2)


@pytest.mark.parametrize("pattern", [b"", b"two\nlines"])
def test_patterns_that_it_refuses(pattern):
    with pytest.raises(ValueError, match="one line"):
        Grep(lc.Device("cpu"), pattern)


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "missing"), [("é", []), ("ab", ["/no/such/file"]), ("absent", [])])
def test_the_command(paths, pattern, missing):
    arguments = [pattern, *missing, *paths]
    command = [sys.executable, ROOT / "examples" / "grep.py", *arguments]
    ours, theirs = subprocess.run(command, env=ENVIRONMENT, capture_output=True), system_grep(*arguments)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr.replace(b"grep:", b"grep.py:")
