"""The manual's examples run and print what it shows, its links lead somewhere, and it names the whole API."""

import dataclasses
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import luisa_lang as lc
from luisa_lang.intrinsics import cooperation

pytestmark = pytest.mark.every_python

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`\n]+)`")
LINK = re.compile(r"\]\(([^)\s]+)\)")
ONE_VERSION = re.compile(r"# as on Python (\d+)\.(\d+)")
TOP_FOLDERS = ("luisa_lang", "bytecode_frontend", "lowering", "tests", "docs", "bench", "examples", ".ci")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def examples(text):
    """Each Python block's first line and code, and the text block right after it, if there is one."""
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None]):
        if block[1] == "python":
            is_output = (
                following and following[1] == "text" and text[block.end() : following.start()].isspace()
            )
            yield text.count("\n", 0, block.start()) + 2, block[2], following[2] if is_output else None


def is_for_this_python(code):
    """Bytecode differs between versions, so an example can name the one whose output the page shows."""
    named = ONE_VERSION.search(code)
    return not named or tuple(map(int, named.groups())) == sys.version_info[:2]


def missing_paths(text):
    """A path starts at the root, or else it is a file's last folders and name, as `sharing/solver.py` is."""
    files = [
        f"/{path.relative_to(ROOT).as_posix()}" for top in TOP_FOLDERS for path in ROOT.glob(f"{top}/**/*.*")
    ]
    code = [
        *CODE_SPAN.findall(BLOCK.sub("", text)),
        *(b[2] for b in BLOCK.finditer(text) if b[1] in ("sh", "diff")),
    ]
    for word in re.findall(r"[\w./<>]+", " ".join(code)):
        is_path = re.fullmatch(r"[\w./]+\.(py|pyi|hpp|md|toml|ini)|(\w+|\.ci)(/[\w.]+)+/?", word)
        if is_path and not (ROOT / word).exists() and not any(file.endswith(f"/{word}") for file in files):
            yield word


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def names_in_code(page):
    return set(re.findall(r"\w+", " ".join(CODE_SPAN.findall(prose(page)))))


def test_output_belongs_to_the_block_right_before_it():
    text = "```python\na\n```\n\n```text\nb\n```\n```python\nc\n```\nWords.\n```text\nd\n```\n"
    assert list(examples(text)) == [(2, "a\n", "b\n"), (9, "c\n", None)]


@pytest.mark.no_ptx
@each_page
def test_examples(page, tmp_path, monkeypatch, capsys, settings):
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    settings(**dataclasses.asdict(lc.settings))  # puts them back afterwards
    for line, code, expected in examples(page.read_text(encoding="utf-8")):
        exec(compile("\n" * (line - 1) + code, str(page), "exec"), vars(module))  # tracebacks quote the page
        printed = capsys.readouterr().out
        if is_for_this_python(code):
            assert expected in (None, printed), f"{page.name}:{line} printed:\n{printed}"


@each_page
def test_links(page):
    for link in LINK.findall(CODE_SPAN.sub("", prose(page))):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), link


def test_missing_paths_are_found():
    text = "`lowering/ir`, `ir/ops.py`, `lowering/gone`, `ps.py`, `a / b`\n```sh\npytest tests/gone.py\n```\n"
    assert list(missing_paths(text)) == ["lowering/gone", "ps.py", "tests/gone.py"]


@pytest.mark.parametrize(
    "page", [ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("internals/*.md"))], ids=lambda page: page.name
)
def test_source_paths_exist(page):
    assert list(missing_paths(page.read_text(encoding="utf-8"))) == []


def test_the_api_page_has_every_public_name():
    public = {
        name for name, value in vars(lc).items() if name[0] != "_" and not isinstance(value, ModuleType)
    }
    assert public - names_in_code(DOCS / "reference/api.md") == set()


@pytest.mark.parametrize(
    "layer",
    [lc.patterns, lc.algorithms, lc.fields, lc.autodiff, lc.io, cooperation],
    ids=lambda layer: layer.__name__,
)
def test_each_layer_has_a_page_with_its_names(layer):
    for page in (f"guide/{layer.__name__.rpartition('.')[2]}.md", "reference/api.md"):
        assert set(layer.__all__) - names_in_code(DOCS / page) == set(), page


def test_the_extension_page_has_every_name():
    assert set(lc.extend.__all__) - names_in_code(DOCS / "reference/extend.md") == set()


def test_the_runtime_page_has_every_setting():
    assert dataclasses.asdict(lc.settings).keys() - names_in_code(DOCS / "reference/runtime.md") == set()
