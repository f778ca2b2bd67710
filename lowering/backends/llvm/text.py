"""Writes LLVM's assembly language, in the dialect that both LLVM and the older NVVM read.

Text is several times quicker to produce than llvmlite's objects, which would only be printed anyway.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lowering.ir.types import BOOL, F16, F32, F64, I64, Scalar, Type

_FLOAT_NAMES = {F32: "float", F64: "double"}  # an f16 is only its bits: see `passes.float16`


def type_name(type: Type, lanes: int = 1) -> str:
    name = _FLOAT_NAMES.get(type, f"i{type.bits}")
    return name if lanes == 1 else f"<{lanes} x {name}>"


def suffix(type: Type, lanes: int = 1) -> str:
    """How an intrinsic's name spells a type."""
    return ("" if lanes == 1 else f"v{lanes}") + ("f" if type in _FLOAT_NAMES else "i") + str(type.bits)


class Operand(NamedTuple):
    name: str
    type: Type
    lanes: int = 1

    @property
    def type_name(self) -> str:
        return type_name(self.type, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def like(self, value: Scalar) -> Operand:
        return constant(self.type, value, self.lanes)

    def __str__(self) -> str:
        return f"{self.type_name} {self.name}"


def constant(type: Type, value: Scalar, lanes: int = 1) -> Operand:
    value = type.convert(value)
    value = F16.pattern(value) if type is F16 else value
    name = "0x" + struct.pack(">d", value).hex() if type in _FLOAT_NAMES else str(int(value))
    return Operand(name if lanes == 1 else f"splat ({type_name(type)} {name})", type, lanes)


def vector(type: Type, values: Iterable[Scalar]) -> Operand:
    elements = [str(constant(type, value)) for value in values]
    return Operand(f"<{', '.join(elements)}>", type, len(elements))


class ModuleText:
    def __init__(self) -> None:
        self._parts: dict[str, None] = {}
        self._names: dict[object, str] = {}

    def name_for(self, item: object, stem: str) -> str:
        """A global's name. Users' names never reach the text."""
        return self._names.setdefault(item, f"@{stem}{len(self._names)}")

    def has_name_for(self, item: object) -> bool:
        return item in self._names

    def add(self, text: str) -> None:
        """Add a definition or declaration, once."""
        self._parts[text] = None

    def __str__(self) -> str:
        return "\n".join(self._parts) + "\n"


class Writer:
    """The body of one function."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def finish(self, header: str) -> None:
        self.module.add("\n".join([f"define {header} {{", "entry:", *self._allocations, *self._lines, "}\n"]))

    def fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"%{stem}{self._count}"

    def do(self, text: str) -> None:
        self._lines.append("  " + text)

    def name(self, text: str) -> str:
        name = self.fresh()
        self._lines.append(f"  {name} = {text}")
        return name

    def value(self, text: str, type: Type, lanes: int = 1) -> Operand:
        return Operand(self.name(text), type, lanes)

    # Arithmetic

    def binary(self, opcode: str, a: Operand, b: Operand) -> Operand:
        return self.value(f"{opcode} {a}, {b.name}", a.type, a.lanes)

    def compare(self, predicate: str, a: Operand, b: Operand) -> Operand:
        return self.value(f"{'fcmp' if a.type.is_float else 'icmp'} {predicate} {a}, {b.name}", BOOL, a.lanes)

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        return self.value(f"select {condition}, {a}, {b}", a.type, a.lanes)

    def cast(self, opcode: str, a: Operand, type: Type) -> Operand:
        return self.value(f"{opcode} {a} to {type_name(type, a.lanes)}", type, a.lanes)

    def call(self, function: str, result: str, *args: Operand | str) -> str:
        """Call an external function, declaring it. An argument is a type, a space, and a name."""
        types = (arg.type_name if isinstance(arg, Operand) else arg.rpartition(" ")[0] for arg in args)
        self.module.add(f"declare {result} @{function}({', '.join(types)})")
        text = f"call {result} @{function}({', '.join(map(str, args))})"
        if result != "void":
            return self.name(text)
        self.do(text)
        return ""

    def map(self, function: str, *args: Operand) -> Operand:
        """Call an external function whose result is like its first argument."""
        return args[0]._replace(name=self.call(function, args[0].type_name, *args))

    def intrinsic(self, name: str, *args: Operand) -> Operand:
        return self.map(f"llvm.{name}.{suffix(args[0].type, args[0].lanes)}", *args)

    # Vectors

    def splat(self, a: Operand, lanes: int) -> Operand:
        if a.lanes == lanes:
            return a
        if a.is_constant:
            return Operand(f"splat ({a})", a.type, lanes)
        kind = type_name(a.type, lanes)
        first = self.name(f"insertelement {kind} poison, {a}, i32 0")
        return self.value(
            f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer", a.type, lanes
        )

    def shuffle(self, a: Operand, b: Operand, indices: Iterable[int]) -> Operand:
        """Two or more of the lanes of `a` and then `b`. A negative index stands for any lane."""
        order = [f"i32 {index}" if index >= 0 else "i32 poison" for index in indices]
        text = f"shufflevector {a}, {b}, <{len(order)} x i32> <{', '.join(order)}>"
        return self.value(text, a.type, len(order))

    def joined(self, parts: Sequence[Operand]) -> Operand:
        """One vector from equal parts, whose number is a power of two."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
        return parts[0]

    def lane(self, a: Operand, index: str) -> Operand:
        return a if a.lanes == 1 else self.value(f"extractelement {a}, {index}", a.type)

    def bits(self, mask: Operand) -> str:
        """A mask as an integer of as many bits."""
        return self.name(f"bitcast {mask} to i{mask.lanes}")

    def any(self, mask: Operand) -> Operand:
        return self.value(f"icmp ne i{mask.lanes} {self.bits(mask)}, 0", BOOL)

    def all(self, mask: Operand) -> Operand:
        return self.value(f"icmp eq i{mask.lanes} {self.bits(mask)}, -1", BOOL)

    def first_lane(self, bits: str, lanes: int) -> str:
        kind = f"i{lanes}"
        return f"{kind} " + self.call(f"llvm.cttz.{kind}", kind, f"{kind} {bits}", "i1 true")

    # Variables, which LLVM turns into registers

    def allocate(self, kind: str, alignment: int = 0) -> str:
        name = self.fresh("slot")
        self._allocations.append(f"  {name} = alloca {kind}" + (f", align {alignment}" if alignment else ""))
        return name

    def variable(self, type: Type, lanes: int = 1) -> Operand:
        return Operand(self.allocate(type_name(type, lanes)), type, lanes)

    def get(self, variable: Operand) -> Operand:
        kind = variable.type_name
        return variable._replace(name=self.name(f"load {kind}, {kind}* {variable.name}"))

    def set(self, variable: Operand, value: Operand) -> None:
        self.do(f"store {value}, {variable.type_name}* {variable.name}")

    # Control

    def start(self, label: str) -> None:
        self._lines.append(label[1:] + ":")

    def goto(self, label: str, hint: str = "") -> None:
        self.do(f"br label {label}{hint}")

    def proceed_if(self, condition: Operand, otherwise: str, is_rare: bool = False) -> None:
        label, weights = self.fresh("then"), ', !prof !{!"branch_weights", i32 1, i32 2000}' * is_rare
        self.do(f"br {condition}, label {label}, label {otherwise}{weights}")
        self.start(label)

    @contextmanager
    def count(self, first: Operand, end: Operand) -> Iterator[Operand]:
        """A loop over these unsigned integers."""
        counter, top, done = self.variable(first.type), self.fresh("count"), self.fresh("counted")
        self.set(counter, first)
        self.goto(top)
        self.start(top)
        index = self.get(counter)
        self.proceed_if(self.compare("ult", index, end), done)
        yield index
        self.set(counter, self.binary("add", index, index.like(1)))
        self.goto(top)
        self.start(done)

    @contextmanager
    def each_lane(self, mask: Operand) -> Iterator[Operand]:
        """A loop over the set lanes of a mask that has at least one, lowest first."""
        kind, top, done = f"i{mask.lanes}", self.fresh("lane"), self.fresh("done")
        remaining = self.allocate(kind)
        self.do(f"store {kind} {self.bits(mask)}, {kind}* {remaining}")
        self.goto(top)
        self.start(top)
        bits = self.name(f"load {kind}, {kind}* {remaining}")
        wide = bits if mask.lanes == 64 else self.name(f"zext {kind} {bits} to i64")
        yield self.intrinsic("cttz", Operand(wide, I64), constant(BOOL, True))
        rest = self.name(f"and {kind} {bits}, {self.name(f'sub {kind} {bits}, 1')}")
        self.do(f"store {kind} {rest}, {kind}* {remaining}")
        self.do(f"br i1 {self.name(f'icmp ne {kind} {rest}, 0')}, label {top}, label {done}")
        self.start(done)
