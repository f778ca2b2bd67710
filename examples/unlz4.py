"""An LZ4 decompressor: kernels list the blocks of a file, measure them, decode them and check the result.

Run it with `python examples/unlz4.py IN OUT`. Blocks are decoded in parallel unless they are linked (`-BD`).
A GPU does best with many blocks, and no checksum of a whole frame: `lz4 -B4 -BX --no-frame-crc`.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

import luisa_lang as lc

MAGIC, LEGACY_MAGIC, SKIPPABLE_MAGIC = 0x184D2204, 0x184C2102, 0x184D2A50
INDEPENDENT, BLOCK_CHECKSUMS, CONTENT_SIZE, CONTENT_CHECKSUM, DICTIONARY = 32, 16, 8, 4, 1
P1, P2, P3, P4, P5 = map(lc.u32, (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1))


def little_endian(data, at, size):
    return sum(int(data[at + i]) << 8 * i for i in lc.comptime(range(size)))


def rotate(x, bits):
    return x << bits | x >> 32 - bits


@lc.func
def xxhash32(data, start, stop):
    at, digest = start, P5
    if stop - start >= 16:
        lanes = lc.uint4(P1 + P2, P2, 0, 0 - P1)
        while stop - at >= 16:
            words = lc.uint4([little_endian(data, at + i, 4) for i in (0, 4, 8, 12)])
            lanes = rotate(lanes + words * P2, 13) * P1
            at += 16
        digest = sum(rotate(lanes, lc.uint4(1, 7, 12, 18)))
    digest += lc.u32(stop - start)
    while stop - at >= 4:
        digest = rotate(digest + little_endian(data, at, 4) * P3, 17) * P4
        at += 4
    for i in range(at, stop):
        digest = rotate(digest + data[i] * P5, 11) * P1
    digest = (digest ^ digest >> 15) * P2
    digest = (digest ^ digest >> 13) * P3
    return digest ^ digest >> 16


@lc.struct
class Cursor:
    """All parsing goes through one, so no length in the input can lead beyond `stop`."""

    at: lc.i64
    stop: lc.i64

    def skip(self, size, what):
        if size > self.stop - self.at:
            raise ValueError(f"truncated {what} at offset {self.at}")
        self.at += size
        return self.at - size

    def read(self, packed, size, what):
        return little_endian(packed, self.skip(size, what), size)

    def read_length(self, packed, nibble):
        length, more = nibble, nibble == 15
        while more:
            byte = self.read(packed, 1, "length")
            length, more = length + byte, byte == 255
        return length


@lc.struct
class Frame:
    at: lc.i64
    flags: lc.u8
    block_limit: lc.i32
    first_block: lc.i64
    stop_block: lc.i64
    size: lc.i64
    checksum: lc.u32


@lc.struct
class Block:
    frame: lc.i64
    start: lc.i64
    stop: lc.i64
    stored: bool
    checksum: lc.u32


def read_header(packed, file, frame):
    start = file.at
    flags, sizes = file.read(packed, 1, "header"), file.read(packed, 1, "header")
    if flags & 0xC2 != 0x40 or sizes & 0xCF != 0x40:
        raise ValueError(f"unknown version, flag or block size in the header at offset {start}")
    if flags & DICTIONARY:
        raise ValueError(f"the frame at offset {frame.at} needs a dictionary, which is not supported")
    frame.flags, frame.block_limit = flags, 256 << 2 * (sizes >> 4)
    if flags & CONTENT_SIZE:
        frame.size = lc.i64(file.read(packed, 8, "header"))
    if xxhash32(packed, start, file.at) >> 8 & 255 != file.read(packed, 1, "header"):
        raise ValueError(f"wrong checksum of the header at offset {start}")


@lc.kernel
def list_blocks(packed, frames, blocks, counts):
    """One thread hops from header to header. It counts them all, and records those that it has room for."""
    file, frame_count, block_count = Cursor(0, len(packed)), 0, 0
    while file.at == 0 or file.at < file.stop:
        frame = Frame(at=file.at, first_block=block_count)
        magic = file.read(packed, 4, "magic number")
        if magic & ~15 == SKIPPABLE_MAGIC:
            file.skip(file.read(packed, 4, "skippable frame"), "skippable frame")
            continue
        if magic == LEGACY_MAGIC:
            raise ValueError(f"the frame at offset {frame.at} has the legacy format, which is not supported")
        if magic != MAGIC:
            raise ValueError(f"no LZ4 magic number at offset {frame.at}")
        read_header(packed, file, frame)
        while word := file.read(packed, 4, "block size"):
            size, stored = word & 0x7FFFFFFF, word >> 31
            if size > frame.block_limit:
                raise ValueError(f"the block at offset {file.at} is longer than its frame allows")
            start = file.skip(size, "block")
            checksum = file.read(packed, 4, "block checksum") if frame.flags & BLOCK_CHECKSUMS else 0
            if block_count < len(blocks):
                blocks[block_count] = Block(frame_count, start, start + size, stored, checksum)
            block_count += 1
        frame.stop_block = block_count
        if frame.flags & CONTENT_CHECKSUM:
            frame.checksum = file.read(packed, 4, "content checksum")
        if frame_count < len(frames):
            frames[frame_count] = frame
        frame_count += 1
    counts[0], counts[1] = frame_count, block_count


def sequences(packed, block):
    """Yields where some literals are and how many, then how far back a match is and how long."""
    body, more = Cursor(block.start, block.stop), True
    while more:
        token, count, distance, length = 0, body.stop - body.at, 0, 0
        if not block.stored:
            token = body.read(packed, 1, "sequence")
            count = body.read_length(packed, token >> 4)
        literals = body.skip(count, "literals")
        if more := body.at < body.stop:  # the last sequence has no match
            distance = body.read(packed, 2, "match")
            length = 4 + body.read_length(packed, token & 15)
        yield literals, count, distance, length


@lc.kernel(block_size=1)
def measure(packed, frames, blocks, sizes):
    i = lc.dispatch_id().x
    block, frame = blocks[i], frames[blocks[i].frame]
    if frame.flags & BLOCK_CHECKSUMS and xxhash32(packed, block.start, block.stop) != block.checksum:
        raise ValueError(f"wrong checksum of the block at offset {block.start}")
    sizes[i] = sum(count + length for _, count, _, length in sequences(packed, block))
    if sizes[i] > frame.block_limit:
        raise ValueError(f"the block at offset {block.start} expands to more than its frame allows")


@functools.cache
def decoder(team):
    """The threads of a team all parse the same block, and share the copying."""

    def copy(source, start, target, at, count):
        for k in range(lc.thread_id().x, count, team):
            target[at + k] = source[start + k]
        return at + count

    @lc.kernel(block_size=team)
    def decode(packed, frames, blocks, starts, out):
        first = lc.block_id().x
        frame = frames[blocks[first].frame]
        if not frame.flags & INDEPENDENT and first != frame.first_block:
            return  # linked blocks all fall to the first team of their frame
        at = window = starts[first]
        for i in range(first, first + 1 if frame.flags & INDEPENDENT else frame.stop_block):
            for literals, count, distance, length in sequences(packed, blocks[i]):
                at = copy(packed, literals, out, at, count)
                if length and not 0 < distance <= at - window:
                    raise ValueError(f"bad match at offset {literals + count}: damage, or a dictionary")
                source, stop = at - distance, at + length
                while at < stop:  # a match that overlaps itself repeats, so each pass can copy twice as much
                    if team > 1:
                        lc.sync_block()
                    at = copy(out, source, out, at, min(at - source, stop - at))

    return decode


@lc.kernel(block_size=1)
def check_content(frames, starts, out):
    frame = frames[lc.dispatch_id().x]
    start, stop = starts[frame.first_block], starts[frame.stop_block]
    if frame.flags & CONTENT_SIZE and stop - start != frame.size:
        raise ValueError(f"wrong content size of the frame at offset {frame.at}")
    if frame.flags & CONTENT_CHECKSUM and xxhash32(out, start, stop) != frame.checksum:
        raise ValueError(f"wrong content checksum of the frame at offset {frame.at}")


def decompress(device: lc.Device, packed: bytes | np.ndarray) -> lc.Buffer[lc.u8]:
    """The contents of all frames in `packed`, on the device. Raises ValueError if it is damaged."""
    on_gpu = device.name.startswith("cuda")
    data, counts = device.from_numpy(np.frombuffer(packed, np.uint8)), device.create_buffer(lc.i64, 2)
    for _ in ("count", "record"):
        frames, blocks = map(device.create_buffer, (Frame, Block), counts.numpy().tolist())
        device.run(list_blocks(data, frames, blocks, counts).dispatch(1))

    # Measuring tells each block where to write, and means that no size in a header has to be trusted.
    sizes = device.create_buffer(lc.i64, len(blocks))
    device.run(measure(data, frames, blocks, sizes).dispatch(len(blocks)))
    starts = device.from_numpy(np.append(0, sizes.numpy().cumsum()))
    out, team = device.create_buffer(lc.u8, int(starts[-1])), 32 if on_gpu else 1
    device.run(decoder(team)(data, frames, blocks, starts, out).dispatch(len(blocks) * team))

    checker, checked = device, (frames, starts, out)
    if on_gpu and (frames.numpy()["flags"] & CONTENT_CHECKSUM).any():
        # A frame's hash is one serial chain, which suits a CPU far better.
        checker, checked = lc.Device("cpu"), [lc.view(each.numpy(), each.element) for each in checked]
    checker.run(check_content(*checked).dispatch(len(frames)))
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", metavar="IN")
    parser.add_argument("output", metavar="OUT")
    parser.add_argument("--device", help="such as cpu, cuda or gpu (default: cuda if it is usable)")
    options = parser.parse_args()
    try:
        device = lc.Device(options.device)
        contents = decompress(device, Path(options.input).read_bytes())
        Path(options.output).write_bytes(contents.numpy())
    except (ValueError, OSError, lc.DeviceUnavailable) as error:
        parser.exit(1, f"{parser.prog}: {str(error).splitlines()[0]}\n")


if __name__ == "__main__":
    main()
