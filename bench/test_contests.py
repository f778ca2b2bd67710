"""Each contest is ours against one rival."""

import pytest

from bench.cliffs import CLIFFS
from bench.comparison import Row
from bench.contests import CONTESTS, checked
from bench.fields import FIELDS
from bench.installed import installed_version
from bench.natural import NATURAL
from bench.networks import NETWORKS
from bench.overheads import BANDWIDTH, COMPILING, LAUNCHING

SECTIONS = {"bandwidth": BANDWIDTH, "launching": LAUNCHING, "compiling": COMPILING, "libraries": CONTESTS}
SECTIONS |= {"fields": FIELDS, "natural": NATURAL, "networks": NETWORKS, "cliffs": CLIFFS}
CASES = [
    (section, target, name)
    for target in ("cpu", "cuda")
    for section, contests in SECTIONS.items()
    for name, contest in contests.items()
    if target in contest.sizes
]


@pytest.mark.parametrize(("section", "target", "name"), CASES)
def test_contest(open_device, race, record, section, target, name):
    contest, device = SECTIONS[section][name], open_device(target)
    row = Row(section, target, name, contest.rival, contest.sizes[target])
    if contest.needs and not installed_version(contest.needs):
        record(row)
    race(row, *checked(contest, device, row.size), contest.launches)
