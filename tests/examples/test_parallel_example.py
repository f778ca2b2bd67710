"""The example of histogram equalisation."""

import numpy as np
import pytest

from examples import equalize


@pytest.mark.parametrize("length", [0, 1, 700])
def test_it_matches_numpy(device, length):
    pixels = np.random.default_rng(length).integers(90, 140, length, np.uint8)
    expected = np.searchsorted(np.sort(pixels), pixels, side="right") * 255 // max(length, 1)
    result = equalize.equalize(device, device.from_numpy(pixels), blocks=2).numpy()
    assert result.dtype == np.uint8
    assert result.tolist() == expected.tolist()


def test_the_program_spreads_a_dull_image_over_all_levels(capsys):
    equalize.main()
    before, after = (line.split() for line in capsys.readouterr().out.splitlines())
    assert 100 <= int(before[2]) < int(before[4]) <= 140
    assert after == ["after:", "levels", "0", "to", "255"]
