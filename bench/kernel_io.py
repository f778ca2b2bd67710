"""A request's round trip, and grep beside GNU grep."""

import subprocess
import time
from pathlib import Path

import numpy as np

import luisa_lang as lc
from bench.run import Run
from examples.grep import Grep
from luisa_lang import io

FILE_BYTES = 1 << 32
PATTERNS = (b"kernel", b"the quick brown fox jumps over")

_PIECE = 1 << 26
_LETTERS = b"etaoinshrdlcumwfgypbvkjxqz"  # most frequent first


@lc.kernel
def ask_the_time(host, count, last):
    for _ in range(count):
        last[0] = host.time().wait()


def round_trips(device: lc.Device, host: io.Host, count: int) -> Run:
    last = device.create_buffer(lc.f64, 1)
    return Run(lambda: device.run(ask_the_time(host, lc.i32(count), last).dispatch(1)))


@lc.kernel
def keep(value, last):
    last[0] = value


def relaunches(device: lc.Device, count: int) -> Run:
    """What a program without I/O does: its kernel ends, and the host starts another with the answer."""
    last = device.create_buffer(lc.f64, 1)
    return Run(lambda: [device.run(keep(lc.f64(time.time()), last).dispatch(1)) for _ in range(count)])


def write_text(path: Path, size: int = FILE_BYTES) -> None:
    """Lines of about 70 bytes of made-up words, with each pattern planted once in 256 KiB."""
    rng, weights = np.random.default_rng(0), 1 / np.arange(3, 3 + len(_LETTERS))
    weights = np.append(weights / weights.sum() * 0.82, [0.166, 0.014])
    piece = rng.choice(np.frombuffer(_LETTERS + b" \n", np.uint8), min(size, _PIECE), p=weights)
    for pattern in PATTERNS:
        for at in rng.integers(len(piece) - len(pattern), size=len(piece) >> 18):
            piece[at : at + len(pattern)] = list(pattern)
    with path.open("wb") as file:
        for _ in range(size // len(piece)):
            file.write(piece)


def greps(device: lc.Device, path: Path, pattern: bytes) -> tuple[Run, Run]:
    """Ours and GNU grep. Both give the text that grep prints."""

    def ours() -> bytes:
        batches = Grep(device, pattern).in_file(path)
        return b"".join(b"%d:%b\n" % (offset, pattern) for batch in batches for offset in batch.tolist())

    def theirs() -> bytes:
        # The C locale is its fastest, and it would stop at the first match if its output were thrown away.
        command = ["env", "LC_ALL=C", "grep", "-a", "-F", "-b", "-o", pattern.decode(), str(path)]
        return subprocess.run(command, capture_output=True, check=True).stdout

    return Run(ours), Run(theirs)
