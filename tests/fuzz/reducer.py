"""Shrinks a program for as long as it stays interesting."""

import re
from dataclasses import replace

_LOOP_STEP = re.compile(r"\s*(passes\d+ \+= 1|if passes\d+ > .*)")  # without these a loop never ends
_KEPT = ("import", "@lc.kernel", "@lc.jit", "@lc.vectorize", "def kernel", "def function", "def calls")
_CALL = "    out[i] = function("  # it stays, with the line before it, which assigns `i`
_CONSTANTS = {"bool": ["True", "False"], "int": ["1"], "float": ["1.0"]}


def reduce(program, is_interesting):
    def attempt(source):
        nonlocal program
        candidate = replace(program, source=source)
        if len(source) >= len(program.source) or not _is_python(source) or not is_interesting(candidate):
            return False
        program = candidate
        return True

    before = None
    while program.source != before:
        before = program.source
        for number in reversed(range(before.count("\n"))):
            any(map(attempt, _without_statement(program.source.splitlines(), number)))
        for text in sorted(program.expressions, key=len, reverse=True):
            if not text.isidentifier() and not text.isdigit() and text in program.source:
                any(attempt(program.source.replace(text, other)) for other in _simpler(program, text))
    if "def kernel(" in program.source:
        attempt(_without_unused_parameters(program.source))
    return program


def _is_python(source):
    try:
        compile(source, "candidate", "exec")
    except SyntaxError:
        return False
    return True


def _indent(line):
    return len(line) - len(line.lstrip())


def _without_statement(lines, number):
    """Sources in which the statement at a line is gone, or has left only its body."""
    line = lines[number] if number < len(lines) else ""
    if not line or line.startswith(_KEPT) or _LOOP_STEP.fullmatch(line):
        return
    if any(near.startswith(_CALL) for near in lines[number : number + 2]):
        return
    if line.strip() == "break" and _LOOP_STEP.fullmatch(lines[number - 1]):
        return
    end = number + 1
    while end < len(lines) and _indent(lines[end]) > _indent(line):
        end += 1
    start = number - (line.startswith(("def", "class")) and lines[number - 1].startswith("@"))
    body = [inner[4:] for inner in lines[number + 1 : end]]
    for replacement in ([], body, [" " * _indent(line) + "pass"]):
        yield re.sub(r"\n{4,}", "\n\n\n", "\n".join([*lines[:start], *replacement, *lines[end:], ""]))


def _simpler(program, text):
    """Expressions of the same kind, so that the program stays clear of silent differences."""
    kind = program.expressions[text]
    inner = [other for other, its in program.expressions.items() if its == kind and other in text]
    return [*_CONSTANTS.get(kind, [f"lc.{kind}(1)"]), *sorted(inner, key=len)[:4]]


def _without_unused_parameters(source):
    head, parameters, body = re.split(r"def kernel\((.*)\):", source)
    used = [name for name in parameters.split(", ") if re.search(rf"\b{name}\b", body)]
    return f"{head}def kernel({', '.join(used)}):{body}"
