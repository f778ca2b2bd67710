"""Small parallel loops run serially by default, which would leave their kernels untested."""

from contextlib import contextmanager
from unittest.mock import patch

from luisa_lang.jit import planning
from luisa_lang.jit.processors import Cpu


@contextmanager
def every_loop_launched():
    """Gives a list that gets, for each kernel of a loop of the user's, the counts of its levels."""
    counts, usual_work, usual_load = [], Cpu.least_work, Cpu.load

    def least_work(cpu, body):
        return usual_work(cpu, body) if body.mark.attr.is_trusted else 1

    def load(cpu, compiled, facts, launch):
        loop = launch.body.mark.attr
        counts.extend([tuple(launch.counts)] * (not (loop.is_trusted or loop.is_speculative)))
        return usual_load(cpu, compiled, facts, launch._replace(work=1 << 30))

    with (
        patch.multiple(Cpu, least_work=least_work, load=load, can_undo=lambda *_: True),
        patch.object(planning, "few_threads", lambda: 1),
    ):
        yield counts
