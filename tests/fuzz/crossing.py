"""Runs the dynamic families' programs under `@lc.jit`, with statements added that only CPython can run.

`python -m tests.fuzz.crossing FIRST COUNT` prints each program that disagrees with its undecorated self.
"""

import ast
import random
import sys
import warnings

import luisa_lang as lc
from tests.fuzz.families import dynamic, generate

_BLOCKS = ("body", "orelse", "finalbody")


def program(theme, seed):
    """Its `function` runs in a loop, and notes `h` in a global list at some random places."""
    dice, tree = random.Random(seed), ast.parse(generate(theme, seed).source)
    function = next(node for node in tree.body if getattr(node, "name", "") == "function")
    (first, *middle, last), loop = (
        function.body,
        dice.choice(["for _ in range(3):", "while (n := n + 1) % 4:"]),
    )
    if not any(isinstance(node, ast.Nonlocal) for node in ast.walk(function)) or dice.random() < 0.5:
        function.body = [first, wrapper := ast.parse(f"{loop} pass").body[0], last]
        wrapper.body = middle
    blocks = [getattr(node, name) for node in ast.walk(function) for name in _BLOCKS if hasattr(node, name)]
    for block in dice.choices([x for x in blocks if type(x) is list and x], k=dice.randrange(3)):
        note = dice.choice(["TRACE.append(h)", "if h % 3 == 0: TRACE.append(h)"])
        block.insert(dice.randint(1, len(block)), ast.parse(note).body[0])
    return ast.unparse(tree)


def outcomes(source, decorate):
    names = {"TRACE": [], "__name__": "fuzzed"}
    exec(compile(source, "fuzzed.py", "exec"), names)
    function, found = decorate(names["function"]), []
    for n in range(12):
        try:
            found.append(function(n))
        except Exception as error:
            found.append(type(error).__name__)
    return found, names["TRACE"]


def agrees(theme, seed):
    source = program(theme, seed)
    with warnings.catch_warnings(action="ignore"):
        return outcomes(source, lc.jit) == outcomes(source, lambda function: function)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        for theme in dynamic.THEMES:
            if not agrees(theme, seed):
                print(f"{theme}:{seed}", flush=True)
