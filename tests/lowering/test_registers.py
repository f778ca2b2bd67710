"""Threads share the vector registers of whichever processor this is."""

import platform
import re

import numpy as np

import luisa_lang as lc

X86, NEON = r"addps\s.*%[xyz]mm", r"fadd(\.4s\s+v|\s+v\d+\.4s)"  # Apple puts the lanes after the mnemonic


def test_a_sum_uses_vector_instructions():
    @lc.kernel
    def add(out, x):
        out[lc.dispatch_id().x] += x[lc.dispatch_id().x]

    out, x = np.ones(99, "f4"), np.arange(99, dtype="f4")
    lc.Device("cpu").run(add(out, x).dispatch(99))
    assert np.array_equal(out, x + 1)
    assert re.search(
        NEON if platform.machine().lower() in ("aarch64", "arm64") else X86, add(out, x).assembly()
    )
