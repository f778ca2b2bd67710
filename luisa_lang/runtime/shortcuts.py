"""Straight-line code that binds a kernel's usual arguments, several times as fast as the general way.

It is written from one example of a call, and tests all that `FlatArguments` and the guards would. Whatever
differs from the example in form makes it return None. Its text has only names that are made up here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from bytecode_frontend.signature.arguments import FlatArguments, Role, flatten_input
from bytecode_frontend.signature.guards import UNREADABLE, Guard
from bytecode_frontend.signature.keys import can_change, static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import Formulas
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.numbers import raw_of
from bytecode_frontend.values.references import Reference, host_bytes
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import BoundKernel
from luisa_lang.runtime.compiled import Compiled

Shortcut = Callable[[tuple[Any, ...]], BoundKernel | None]


def shortcut(compiled: Compiled, args: tuple[Any, ...], flat: FlatArguments) -> Shortcut | None:
    """`flat` is what the general way has made of `args`. Copies and closures are left to that."""
    instance = compiled.instance
    if flat.has_mutable or flat.functions or instance.schemas or any(x.is_raw for x in instance.guards):
        return None
    writer = _Writer()
    writer.require(f"len(args) == {len(args)}")
    for position, value in enumerate(args):
        writer.add(f"args[{position}]", value, Role.ARGUMENT)
    for guard in instance.guards:
        writer.add_guard(guard)
    return writer.finish(compiled)


class _Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._numbers: list[str] = []  # these three are expressions for the lists of `FlatArguments`
        self._words: list[str] = []
        self._arrays: list[str] = []
        self._word_count = 0
        self._shared: dict[int, tuple[object, str]] = {}

    def _constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _variable(self, expression: str) -> str:
        self._lines.append(f"{(name := f'v{len(self._lines)}')} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def add_guard(self, guard: Guard) -> None:
        read, value = f"{self._constant(guard.read)}()", guard.read()
        if value is guard.fixed:
            self.require(f"{read} is {self._constant(value)}")
            self._numbers += map(self._constant, guard.numbers)
        else:
            self.add(read, value, Role.CAPTURED)

    def add(self, expression: str, example: Any, role: Role) -> str:
        name, flat = self._variable(expression), FlatArguments(as_array)
        flat.extend([example], role)
        self.require(f"type({name}) is {self._constant(type(example))}")
        if type(example) in (int, float):
            self._numbers.append(name)
        elif (array := as_array(example)) is not None:
            self._add_array(name, array, isinstance(example, Buffer))
        elif isinstance(example, Composite):
            self._add_composite(name, example, role)
        elif flattened := flatten_input(example, role):
            self.require(f"len({name}) == {len(example)}")  # any container but a tuple is mutable
            for position, part in enumerate(flattened.parts):
                self.add(f"{name}[{position}]", part, role.for_parts(flattened))
        elif isinstance(example, Reference):
            self.require(f"{self._constant(host_bytes)}({name}) == {self._constant(host_bytes(example))}")
            self._numbers += map(self._constant, flat.numbers)
        elif flat.words or flat.numbers:
            (self._words if flat.words else self._numbers).append(f"{self._constant(raw_of)}({name})")
            self._word_count += len(flat.words)
        else:
            is_equal = f"{self._constant(static_key)}({name}) == {self._constant(static_key(example))}"
            is_fixed = not any(map(can_change, pytrees.leaves(example)))
            self.require(f"{name} is {self._constant(example)} or {is_equal}" if is_fixed else is_equal)
        return name

    def _add_array(self, name: str, example: Buffer[Any], is_buffer: bool) -> None:
        if not is_buffer:
            name = self._variable(f"{self._constant(as_array)}({name})")
            self.require(f"{name} is not None")
        key = self._constant(example.key)
        self.require(f"{name}.key is {key} or {name}.key == {key}")
        self._arrays.append(f"({self._word_count}, {name})")
        self._words.append(f"*{name}.words")
        self._word_count += len(example.words)

    def _add_composite(self, name: str, example: Composite, role: Role) -> None:
        (description, parts), found = example._flatten_(), self._variable(f"{name}._flatten_()")
        self.require(f"{found}[0] == {self._constant(description)} and len({found}[1]) == {len(parts)}")
        for position, part in enumerate(parts):
            if id(part) in self._shared:
                self.require(f"{found}[1][{position}] is {self._shared[id(part)][1]}")
                continue
            variable = self.add(f"{found}[1][{position}]", part, role)
            if as_array(part) is not None:
                self._shared[id(part)] = part, variable

    def _pass_numbers(self, tape: Formulas) -> str:
        """Gives the list of all words."""
        if tape.steps:
            words = self._variable(f"[{', '.join(self._words)}]")
            self.require(f"{self._constant(tape.replay)}([{', '.join(self._numbers)}], {words}) is None")
            return words
        for slot, value in tape.expected.items():
            if (number := self._numbers[slot]) not in self._constants:
                expected = self._constant(value)
                self.require(f"{number} is {expected} or {number} == {expected} != 0")  # 0.0 is not -0.0
        for slot, input in tape.inputs.items():
            if input.type.is_integer:
                self.require(f"{input.bounds[0]} <= {self._numbers[slot]} <= {input.bounds[1]}")
        return f"[{', '.join(self._words + [self._numbers[slot] for slot in tape.inputs])}]"

    def finish(self, compiled: Compiled) -> Shortcut:
        if len(self._shared) > 1:
            identities = ", ".join(f"id({name})" for _, name in self._shared.values())
            self.require(f"len({{{identities}}}) == {len(self._shared)}")
        words, arrays = self._pass_numbers(compiled.instance.tape), ", ".join(self._arrays)
        make, unreadable = self._constant(partial(BoundKernel, compiled)), self._constant(UNREADABLE)
        lines = ["try:", *(f" {line}" for line in self._lines), f"except {unreadable}: return None"]
        lines.append(f"return {make}({words}, [{arrays}], (args, {{}}))")
        exec("\n ".join(["def bind(args):", *lines]), self._constants)
        made: Shortcut = self._constants.pop("bind")
        return made
