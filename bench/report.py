"""Rewrites the results in docs/reference/performance.md, and its chart, from saved runs."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from bench.comparison import Comparison, merged
from bench.tables import lines

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def rewrite(page: Path, comparisons: list[Comparison]) -> None:
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} must have {BEGIN} and then {END}")
    image = _chart_lines(comparisons, page.with_suffix(".svg"))
    tables = lines(*comparisons)
    page.write_text("\n".join([before + BEGIN, "", *image, *tables, END + after]), encoding="utf-8")


def _chart_lines(comparisons: list[Comparison], chart: Path) -> list[str]:
    if not find_spec("matplotlib"):
        print("The page gets no chart, as matplotlib is missing.", file=sys.stderr)
        return []
    from bench.chart import draw

    return [f"![Speed-up over each peer]({chart.name})", ""] if draw(comparisons, chart) else []


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.report", description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=Path, help="files from bench.runs, --summary or --benchmark-json"
    )
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to rewrite")
    arguments = parser.parse_args()
    rewrite(arguments.page, merged([Comparison.load(path) for path in arguments.results]))


if __name__ == "__main__":
    main()
