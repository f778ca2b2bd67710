"""Each grep's output is compared with GNU grep's before it is timed."""

import pytest

from bench import kernel_io
from bench.comparison import Row
from bench.timing import best_times
from luisa_lang import io

each_target = pytest.mark.parametrize("target", ["cpu", "cuda"])
REQUESTS = 10_000


@pytest.fixture(scope="module")
def text_file(tmp_path_factory):
    kernel_io.write_text(path := tmp_path_factory.mktemp("grep") / "text")
    yield path
    path.unlink()


@each_target
def test_round_trip(open_device, record, target):
    device = open_device(target)
    with io.Host() as host:
        runs = kernel_io.round_trips(device, host, REQUESTS), kernel_io.relaunches(device, REQUESTS)
        row = Row("io", target, "a request's round trip", "a launch for each answer", 1)
        record(row, *(seconds / REQUESTS for seconds in best_times(runs)))


@pytest.mark.parametrize("pattern", kernel_io.PATTERNS)
@each_target
def test_grep(open_device, record, text_file, target, pattern):
    ours, theirs = kernel_io.greps(open_device(target), text_file, pattern)
    assert ours.launch() == theirs.launch()
    row = Row("io", target, f"grep for {len(pattern)} bytes", "GNU grep", kernel_io.FILE_BYTES)
    record(row, *best_times([ours, theirs], turns=3))
