"""Small LZ4 frames of each kind."""

import struct

TEXT = b"so much depends upon a red wheel, " * 3 + b"ab" * 150 + b"!" * 30 + b" so much depends"

# Written by lz4 1.9.4, for machines that lack it. All that hold TEXT in one block share BODY.
BODY = (
    "3c000000ff13736f206d75636820646570656e64732075706f6e20612072656420776865656c2c20"
    "2200312f61620200ff181f2101000a078f015070656e6473"
)
DEFAULT = bytes.fromhex(f"04224d186440a7 {BODY} 00000000 b5332f9c")
ALL_CHECKS = bytes.fromhex(f"04224d187c40c00100000000000069 {BODY} c43efd09 00000000 b5332f9c")
NO_CHECKS = bytes.fromhex(f"04224d18604082 {BODY} 00000000")
LEGACY = bytes.fromhex(f"02214c18 {BODY}")
EMPTY = bytes.fromhex("04224d186440a7 00000000 055dcc02")
STORED = bytes.fromhex("04224d186440a7 0a000080 6e6f2072657065617473 00000000 ebeca820")
WITH_DICTIONARY = bytes.fromhex(
    "04224d186440a7 20000000 0f7c010f0f220031029a000f0200ff1402a8010f02000507c0015070656e6473"
    "00000000 b5332f9c"
)
SKIPPABLE = struct.pack("<II", 0x184D2A5F, 5) + b"notes"
