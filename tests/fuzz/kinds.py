"""The types that programs use. A kind of number is its name: "i32", or Python's "int", "float", "bool"."""

from typing import NamedTuple

SIGNED = ("i8", "i16", "i32", "i64")
UNSIGNED = ("u8", "u16", "u32", "u64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("f32", "f64")
TYPED = INTEGERS + FLOATS

_STEMS = ("byte", "short", "int", "long", "ubyte", "ushort", "uint", "ulong", "float", "double")
_VECTOR_STEMS = dict(zip(TYPED, _STEMS, strict=True))


def bits(kind):
    return int(kind[1:])


def is_narrow(kind):
    return kind in INTEGERS and bits(kind) < 32


def limits(kind):
    size = 1 << bits(kind)
    return (-size // 2, size // 2 - 1) if kind in SIGNED else (0, size - 1)


def absorbed_by(kind):
    """The other typed kinds whose sum with `kind` has that kind."""
    if kind in FLOATS:
        return [*INTEGERS, "f32"] if kind == "f64" else list(INTEGERS)
    return [other for other in (INTEGERS if kind in SIGNED else UNSIGNED) if bits(other) < bits(kind)]


class Vector(NamedTuple):
    kind: str
    count: int

    @property
    def name(self):
        return f"{_VECTOR_STEMS[self.kind]}{self.count}"


class Struct(NamedTuple):
    name: str
    fields: tuple  # of (name, type)


class Sequence(NamedTuple):
    form: str  # "list", "tuple", "array" or "matrix"
    item: object
    count: int


def is_number(type):
    return isinstance(type, str)


def name_of(type):
    return type if is_number(type) else type.name


def spell(type):
    """The type as a program writes it."""
    if isinstance(type, Sequence):
        if type.form == "matrix":
            return f"lc.{type.item.name}x{type.count}"
        return f"lc.Array[{spell(type.item)}, {type.count}]"
    return name_of(type) if isinstance(type, Struct) or type in ("int", "float") else f"lc.{name_of(type)}"


def parts(type):
    """The types directly inside one."""
    if isinstance(type, Struct):
        return [field for _, field in type.fields]
    return [] if is_number(type) else [type.kind if isinstance(type, Vector) else type.item]


def contains(type, wanted):
    return type == wanted or any(contains(part, wanted) for part in parts(type))
