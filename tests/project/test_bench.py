"""The benchmark's tables, its report and its contests. Nothing is timed."""

import itertools
import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from bench import checkouts, contests, report
from bench.comparison import Comparison, Row, merged
from bench.contests import checked
from bench.fields import FIELDS
from bench.installed import installed_version
from bench.natural import NATURAL
from bench.rivals import FIVE
from bench.tables import lines

PAGE = f"Before.\n\n{report.BEGIN}\nOld figures.\n{report.END}\n\nAfter.\n"


@pytest.fixture
def comparison():
    """Numba has all six workloads, Taichi and ISPC have five, and Warp and the GPU are missing."""
    rows = [Row("speed", "cpu", "csr", "Numba", 4096, 2e-6, 1e-6)]
    for name in FIVE:
        for rival, seconds in ("Numba", 0.032), ("Taichi", 0.002), ("ISPC", 0.0005):
            rows.append(Row("speed", "cpu", name, rival, 64, 0.001, seconds))
        rows.append(Row("speed", "cpu", name, "Warp", 64))
    rows[3].note = "avx2-i32x8"
    rows += [
        Row("compiling", "cpu", "large", "Numba", 23, 1.5, 6),
        Row("compiling", "cpu", "small", "Taichi", 64),
        Row("growth-memory", "cpu", "chain", "ten times as long", 300, 4e6, 3e7),
    ]
    versions = {"Numba": "1.2", "Warp": None, "CuPy": None}
    return Comparison(["csr", *FIVE], versions, {"cpu": "Some processor", "cuda": None}, rows)


def cells(comparison):
    """Each row of each table, by its first cell."""
    rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines(comparison) if "|" in line]
    return {first: rest for first, *rest in rows}


def test_the_table_of_speed_ups(comparison):
    table = cells(comparison)
    assert table["workload"] == ["size", "luisa-lang", "Numba", "Taichi", "ISPC", "Warp", "best Python peer"]
    assert table["csr"] == ["4,096", "2.00 µs", "0.50x", "", "", "", "0.50x"]
    assert table["saxpy"] == ["64", "1.00 ms", "32.00x", "2.00x", "0.50x", "missing", "2.00x"]
    assert table["geometric mean of the five"][2:] == ["32.00x", "2.00x", "0.50x", "", "2.00x"]
    assert table["geometric mean of all 6"][2:] == ["16.00x", "", "", "", "1.59x"]
    assert table["worst"][2:] == ["0.50x", "2.00x", "0.50x", "", "0.50x"]


def test_leaving_out_a_loss_gives_no_mean(comparison):
    del comparison.rows[0]
    assert "geometric mean of all 6" not in cells(comparison)


def test_the_tables_of_pairs(comparison):
    table = cells(comparison)
    assert table["large"] == ["23", "1.50 s", "Numba: 6.00 s", "4.00x"]
    assert table["small"] == ["64", "", "Taichi: missing", ""]
    assert table["chain"] == ["300", "4.00 MB", "30.00 MB", "7.50x"]


def test_the_array_programs_have_a_column_for_each_rival(comparison):
    comparison.programs = {"edges": ["arrays"], "logistic": ["arrays"], "sieve": ["jit-serial"]}
    comparison.rows = [
        Row("arrays", "cpu", "edges", "NumPy", 64, 0.001, 0.008),
        Row("arrays", "cpu", "edges", "JAX", 64),
        Row("arrays", "cpu", "logistic", "NumPy", 64, 0.002, 0.001),
    ]
    table = cells(comparison)
    assert table["program"] == ["size", "lc.jit", "NumPy", "JAX"]
    assert table["edges"] == ["64", "1.00 ms", "8.00x", "missing"]
    assert (table["geometric mean of all 2"][2:], table["worst"][2:]) == (["2.00x", ""], ["0.50x", ""])


def test_the_programs_written_for_numba_have_a_mean_and_a_worst(comparison):
    comparison.programs = {"jacobi": ["jit-parallel"], "sobel": ["jit-parallel"], "sieve": ["jit-serial"]}
    comparison.rows = [
        Row("jit-parallel", "cpu", "jacobi", "Numba", 64, 0.001, 0.008),
        Row("jit-parallel", "cpu", "sobel", "Numba", 64, 0.002, 0.001),
    ]
    table = cells(comparison)
    assert table["jacobi"] == ["64", "1.00 ms", "8.00 ms", "8.00x"]
    assert (table["geometric mean of all 2"][-1], table["worst"][-1]) == ("2.00x", "0.50x")
    del comparison.rows[1]
    assert "geometric mean of all 2" not in cells(comparison)


@pytest.mark.parametrize(
    ("section", "ratios", "shown"),
    [
        ("io", [9, 1, 2], "2.00x"),
        ("io", [2, 1], "1.00x"),
        ("gradient-cost", [2, 9, 1], "2.00x"),
        ("gradient-cost", [1, 9, 2, 3], "3.00x"),
    ],
)
def test_several_runs_show_the_median_and_never_the_better_of_two(comparison, section, ratios, shown):
    runs = [replace(comparison, rows=[Row(section, "cpu", "case", "rival", 1, 1, r)]) for r in ratios]
    elsewhere = replace(comparison, hardware={"cpu": "Another processor"})
    together, apart = merged([*runs, elsewhere])
    assert cells(together)["case"][-1] == shown and apart == elsewhere
    assert f"Median of {len(ratios)} runs." in lines(together)


def test_a_table_from_another_commit_says_so(comparison):
    older = replace(comparison, commit="abc", rows=[Row("io", "cpu", "case", "rival", 1, 1, 2)])
    text = [line for line in lines(*merged([older, comparison])) if line]
    assert text.count("## CPU") == 1 and "at an unknown commit" in text[1]
    caption = text[text.index("### I/O from kernels") + 1]
    assert "not this section's main one" in caption and "at commit abc" in caption


def test_the_manual_shows_all_saved_results():
    saved = merged([*map(Comparison.load, sorted((report.PAGE.parents[2] / "bench/results").glob("*.json")))])
    page = report.PAGE.read_text("utf-8")
    assert saved and "\n".join(lines(*saved)) in page


def test_two_checkouts_are_compared_by_their_median_turn(capsys):
    class Pretended:
        root = "somewhere"

        def __init__(self, *times):
            self.results = {"cases": itertools.repeat([["cpu", "a"], ["cpu", "b"], ["jit", "c"]])}
            self.results |= {"prepare": itertools.repeat(None), "take_turn": iter(times)}

        def send(self, method, *arguments):
            self.receive = lambda: {"result": next(self.results[method])}

    assert checkouts.compare([Pretended(*[1] * 6), Pretended(1, 2, 50, 8, 8, 1)], "^cpu", 3, True)
    assert capsys.readouterr().out.splitlines()[-1].endswith("geometric mean of 2: 4.000, worst: 8.000")


def test_hardware_versions_and_what_is_missing(comparison):
    text = [line for line in lines(comparison) if line]
    assert text[:2] == [
        "## CPU",
        "Measured on Some processor, at an unknown commit: Numba 1.2, Warp missing.",
    ]
    assert "ISPC's fastest targets: saxpy `avx2-i32x8`." in text
    assert text[-2:] == ["## GPU", "The device is missing."]


def test_a_package_that_is_absent_has_no_version():
    assert installed_version("pytest") == pytest.__version__
    assert installed_version("no_such_peer") is None


def test_both_kinds_of_saved_file_load(comparison, tmp_path):
    summary, whole = tmp_path / "new" / "summary.json", tmp_path / "whole.json"
    comparison.save(summary)
    whole.write_text(json.dumps({"benchmarks": [], "comparison": comparison.summary()}))
    assert Comparison.load(summary) == Comparison.load(whole) == comparison


@pytest.fixture
def rewrite(comparison, tmp_path, monkeypatch):
    """Runs `python -m bench.report` on a page with this text, and gives its new text."""

    def run(text):
        page, saved = tmp_path / "page.md", tmp_path / "run.json"
        page.write_text(text, "utf-8")
        comparison.save(saved)
        monkeypatch.setattr(sys, "argv", ["report", str(saved), f"--page={page}"])
        report.main()
        return page.read_text("utf-8")

    return run


def test_without_matplotlib_the_report_has_just_the_tables(comparison, rewrite, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    expected = PAGE.replace("Old figures.", "\n".join(["", *lines(comparison)]))
    assert rewrite(PAGE) == rewrite(expected) == expected
    assert "matplotlib is missing" in capsys.readouterr().err


def test_the_report_draws_the_same_chart_each_time(rewrite, tmp_path):
    pytest.importorskip("matplotlib")
    assert "](page.svg)" in rewrite(PAGE)
    chart = (tmp_path / "page.svg").read_bytes()
    labels = {text.strip() for text in ElementTree.fromstring(chart).itertext()}
    assert {"CPU: Some processor", "csr", *FIVE, "Numba", "Warp (missing)"} <= labels
    rewrite(PAGE)
    assert (tmp_path / "page.svg").read_bytes() == chart


def test_without_speed_ups_there_is_no_chart(comparison, rewrite):
    comparison.rows = comparison.select("compiling", "cpu")
    assert ".svg" not in rewrite(PAGE)


@pytest.mark.parametrize("text", ["No markers.", report.BEGIN, report.END + report.BEGIN])
def test_a_page_without_its_markers_is_left_alone(rewrite, tmp_path, text):
    with pytest.raises(ValueError, match="must have"):
        rewrite(text)
    assert (tmp_path / "page.md").read_text() == text


def test_the_manual_has_the_markers():
    assert report.END in report.PAGE.read_text("utf-8").partition(report.BEGIN)[2]


CONTESTS = contests.CONTESTS | FIELDS | NATURAL


@pytest.mark.parametrize("name", [name for name, contest in CONTESTS.items() if "tiny" in contest.sizes])
@pytest.mark.slow
def test_both_versions_of_a_contest_match_numpy(compiled_device, name):
    assert len(checked(CONTESTS[name], compiled_device, CONTESTS[name].sizes["tiny"])) == 2
