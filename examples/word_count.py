"""Prints the most frequent words of a file. White space separates words, and the case of A to Z is ignored.

Run it with `python examples/word_count.py FILE`. The threads take turns at the bytes. One that meets the
start of a word makes a string of it, and counts it in a map that all threads share.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import luisa_lang as lc

LONGEST = 64  # bytes in a word
THREADS = 1 << 16  # each has a heap, so their number does not grow with the text


def is_space(byte):
    return byte == 32 or 9 <= byte <= 13


@lc.kernel(heap_size=4 * LONGEST)
def count(text, counts):
    for start in range(lc.dispatch_id().x, len(text), lc.dispatch_size().x):
        if is_space(text[start]) or (start > 0 and not is_space(text[start - 1])):
            continue
        end = start
        while end < len(text) and not is_space(text[end]):
            end += 1
        if end - start > LONGEST:
            raise ValueError(f"the word at byte {start} is longer than {LONGEST} bytes")
        with lc.heap_scope():
            lc.atomic_add(counts, bytes(text[start:end]).lower(), 1)


def count_words(device: lc.Device, data: bytes, capacity: int = 100_000) -> Counter[bytes]:
    text = device.from_numpy(np.frombuffer(data, np.uint8))
    counts = lc.SharedDict(device, bytes, lc.i64, capacity, key_length=LONGEST)
    device.run(count(text, counts).dispatch(min(len(text), THREADS)))
    return Counter({word: int(number) for word, number in counts.to_dict().items()})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("--top", type=int, default=20, help="how many words to print (default: 20)")
    parser.add_argument("--capacity", type=int, default=100_000, help="the most different words")
    parser.add_argument("--device", help="such as cpu, cuda or gpu (default: cuda if it is usable)")
    options = parser.parse_args(arguments)
    try:
        counts = count_words(lc.Device(options.device), options.file.read_bytes(), options.capacity)
    except (ValueError, OSError, MemoryError, lc.DeviceUnavailable) as error:
        print(f"{parser.prog}: {str(error).splitlines()[0]}", file=sys.stderr)
        return 1
    for word, number in counts.most_common(options.top):
        print(f"{number:7} {word.decode(errors='replace')}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
