"""The numbers at which operations most often go wrong."""

import math

import numpy as np

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f4", "f8"]


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        plain = [0.0, 0.1, 0.5, 1, 2.5, 7, 300, 2.0**31, 2.0**63, 2.0**64, info.max, info.smallest_subnormal]
        return np.array([*plain, *(-x for x in plain), math.inf, -math.inf, math.nan], dtype)
    info = np.iinfo(dtype)
    values = {info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max}
    return np.array(sorted(x for x in values if x >= info.min), dtype)
