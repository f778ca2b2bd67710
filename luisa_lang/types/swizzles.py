"""`v.x`, `v.zyx`, `v.rgb` and the rest. Editors learn their names from the stub beside this file."""

import itertools
from typing import Any

from bytecode_frontend.markers import runs_natively

runs_natively(__name__)

POSITIONS = {
    "".join(letters[position] for position in positions): positions
    for length in range(1, 5)
    for letters in ("xyzw", "rgba")
    for positions in itertools.product(range(4), repeat=length)
}


class Swizzles:
    """The base of `Vector`, which defines the two methods that these properties call."""

    __slots__ = ()

    def __class_getitem__(cls, kind: Any) -> type:
        return cls


def _property(name: str) -> property:
    return property(
        lambda vector: vector._swizzle_(name), lambda vector, value: vector._set_swizzle_(name, value)
    )


for _name in POSITIONS:
    setattr(Swizzles, _name, _property(_name))
