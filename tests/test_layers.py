"""Imports go only downward."""

import ast
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "tfp_markov"
# From the bottom up. A module may import from itself and from those before it.
LAYERS = [
    *("errors", "progress", "limits", "files", "mistakes"),
    *("data", "parameters", "distributions", "transitions", "curves", "fitting"),
    *("simulation", "saving", "export", "analysis", "plotting", "callbacks", "models"),
    *("workers", "many", "candidates", "choice", "report", "__init__", "cli", "__main__"),
]


def imported(path):
    """The top-level parts of the package that a file imports, wherever in the file."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            names = [f"{resolve_name('.' * node.level + (node.module or ''), package)}.{name}" for name in names]
        for parts in (name.split(".") for name in names):
            if parts[0] == "tfp_markov":
                yield parts[1] if len(parts) > 1 and parts[1] in LAYERS else "__init__"


def test_imports_go_only_downward():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        for name in imported(path)
        if LAYERS.index(name) > LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not upward
