"""Random programs give CPython's answers. `python -m tests.fuzz` runs longer batches of the same."""

import luisa_lang as lc
from tests.fuzz.compare import check
from tests.fuzz.programs import generate
from tests.fuzz.summary import Summary


def survey(seeds, targets):
    summary = Summary()
    for seed in seeds:
        summary.add(seed, check(generate(seed), targets))
    return summary


def test_random_programs_agree_with_cpython():
    summary = survey(range(80), ["cpu", lc.Device().name])
    assert summary.count("mismatch") == 0, f"{summary}\nSee: python -m tests.fuzz --reduce SEED"
    assert summary.count("refused") <= 8, str(summary)
