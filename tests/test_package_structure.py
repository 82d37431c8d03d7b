"""Rules on the package's modules that import-linter does not check."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from helpers import ROOT, run_python

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "pgmdsl").rglob("*.py")
}


def iter_imported_modules(path):
    """Include the imports within functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in PATHS else node.module


def test_imports_have_no_cycle():
    imports = {name: PATHS.keys() & iter_imported_modules(path) for name, path in PATHS.items()}
    assert set(TopologicalSorter(imports).static_order()) == set(PATHS)


def test_file_names_are_unique():
    counts = Counter(path.name for path in PATHS.values() if path.name != "__init__.py")
    assert [name for name, count in counts.items() if count > 1] == []


def test_startup_imports_neither_scipy_nor_numba():
    script = "import sys, pgmdsl.cli.main; print(*sorted({'scipy', 'numba'} & sys.modules.keys()))"
    assert run_python("-c", script).stdout.strip() == b""
