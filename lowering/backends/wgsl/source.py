"""Writes functions as WGSL, once the passes have left only what it can say. Its names are made up."""

from __future__ import annotations

import math
from collections.abc import Callable

from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.control import ControlWriter
from lowering.backends.wgsl.memory import IN_VECTOR, ZERO, Words
from lowering.backends.wgsl.vectors import whole_stores
from lowering.ir import ops
from lowering.ir.nodes import Call, Const, Function, Input, Instr, Space, Value
from lowering.ir.traversal import functions, instructions_in, is_terminator
from lowering.ir.types import BOOL, F32, F64, I32, SIGNED, U32, UNSIGNED, Scalar, Type

_OPERATORS = {
    ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/", ops.AND: "&", ops.OR: "|",
    ops.XOR: "^", ops.EQ: "==", ops.LT: "<", ops.LE: "<=",
}  # fmt: skip
_BUILTINS = {
    ops.ABS: "abs", ops.MIN: "min", ops.MAX: "max", ops.SQRT: "sqrt", ops.RSQRT: "inverseSqrt",
    ops.FMA: "fma", ops.MULADD: "fma", ops.FLOOR: "floor", ops.CEIL: "ceil", ops.TRUNC: "trunc",
    ops.ROUND: "round", ops.CLZ: "countLeadingZeros", ops.CTZ: "countTrailingZeros",
    ops.POPCOUNT: "countOneBits",
}  # fmt: skip
_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}
_ROUNDING = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FMA, ops.MULADD, ops.SQRT, ops.CONVERT)


class Source:
    """A module's declarations. `read` gives the expression for a launch's number."""

    def __init__(self, capabilities: Capabilities, read: Callable[[Input], str]) -> None:
        self.capabilities, self.read = capabilities, read
        self._declarations: dict[str, None] = {"var<private> has_failed: bool;": None}
        self._names: dict[object, str] = {}

    def add(self, text: str) -> None:
        """Add a declaration, once."""
        self._declarations[text] = None

    def __str__(self) -> str:
        return "\n".join(self._declarations) + "\n"

    def name(self, item: object, stem: str) -> str:
        return self._names.setdefault(item, f"{stem}{len(self._names)}")

    def define(self, entry: Function, fast_math: bool) -> str:
        """Write it and all that it calls, and give its name."""
        failing: set[Function] = set()
        for function in functions(entry):
            self.add(_FunctionWriter(self, function, fast_math, failing).definition())
        return self.name(entry, "function")

    # Numbers

    def type_name(self, type: Type) -> str:
        """A narrow number is held in 32 bits, and a float that the machine lacks as its bits."""
        if type.is_bool or type is F32 or (type is F64 and self.capabilities.has_f64):
            return type.name
        return f"{'i' if type.is_signed else 'u'}{max(type.bits, 32)}"

    def literal(self, type: Type, value: Scalar) -> str:
        name = self.type_name(type)
        if type.is_bool:
            return str(value).lower()
        if name[0] == "f":
            if math.isfinite(value) and value:
                return f"({value!r}{_SUFFIXES[name]})"
            # WGSL has no literal for infinity, and a driver would take `x * 0` for 0.
            bits = self.literal(UNSIGNED[type.bits], type.pattern(value))
            return f"bitcast<{name}>({bits} | u{type.bits}({self.read(ZERO)}))"
        value = type.pattern(value) if type.is_float else value
        return f"({value + 1}{_SUFFIXES[name]} - 1)" if value < 0 else f"{value}{_SUFFIXES[name]}"

    def reinterpreted(self, text: str, source: Type, target: Type) -> str:
        """For types that are held in as many bits. Those beyond a narrow one are dropped."""
        if self.type_name(source) != self.type_name(target):
            text = f"bitcast<{self.type_name(target)}>({text})"
        if (spare := 32 - target.bits) <= 0:
            return text
        return f"(({text} << {spare}u) >> {spare}u)"

    def converted(self, text: str, source: Type, target: Type) -> str:
        if source is BOOL:
            return f"select({self.literal(target, 0)}, {self.literal(target, 1)}, {text})"
        if source.is_float or target.is_float:
            return f"{self.type_name(target)}({text})"
        resized = target if target.is_signed == source.is_signed else _other_sign(target)
        if self.type_name(resized) != self.type_name(source):
            text = f"{self.type_name(resized)}({text})"
        return self.reinterpreted(text, resized, target)

    def opaque(self, text: str, type: Type) -> str:
        """The same number, but a driver cannot merge the operation that gave it with those that use it."""
        name, bits = self.type_name(type), f"u{max(type.bits, 32)}"
        same = (
            "(u32(x) | ZERO) != 0u" if type is BOOL else f"bitcast<{name}>(bitcast<{bits}>(x) + {bits}(ZERO))"
        )
        self.add(f"fn kept_{name}(x: {name}) -> {name} {{ return {same.replace('ZERO', self.read(ZERO))}; }}")
        return f"kept_{name}({text})"

    # Memory

    def bind(self, words: Words, first: int) -> None:
        """Declare an array that a launch supplies, from this binding on."""
        mode = "read_write" if words.is_written else "read"
        for part in range(words.parts):
            name, kind = f"{self.name(words, 'memory')}_{part}", self._element(words)
            self.add(f"@group(0) @binding({first + part}) var<storage, {mode}> {name}: array<{kind}>;")

    def _element(self, words: Words) -> str:
        if words.width > 1:
            return f"vec{words.width}<{words.word}>"
        return f"atomic<{words.word}>" if words.is_atomic else words.word.name

    def array(self, words: Words) -> str:
        """The name of its first part. One of the module's own is declared here."""
        is_new, name = words not in self._names, f"{self.name(words, 'memory')}_0"
        kind = f"array<{self._element(words)}, {length_of(words)}>"
        if is_new and words.space is Space.CONSTANT:
            data = words.data.ljust(length_of(words) * words.word.size, b"\0")
            items = (self.literal(words.word, x) for (x,) in words.word.codec.iter_unpack(data))
            self.add(f"var<private> {name} = {kind}({', '.join(items)});")
        elif is_new:
            self.add(f"var<{'workgroup' if words.space is Space.SHARED else 'private'}> {name}: {kind};")
        return name

    def accessor(self, words: Words, kind: str) -> str:
        """A function that finds the part which holds a word, and accesses it there."""
        word, name = words.word.name, f"{kind}_{self.name(words, 'memory')}"
        operands = ["a", "b"][: {"load": 0, "compare_exchange": 2}.get(kind, 1)]
        count = words.part_bytes // words.word.size

        def access(part: int) -> str:
            cell = f"{self.array(words)[:-1]}{part}[{f'at % {count}' if words.parts > 1 else 'at'}]"
            if kind == "compare_exchange":  # a weak one may fail for no reason
                swap = f"let found = atomicCompareExchangeWeak(&{cell}, a, b);"
                test = "if found.exchanged | (found.old_value != a) { return found.old_value; }"
                return f"loop {{ {swap} {test} }}"
            return f"{'' if kind == 'store' else 'return '}{plain_access(words, kind, cell, *operands)};"

        body = access(0)
        if words.parts > 1:
            cases = [f"case {n} {{ {access(n)} }}" for n in range(1, words.parts)]
            body = f"switch i32(at / {count}) {{ {' '.join(cases)} default {{ {body} }} }}"
        params = ", ".join([f"at: i{64 if words.parts > 1 else 32}", *(f"{x}: {word}" for x in operands)])
        end = ("", "") if kind == "store" else (f" -> {word}", f" return {word}();")
        self.add(f"fn {name}({params}){end[0]} {{ {body}{end[1]} }}")
        return name


def length_of(words: Words) -> int:
    return max(-(-(words.size or len(words.data)) // words.word.size), 1)


def plain_access(words: Words, kind: str, cell: str, *operands: str) -> str:
    if words.is_atomic:
        return f"atomic{kind.capitalize()}({', '.join([f'&{cell}', *operands])})"
    return " = ".join([cell, *operands])


def _other_sign(type: Type) -> Type:
    return (UNSIGNED if type.is_signed else SIGNED)[type.bits]


class _FunctionWriter(ControlWriter):
    def __init__(self, source: Source, function: Function, fast_math: bool, failing: set[Function]) -> None:
        """`failing` has the functions that may end their thread, and gets this one if it may."""
        super().__init__(function)
        self._source, self._function, self._failing, self._fast_math = source, function, failing, fast_math
        self._names: dict[Value, str] = {}
        # Formulas subtract to find out what rounding has lost, so even fast math must not cancel there.
        exact = (x for x in instructions_in(function.body) if x.op in (ops.SUB, ops.FMA) and x.type.is_float)
        self._subtracted = {arg for node in exact for arg in node.args}
        self._merged = {store: stores for stores in whole_stores(function) for store in stores}
        types = [source.type_name(result.type) for result in function.results]
        self._result = f"{source.name(function, 'function')}_results" if types else ""
        if types:
            source.add(f"struct {self._result} {{ {', '.join(f'r{n}: {x}' for n, x in enumerate(types))} }}")

    def definition(self) -> str:
        source, function = self._source, self._function
        params = ", ".join(f"{self.text(x)}: {source.type_name(x.type)}" for x in function.params)
        self.body(function.body)
        if self._result:
            ends = not any(map(is_terminator, function.body[-1:]))
            self.write(f"return {self._result}({', '.join(map(self.text, function.results * ends))});")
        head = f"fn {source.name(function, 'function')}({params}){self._result and ' -> ' + self._result} {{"
        return "\n".join([head, *self.lines, "}"])

    def text(self, value: Value) -> str:
        if isinstance(value, Const):
            return self._source.literal(value.type, value.value)
        if isinstance(value, Input):
            return self._source.read(value)
        return self._names.setdefault(value, f"v{len(self._names)}")

    def declare(self, value: Value, suffix: str = "") -> str:
        self.write(f"var {self.text(value)}{suffix}: {self._source.type_name(value.type)};")
        return self.text(value) + suffix

    def operation(self, node: Instr | Call) -> None:
        if isinstance(node, Call):
            self._call(node)
        elif node.op is ops.FAIL:
            self._failing.add(self._function)
            self.write(f"has_failed = true; {self._leaving}")
        elif node.op is ops.BARRIER:
            self.write("storageBarrier(); workgroupBarrier();")
        elif node.op in (ops.LOAD, ops.STORE, ops.ATOMIC):
            self._access(node)
        else:
            self.write(f"let {self.text(node)} = {self._guarded(node, self._expression(node))};")

    @property
    def _leaving(self) -> str:
        return f"return {self._result}();" if self._result else "return;"

    def _call(self, node: Call) -> None:
        call = f"{self._source.name(node.function, 'function')}({', '.join(map(self.text, node.args))})"
        if node.results:
            name = self.text(Value(BOOL))
            self.write(f"let {name} = {call};")
            self._names |= {result: f"{name}.r{n}" for n, result in enumerate(node.results)}
        else:
            self.write(f"{call};")
        if node.function in self._failing:
            self._failing.add(self._function)
            self.write(f"if has_failed {{ {self._leaving} }}")

    def _access(self, node: Instr) -> None:
        words, position = node.attr.region, node.args[0]
        kind = node.attr.atomic.kind if node.attr.atomic else node.op.name
        if isinstance(
            position, Const
        ):  # WGSL refuses one that is out of range, even where it is never reached
            most = I32.max if words.space is Space.GLOBAL else length_of(words) - 1
            position = position if words.parts > 1 else Const(I32, min(max(position.value, 0), most))
        at, *operands = map(self.text, [position, *node.args[1:]])
        if stores := self._merged.get(node):
            if node is stores[-1]:
                components = ", ".join(self.text(store.args[1]) for store in stores)
                self.write(f"{self._source.array(words)}[{at}] = vec{words.width}({components});")
            return
        if words.width > 1:
            text = self._in_vector(node, at, operands)
        elif words.parts > 1 or kind == "compare_exchange":
            text = f"{self._source.accessor(words, kind)}({', '.join([at, *operands])})"
        else:
            text = plain_access(words, kind, f"{self._source.array(words)}[{at}]", *operands)
        self.write(f"{text};" if kind == "store" else f"let {self.text(node)} = {text};")

    def _in_vector(self, node: Instr, at: str, operands: list[str]) -> str:
        array, width = self._source.array(node.attr.region), node.attr.region.width
        if node.attr.remark is not IN_VECTOR:
            return " = ".join([f"{array}[{at} >> {width.bit_length() - 1}u][{at} & {width - 1}]", *operands])
        vector = f"{array}[{at}]"
        if node.op is ops.LOAD:  # the driver merges the loads of one vector
            self.write(f"let {self.text(node)}_all = {vector};")
            vector = f"{self.text(node)}_all"
        return " = ".join([f"{vector}[{node.attr.displacement}]", *operands])

    def _guarded(self, node: Instr, text: str) -> str:
        """Drivers regroup floats as they like, and some assume that there is no NaN."""
        source = self._source
        if node.op in ops.COMPARISONS:
            is_at_risk = node.args[0].type.is_float and not (source.capabilities.keeps_nan or self._fast_math)
        else:
            is_exact = not self._fast_math or node in self._subtracted
            is_at_risk = node.type.is_float and node.op in _ROUNDING and is_exact
        return source.opaque(text, node.type) if is_at_risk else text

    def _expression(self, node: Instr) -> str:
        source, op, args = self._source, node.op, [*map(self.text, node.args)]
        if (type := node.args[0].type).is_float and not self._fast_math and _may_be_folded(node):
            args[-1] = source.opaque(args[-1], type)
        a, b = args[0], args[-1]
        if op in _BUILTINS:
            return f"{_BUILTINS[op]}({', '.join(args)})"
        if op is ops.NE or (op is ops.XOR and type is BOOL):
            return f"!({a} == {b})"  # `!=` is false for NaN
        if op in _OPERATORS:
            text = f"({a} {_OPERATORS[op]} {b})"
            return source.reinterpreted(text, type, type) if node.type.is_integer else text
        match op:
            case ops.NEG:
                return f"-{a}" if type.is_float else f"{source.literal(type, 0)} - {a}"
            case ops.NOT:
                return f"{'!' if type is BOOL else '~'}{a}"
            case ops.QUOT | ops.REM:
                # NVIDIA's driver goes wrong where it merges a quotient of 64 bits with its uses.
                quotient = source.opaque(f"{a} / {b}", type) if type.bits == 64 else f"{a} / {b}"
                return quotient if op is ops.QUOT else f"{a} - {quotient} * {b}"
            case ops.SHL | ops.SHR:
                count = node.args[1]
                b = f"{count.value}u" if isinstance(count, Const) else source.converted(b, type, U32)
                return f"{a} {'<<' if op is ops.SHL else '>>'} {b}"
            case ops.SELECT:
                return f"select({b}, {args[1]}, {a})"
            case ops.CONVERT:
                return source.converted(a, type, node.type)
            case ops.BITCAST:
                return source.reinterpreted(a, type, node.type)
            case ops.BALLOT:
                return f"subgroupBallot({a}).x"
            case ops.SHUFFLE:
                return f"subgroupShuffle({a}, u32({b}))"
        assert op in (ops.VALID, ops.ANY), op
        return a


def _may_be_folded(node: Instr) -> bool:
    """A driver takes x - x for 0 however x is spelled, and turns a constant divisor into its reciprocal."""
    if node.op in (ops.ADD, ops.SUB, ops.FMA, ops.MULADD):
        return not isinstance(node.args[-1], Const)
    return node.op is ops.DIV or (node.op in ops.COMPARISONS and node.args[0] is node.args[1])
