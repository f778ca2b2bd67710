"""The steps of a recording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from luisa_lang.autodiff.adjoints import Array, memory_of
from luisa_lang.autodiff.launches import RecordedLaunch
from luisa_lang.autodiff.saving import Saved
from luisa_lang.runtime.buffer import Buffer

Pullback = Callable[..., Sequence[Any]]
"""Takes a buffer with the adjoints of each output, or None, and gives an array or None for each input."""


class HostStep:
    """Anything but one launch writes some arrays. Without a pullback, their new contents are constants."""

    needs: tuple[range, ...] = ()

    def __init__(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        pullback: Pullback | None = None,
        *,
        keeps_adjoints: bool = False,
        is_rule: bool = False,
        again: Callable[[], object] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.pullback = inputs, outputs, pullback
        self.keeps_adjoints = keeps_adjoints  # of the outputs, as when those are new, or it only saves them
        self.is_rule = is_rule  # the pullback is a user's, which reads these arrays and launches kernels
        self.again = again
        self.arrays = [array for array in map(memory_of, (*inputs, *outputs)) if array.span]
        self.reads, self.writes = (
            [x.span for x in map(memory_of, side) if x.span] for side in (inputs, outputs)
        )
        self.leaves = [*self.reads, *self.writes] if is_rule and pullback else []
        self.unrepeatable = [] if again else self.writes


Step = RecordedLaunch | HostStep
"""Each has the spans that it `reads` and `writes`. Its derivative `needs` some as the step has found them,
and some as it `leaves` them. It can be run again only from copies of what it has left in the `unrepeatable`.
"""


@dataclass(eq=False)
class Entry:
    """One occurrence of a step."""

    step: Step
    log: Buffer[Any] | None = None  # if the launch itself has filled one
    saves: list[Saved] = field(default_factory=list)  # of what this or an earlier derivative needs
    is_rerun: bool = True  # a launch is not, if its results are all that it has written
    results: list[Saved] = field(default_factory=list)  # of the unrepeatable spans
