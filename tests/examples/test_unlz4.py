"""The LZ4 example: what the `lz4` tool writes, what only the format allows, and damaged input."""

import os
import random
import shutil
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import luisa_lang as lc
from examples import unlz4
from tests.support.lz4_frames import (
    ALL_CHECKS,
    DEFAULT,
    EMPTY,
    LEGACY,
    NO_CHECKS,
    SKIPPABLE,
    STORED,
    TEXT,
    WITH_DICTIONARY,
)
from tests.support.scripts import ENVIRONMENT

INDEPENDENT, LINKED = b"\x60\x40", b"\x40\x40"
HELLO, HELLO_AGAIN = b"\x50hello", b"\x01\x05\x00\x10!"


def frame(descriptor, *blocks):
    """A frame that the tool would not write. A block is compressed bytes, or a string to store."""
    check = unlz4.xxhash32(np.frombuffer(descriptor, np.uint8), 0, len(descriptor)) >> 8 & 255
    packed = b"\x04\x22\x4d\x18" + descriptor + bytes([int(check)])
    for block in blocks:
        stored = isinstance(block, str)
        packed += struct.pack("<I", len(block) | stored << 31) + (block.encode() if stored else block)
    return packed + bytes(4)


def sized(size, *blocks):
    return frame(b"\x68\x40" + struct.pack("<Q", size), *blocks)


def flip(packed, at, bits=1):
    changed = bytearray(packed)
    changed[at] ^= bits
    return bytes(changed)


def unpack(device, packed):
    return unlz4.decompress(device, packed).numpy().tobytes()


def mixture(size, seed=0):
    """Words, runs of every short period, and stretches of noise that fill whole blocks."""
    rng, data = random.Random(seed), bytearray()
    words = [rng.randbytes(rng.randint(1, 12)) for _ in range(300)]
    while len(data) < size:
        data += b" ".join(rng.choices(words, k=20_000))
        for period in range(1, 70):
            data += rng.randbytes(period) * rng.randint(1, 40)
        data += rng.randbytes(140_000)
    return bytes(data[:size])


@pytest.fixture
def lz4(tmp_path):
    if not shutil.which("lz4"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the lz4 tool")

    def compress(data, options=""):
        path = tmp_path / "plain"  # the tool does not know the size of a pipe
        path.write_bytes(data)
        return subprocess.run(["lz4", "-c", *options.split(), path], capture_output=True, check=True).stdout

    return compress


GOOD = {
    "default": (DEFAULT, TEXT),
    "all checks": (ALL_CHECKS, TEXT),
    "no checks": (NO_CHECKS, TEXT),
    "empty": (EMPTY, b""),
    "stored": (STORED, b"no repeats"),
    "only skippable": (SKIPPABLE, b""),
    "several": (SKIPPABLE + STORED + EMPTY + SKIPPABLE + ALL_CHECKS + SKIPPABLE, b"no repeats" + TEXT),
    "short and empty blocks": (frame(INDEPENDENT, HELLO, "", b"\0", ", ", HELLO), b"hello, hello"),
    "linked": (STORED + frame(LINKED, "hello", "", HELLO_AGAIN) * 2, b"no repeats" + b"hellohello!" * 2),
}

BAD = {
    "no bytes": (b"", "truncated magic number"),
    "other format": (b"plain text", "no LZ4 magic number at offset 0"),
    "trailing bytes": (DEFAULT + b"junk", f"no LZ4 magic number at offset {len(DEFAULT)}"),
    "legacy": (LEGACY, "legacy format"),
    "named dictionary": (frame(b"\x61\x40abcd", HELLO), "needs a dictionary"),
    "unnamed dictionary": (WITH_DICTIONARY, "bad match.*dictionary"),
    "version": (frame(b"\xa0\x40"), "unknown version"),
    "reserved flag": (frame(b"\x62\x40"), "unknown version, flag"),
    "block size code": (frame(b"\x60\x30"), "unknown .* block size"),
    "header checksum": (flip(DEFAULT, 6), "checksum of the header"),
    "block checksum": (flip(ALL_CHECKS, 25), "checksum of the block at offset 19"),
    "content checksum": (STORED + flip(DEFAULT, 25), f"content checksum .* offset {len(STORED)}"),
    "small content size": (sized(4, HELLO), "wrong content size"),
    "huge content size": (sized(2**62, HELLO), "wrong content size"),
    "greatest content size": (sized(2**64 - 1, HELLO), "wrong content size"),
    "long skippable": (flip(SKIPPABLE, 7, 255), "truncated skippable frame"),
    "long block": (flip(DEFAULT, 10, 127), "longer than its frame allows"),
    "long literals": (frame(INDEPENDENT, b"\x60hello"), "truncated literals"),
    "endless length": (frame(INDEPENDENT, b"\xf0\xff\xff"), "truncated length"),
    "long match": (frame(INDEPENDENT, b"\x1fa\x01\x00" + b"\xff" * 257 + b"\0\0"), "expands to more"),
    "half a distance": (frame(INDEPENDENT, HELLO + b"\x01"), "truncated match"),
    "ends in a match": (frame(INDEPENDENT, HELLO + b"\x01\x00"), "truncated sequence"),
    "distance of zero": (frame(INDEPENDENT, HELLO + b"\x00\x00\0"), "bad match"),
    "match before the start": (frame(INDEPENDENT, HELLO + b"\x06\x00\0"), "bad match"),
    "match in another block": (frame(INDEPENDENT, HELLO, HELLO_AGAIN), "bad match"),
    "match in another frame": (STORED + frame(LINKED, HELLO_AGAIN), "bad match"),
}


@pytest.mark.parametrize("case", GOOD)
def test_small_frames(device, case):
    packed, expected = GOOD[case]
    assert unpack(device, packed) == expected


@pytest.mark.parametrize("case", BAD)
def test_an_error_names_its_cause_and_the_device_stays_usable(device, case):
    packed, message = BAD[case]
    with pytest.raises(ValueError, match=message):
        unpack(device, packed)
    assert unpack(device, STORED) == b"no repeats"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["python", "cpu"])
def test_the_way_of_a_gpu_gives_the_same_without_races(name):
    real = lc.Device(name)
    gpu = SimpleNamespace(
        name="cuda", run=real.run, from_numpy=real.from_numpy, create_buffer=real.create_buffer
    )
    for packed, expected in (GOOD[case] for case in ("several", "linked", "no checks", "empty")):
        assert unpack(gpu, packed) == expected
    for packed, message in (BAD[case] for case in ("content checksum", "match in another block")):
        with pytest.raises(ValueError, match=message):
            unpack(gpu, packed)


def test_a_mapped_file_becomes_a_buffer_of_bytes(device, tmp_path):
    (tmp_path / "in.lz4").write_bytes(DEFAULT)
    out = unlz4.decompress(device, np.memmap(tmp_path / "in.lz4", np.uint8, "r"))
    assert isinstance(out, lc.Buffer) and out.element is lc.u8
    assert out.numpy().tobytes() == TEXT


def test_every_truncation_is_noticed(compiled_device):
    for size in range(len(ALL_CHECKS)):
        with pytest.raises(ValueError, match="truncated"):
            unpack(compiled_device, ALL_CHECKS[:size])


def check_damage(device, packed, expected, trials):
    """Damage may be harmless, as when a match moves to equal bytes. Without checksums, `expected` is None."""
    rng, noticed = random.Random(1), 0
    for _ in range(trials):
        damaged = packed
        for _ in range(rng.randint(1, 3)):
            damaged = flip(damaged, rng.randrange(len(packed)), rng.randint(1, 255))
        try:
            out = unpack(device, damaged)
        except ValueError as error:
            assert " at offset " in str(error)
            noticed += 1
        else:
            assert len(out) < 255 * len(packed) if expected is None else out == expected
    assert noticed


@pytest.mark.parametrize(
    ("packed", "expected"), [(DEFAULT, TEXT), (ALL_CHECKS, TEXT), (NO_CHECKS, None)], ids=range(3)
)
def test_damage_to_small_frames(compiled_device, packed, expected):
    check_damage(compiled_device, packed, expected, 40)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-B4", "-B4 -BD", "-B4 -BX --no-frame-crc", "-B4 -BD --no-frame-crc"])
def test_damage_to_many_blocks(compiled_device, lz4, options):
    data = mixture(200_000)
    is_checked = "-BX" in options or "--no-frame-crc" not in options
    check_damage(compiled_device, lz4(data, options), data if is_checked else None, 100)


@pytest.mark.parametrize(
    "options", ["", "-B4", "-B5 -BX", "-B4 -BD", "-B4 -9 --content-size", "-B5 -BD -BX -9 --no-frame-crc"]
)
def test_what_the_tool_writes(compiled_device, lz4, options):
    data = mixture(700_001)
    assert unpack(compiled_device, lz4(data, options)) == data


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-B6", "-B6 -BD", "-B7 -BX", "-B7 -BD"])
def test_several_large_blocks(compiled_device, lz4, options):
    data = mixture(4_500_000) + bytes(5_000_000)
    assert unpack(compiled_device, lz4(data, options)) == data


def test_sizes_around_a_step_of_the_hash_and_a_block(compiled_device, lz4):
    # lz4 1.9.4 fails to compress 65,535 bytes with -B4.
    parts = [mixture(size, size) for size in (*range(21), 31, 32, 33, 65_520, 65_536, 65_537)]
    packed = b"".join(lz4(part, "-B4 -BX --content-size") for part in parts)
    assert unpack(compiled_device, packed) == b"".join(parts)


@pytest.mark.slow
def test_the_script_writes_the_contents(compiled_device, tmp_path):
    (tmp_path / "in.lz4").write_bytes(DEFAULT)
    command = [sys.executable, unlz4.__file__, "in.lz4", "out", f"--device={compiled_device.name}"]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (tmp_path / "out").read_bytes() == TEXT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cut.lz4 out", "truncated block at offset 11"),
        ("missing.lz4 out", "missing.lz4"),
        ("in.lz4 nowhere/out", "nowhere"),
        ("in.lz4 out --device=abacus", '"cpu"'),
        ("in.lz4 out --device=vulkan:99", "vulkan"),
    ],
)
def test_the_script_fails_in_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    (tmp_path / "in.lz4").write_bytes(DEFAULT)
    (tmp_path / "cut.lz4").write_bytes(DEFAULT[:30])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["unlz4.py", *arguments.split()])
    with pytest.raises(SystemExit) as stop:
        unlz4.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1 and message in line
    assert not (tmp_path / "out").exists()
