"""Imports go only downward."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "tfp_markov"
# From the bottom up. A module may import from its own layer and from those before it.
LAYERS = [
    *("backend", "errors", "progress", "limits", "files", "mistakes", "graphs"),
    *("data", "io", "parameters", "unrolling", "distributions", "curves", "interface", "schemes"),
    *("transitions", "batches", "features", "tables", "derived"),
    *("fitting", "fitting.smoothing", "fitting.likelihood", "fitting.scoring", "fitting.keras"),
    *("simulation", "export", "forecast", "summary", "saving", "plotting", "callbacks", "models"),
    *("workers", "many", "choice", "report", "__init__", "cli", "__main__"),
]


def layer(parts):
    """The layer of a module, from its name within the package."""
    return next((name for name in (".".join(parts[:2]), ".".join(parts[:1])) if name in LAYERS), "__init__")


def imported(path):
    """The full names of all that a file imports, wherever in the file."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            names = [f"{resolve_name('.' * node.level + (node.module or ''), package)}.{name}" for name in names]
        yield from (name.split(".") for name in names)


def test_imports_go_only_downward():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {'.'.join(parts)}"
        for path in PACKAGE.rglob("*.py")
        for parts in imported(path)
        if parts[0] == "tfp_markov"
        and LAYERS.index(layer(parts[1:])) > LAYERS.index(layer(path.relative_to(PACKAGE).with_suffix("").parts))
    ]
    assert not upward


def test_every_part_of_the_package_has_a_layer():
    parts = {path.stem for path in PACKAGE.glob("*.py")} | {
        ".".join(path.parent.relative_to(PACKAGE).parts) for path in PACKAGE.glob("*/**/__init__.py")
    }
    assert parts == set(LAYERS)


def test_smoothing_needs_neither_tensorflow_nor_a_model():
    records = ("curves.estimate.", "curves.terms.", "parameters.Array", "errors.", "fitting.smoothing.")
    allowed = ("numpy", "scipy", "threadpoolctl", *(f"tfp_markov.{name}" for name in records))
    names = {".".join(parts) for path in (PACKAGE / "fitting" / "smoothing").glob("*.py") for parts in imported(path)}
    assert "numpy" in names
    assert not {n for n in names if n.split(".")[0] not in sys.stdlib_module_names and not n.startswith(allowed)}
