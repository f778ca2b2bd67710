"""Conway's Game of Life on a torus, at one bit a cell.

Run it with `python examples/life.py`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import luisa_lang as lc
from luisa_lang import fields as F

WORD = 32


@lc.kernel
def generation(old: F.Field, new: F.Field) -> None:
    (row, column, _), (height, width) = lc.dispatch_id(), old.shape
    around = sum(old[(row + y) % height, (column + x) % width] for y in (-1, 0, 1) for x in (-1, 0, 1))
    new[row, column] = around - old[row, column] == 3 or around == 3


class Life:
    def __init__(self, device: lc.Device, start: Any) -> None:
        (height, width), bit = start.shape, F.quant.int(1, signed=False)
        self.device, self.root, self.boards = device, F.Root(), [F.field(bit), F.field(bit)]
        for board in self.boards:
            self.root.dense("ij", (height, width // WORD)).quant_array("j", WORD).place(board)
        self.root.allocate(device)
        self.boards[0].copy_from(start)

    def advance(self) -> None:
        old, new = self.boards
        self.device.run(generation(old, new).dispatch(new.active()))
        self.boards = [new, old]

    def picture(self) -> Image.Image:
        return Image.fromarray(self.boards[0].numpy().astype(np.uint8) * 255)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--words", type=int, default=16, help=f"along a side, each of {WORD} cells")
    parser.add_argument("--generations", type=int, default=200, help="after the first")
    parser.add_argument("--output", type=Path, default="life.gif", help="an animated GIF or PNG")
    options = parser.parse_args()
    if options.words < 1:
        parser.error("--words must be at least 1")
    life = Life(options.device, np.random.default_rng(0).random((options.words * WORD,) * 2) < 0.3)
    frames = [life.picture()]
    for _ in range(options.generations):
        life.advance()
        frames.append(life.picture())
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=50, loop=0)
    print(f"Wrote {options.output}. Its two boards take {life.root.nbytes:,} bytes.")


if __name__ == "__main__":
    main()
