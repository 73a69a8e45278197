"""The rules of the source tree that import-linter cannot state."""

import ast
import tomllib
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
MOST_FILES = 20

# The package of each source file.
PACKAGES = {
    file: ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
    for package, folder in SETUP["package-dir"].items()
    for file in (ROOT / folder).rglob("*.py")
}


def imports_in(file):
    """Dotted names as written, also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)


def package_of(name):
    while name and name not in PACKAGES.values():
        name = name.rpartition(".")[0]
    return name


def test_no_two_folders_import_each_other():
    """Within each folder, its own files count as one more subfolder."""
    imported = defaultdict(set)
    for file, package in PACKAGES.items():
        for other in {package_of(resolve_name(name, package)) for name in imports_in(file)} - {"", package}:
            ours, theirs = ([*name.split("."), "(own files)"] for name in (package, other))
            depth = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=False), 1) if a != b)
            imported["/".join(ours[:depth])].add("/".join(theirs[:depth]))
    assert "paralang/ir" in imported["paralang/compiler"]
    TopologicalSorter(imported).prepare()  # its error lists a circle


def test_imports_below_api_are_relative():
    below = [file for file in PACKAGES if not file.is_relative_to(ROOT / "api")]
    assert below
    assert not [(file, name) for file in below for name in imports_in(file) if name.split(".")[0] == "paralang"]


def test_no_folder_is_crowded():
    others = [file for folder in ("tests", "benchmarks", "docs", "examples") for file in (ROOT / folder).rglob("*.py")]
    counts = Counter(file.parent for file in [*PACKAGES, *others])
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES}


def test_every_package_is_installed():
    assert sorted(SETUP["packages"]) == sorted(set(PACKAGES.values()))
