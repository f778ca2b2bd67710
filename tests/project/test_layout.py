"""What tests share lies in `tests/support`, so that each test file can be moved or deleted by itself."""

import ast

from tests.support.scripts import ROOT


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names)


def test_nothing_imports_a_test_file():
    paths = [*ROOT.glob("tests/**/*.py"), *ROOT.glob("bench/**/*.py")]
    tests = {path.stem for path in paths if path.stem.startswith("test_")}
    imports = [(path.name, name) for path in paths for name in imported_by(path)]
    assert [(file, name) for file, name in imports if tests.intersection(name.split("."))] == []
