"""`lc.sync_grid`, the barrier over a whole dispatch."""

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active
from bytecode_frontend.values.kinds import i64
from luisa_lang.intrinsics import threads, waiting
from luisa_lang.intrinsics.atomics import atomic_store
from luisa_lang.runtime.resources import LaunchContext, LaunchResource

runs_natively(__name__)


class _Barrier(LaunchResource):
    purpose, region_names, needs_all_threads = "lc.sync_grid()", ("grid",), True

    def finish(self) -> None:
        atomic_store(self.words(), waiting.HAS_LEFT, i64(1), order="release")

    def open(self, launch: LaunchContext) -> list[int]:
        return [launch.allocate(waiting.BARRIER_BYTES, cleared=waiting.BARRIER_BYTES)]


def sync_grid() -> None:
    """Wait for all threads of the dispatch. What each has written before, the others can read after."""
    if active():
        evaluator().call(waiting.meet, _Barrier.current().words(), threads.thread_count())
    else:
        threads.host().meet_all()
