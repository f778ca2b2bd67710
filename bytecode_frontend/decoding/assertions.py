"""Finds `assert` statements among the steps, to drop them or to undo what pytest has made of them."""

from collections.abc import Iterator, Sequence

from bytecode_frontend.decoding.decoder import NULL, Instruction

_PYTEST_GLOBALS = ("@pytest_ar", "@py_builtins")


def drop(steps: Sequence[Instruction]) -> None:
    """Go on after a failed assertion as after one that holds: from its last test's other target."""
    passed = {}
    for step in sorted(steps, key=lambda step: step.index):
        if step.operation.name == "branch":
            for mine, other in (step.successors, step.successors[::-1]):
                if mine.operation.name == "assertion_error":
                    passed[mine] = other
    for step in steps:
        step.successors = [passed.get(successor, successor) for successor in step.successors]


def restore(steps: Sequence[Instruction]) -> None:
    """In a test module, a failed assertion first builds an explanation. Skip to its `raise`."""
    skipped: set[Instruction] = set()
    for step in steps:
        if step.operation.name == "branch" and step not in skipped:
            for index, target in enumerate(step.successors):
                if any(next_step.operation.arg in _PYTEST_GLOBALS for next_step in _globals_ahead(target)):
                    explanation = list(_until_raise(target))
                    skipped.update(explanation)
                    step.successors[index] = _plain_failure(explanation)


def _globals_ahead(step: Instruction) -> Iterator[Instruction]:
    seen = set()
    while len(step.successors) == 1 and step not in seen:
        seen.add(step)
        if step.operation.name == "load_global":
            yield step
        step = step.successors[0]


def _until_raise(first: Instruction) -> Iterator[Instruction]:
    pending, seen = [first], {first}
    while pending:
        yield (step := pending.pop())
        pending += [successor for successor in step.successors if successor not in seen]
        seen.update(step.successors)


def _plain_failure(explanation: list[Instruction]) -> Instruction:
    def step(name: str, arg: object, *successors: Instruction) -> Instruction:
        return Instruction(
            last.operation._replace(name=name, arg=arg), explanation[0].index, list(successors)
        )

    last = next(each for each in explanation if each.operation.name == "raise")
    formatter = next((each for each in explanation if each.operation[:2] == _FORMATTER), None)
    if formatter is None:
        return step("assertion_error", None, last)
    # The user's message is the argument of that formatter, whose result goes before this text.
    text = next(each for each in explanation if str(each.operation.arg).startswith("\n>assert "))
    text.operation, text.successors = last.operation, []
    (message,) = formatter.successors
    return step(
        "assertion_error", None, message if message.operation.arg is NULL else step("const", NULL, message)
    )


_FORMATTER = ("load_attribute", "_format_assertmsg")
