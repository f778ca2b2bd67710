"""Each program in plain NumPy, under `lc.jit` and beside each rival."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import luisa_lang as lc
from bench.arrays import ARRAY_PROGRAMS, RIVALS, arguments_of, check, fill_caches, set_up, size_of
from bench.comparison import Row
from bench.peers import OURS
from bench.timing import turn_off_disk_cache

TURNS = 3  # fewer than elsewhere, since NumPy's calls are long
CASES = [(target, name, rival) for target in RIVALS for name in ARRAY_PROGRAMS for rival in RIVALS[target]]


@pytest.fixture(scope="module", autouse=True)
def compiled_ahead(request, tmp_path_factory):
    """Compiling is not timed here, so all cores do it first. A failure shows again in the program's test."""
    selected = [item.callspec.params for item in request.session.items if item.module is request.module]
    folder = str(tmp_path_factory.mktemp("compiled"))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for target, name in dict.fromkeys((case["target"], case["name"]) for case in selected):
            pool.submit(fill_caches, folder, target, name)
    lc.settings.cache_dir = folder
    yield
    turn_off_disk_cache()


@pytest.fixture(scope="module")
def prepared():
    """Gives the arguments, NumPy's result and our checked version, and lets go of the program before."""

    @functools.lru_cache(1)
    def prepare(target, name):
        arguments = arguments_of(name, size_of(name, target))
        ours = set_up(OURS, target, name, arguments) or pytest.skip("the arrays on the GPU need CuPy")
        expected = set_up("NumPy", "cpu", name, arguments).result()
        check(ours.result(), expected, OURS)
        return arguments, expected, ours

    yield prepare
    prepare.cache_clear()


@pytest.mark.parametrize(("target", "name", "rival"), CASES)
def test_array_program(open_device, prepared, race, record, target, name, rival):
    open_device(target)
    arguments, expected, ours = prepared(target, name)
    row = Row("arrays", target, name, rival, size_of(name, target))
    theirs = set_up(rival, target, name, arguments)
    if not theirs:
        record(row)
    check(theirs.result(), expected, rival)
    race(row, ours, theirs, turns=TURNS)
