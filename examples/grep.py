"""Prints what `grep -a -F -b -o` prints: each match of a fixed string, with its offset in bytes.

Run it with `python examples/grep.py PATTERN FILE...`. One kernel asks the host for a window of the file, and
another searches it with a thread for each byte: on the CPU, only a kernel without I/O runs in SIMD lanes.
With `--lz4` the files are LZ4 frames, which reach the device compressed.
"""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator

import numpy as np

import luisa_lang as lc
from luisa_lang import io

if __package__:
    from examples import unlz4
else:
    import unlz4

CPU_WINDOW, GPU_WINDOW = 1 << 28, 1 << 29  # bytes; large, since a launch with I/O can take milliseconds


@lc.kernel(heap_size=8192)
def load(host, path, offset, window, filled):
    filled[0] = host.read_into(bytes(path), window, offset).wait()


@lc.kernel
def search(text, pattern, starts, count):
    """It counts all matches, and records those that it has room for."""
    i, last = lc.dispatch_id().x, len(pattern) - 1
    if (text[i] == pattern[0]) & (text[i + last] == pattern[last]):
        for k in range(1, last):
            if text[i + k] != pattern[k]:
                return
        if (slot := lc.atomic_add(count, 0, 1)) < len(starts):
            starts[slot] = i


class Grep:
    def __init__(self, device: lc.Device, pattern: bytes, window: int | None = None) -> None:
        if not pattern or b"\n" in pattern:
            raise ValueError("the pattern must be one line, and not empty")
        self.device, self.pattern = device, device.from_numpy(np.frombuffer(pattern, np.uint8))
        self.step = window or (GPU_WINDOW if device.name.startswith("cuda") else CPU_WINDOW)
        self.reach = self.step + len(pattern) - 1  # windows overlap, so that no match falls between two
        self.starts = device.create_buffer(lc.i32, 1024)

    def in_file(self, path: str | os.PathLike[str]) -> Iterator[np.ndarray]:
        """The offsets of its matches, in order, a batch at a time."""
        return self._matches(self._windows(path))

    def in_lz4_file(self, path: str | os.PathLike[str]) -> Iterator[np.ndarray]:
        text = unlz4.decompress(self.device, np.fromfile(path, np.uint8))
        return self._matches(text[at : at + self.reach] for at in range(0, len(text), self.step))

    def _windows(self, path: str | os.PathLike[str]) -> Iterator[lc.Buffer[lc.u8]]:
        window, filled = self.device.create_buffer(lc.u8, self.reach), self.device.create_buffer(lc.i64, 1)
        # As a str, each path would have a kernel compiled for it.
        name = self.device.from_numpy(np.frombuffer(os.fsencode(path), np.uint8))
        with io.Host(read=[path]) as host:
            for offset in range(0, sys.maxsize, self.step):
                self.device.run(load(host, name, lc.i64(offset), window, filled).dispatch(1))
                yield (text := window[: filled[0]])
                if len(text) < self.reach:
                    return

    def _matches(self, windows: Iterable[lc.Buffer[lc.u8]]) -> Iterator[np.ndarray]:
        length, free = len(self.pattern), 0
        for number, text in enumerate(windows):
            offsets = self._search(text) + number * self.step
            if len(offsets := without_overlaps(offsets[offsets >= free], length)):
                free = offsets[-1] + length
                yield offsets

    def _search(self, text: lc.Buffer[lc.u8]) -> np.ndarray:
        count, threads = self.device.create_buffer(lc.i32, 1), max(0, len(text) - len(self.pattern) + 1)
        self.device.run(search(text, self.pattern, self.starts, count).dispatch(threads))
        if (found := int(count[0])) > len(self.starts):
            self.starts = self.device.create_buffer(lc.i32, 2 * found)
            return self._search(text)
        return np.sort(self.starts[:found].numpy()).astype(np.int64)


def without_overlaps(offsets: np.ndarray, length: int) -> np.ndarray:
    """As in grep, the search goes on from the end of a match."""
    if (np.diff(offsets) >= length).all():
        return offsets
    kept = [offsets[0]]
    for offset in offsets.tolist():
        if offset >= kept[-1] + length:
            kept.append(offset)
    return np.array(kept)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", metavar="PATTERN", type=os.fsencode)
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_argument("--lz4", action="store_true", help="search what the files decompress to")
    parser.add_argument("--device", help="cpu, cuda or python (default: cuda if it is usable, or else cpu)")
    options = parser.parse_args()
    try:
        grep = Grep(lc.Device(options.device), options.pattern)
    except (ValueError, lc.DeviceUnavailable) as error:
        parser.error(str(error))
    has_matched = has_failed = False
    for path in options.files:
        prefix = os.fsencode(path) + b":" if len(options.files) > 1 else b""
        try:
            for offsets in grep.in_lz4_file(path) if options.lz4 else grep.in_file(path):
                lines = [b"%b%d:%b\n" % (prefix, offset, options.pattern) for offset in offsets.tolist()]
                sys.stdout.buffer.write(b"".join(lines))
                has_matched = True
        except (ValueError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            print(f"{parser.prog}: {path}: {cause.splitlines()[0]}", file=sys.stderr)
            has_failed = True
    return 2 if has_failed else 0 if has_matched else 1


if __name__ == "__main__":
    sys.exit(main())
