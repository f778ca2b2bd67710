"""What surrounds a number's digits: the fill, the sign, the prefix and the separators."""

from typing import Any

from luisa_lang.language import comptime, i32, where
from luisa_lang.strings.numerals.specs import Spec


def frame(out: Any, spec: Spec, is_negative: Any, whole: Any, rest: Any) -> tuple[Any, Any, Any]:
    """Store all but the number itself, which has `whole` digits and then `rest` other characters.

    Gives where the number starts, the room for its whole part, and the length of the text.
    """
    signs = i32(is_negative | (spec.plus != 0))
    lead, room = signs + len(spec.prefix), whole
    if spec.separator:
        room += (whole - 1) // spec.group
        if spec.groups_padding:
            room = max(room, spec.width - lead - rest)
            room += is_separator(spec, room - 1)  # a number never starts with one
        room = where(whole > 0, room, 0)
    length, before = lead + room + rest, 0
    if spec.width:
        spare = max(spec.width - length, 0)
        before = where(spec.align == ord("<"), 0, spare >> (spec.align == ord("^")))
        length += spare
        for index in range(spec.width):
            out[index] = spec.fill
    first = where(spec.align == ord("="), 0, before)
    if signs:
        out[first] = where(is_negative, ord("-"), spec.plus)
    for index, letter in comptime(list(enumerate(spec.prefix))):
        out[first + signs + index] = ord(letter)
    return before + lead, room, length


def is_separator(spec: Spec, place: Any) -> Any:
    """Whether a separator stands at this place of the whole part, counted from its last character."""
    return place % (spec.group + 1) == spec.group if spec.separator else False
