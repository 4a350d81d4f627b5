"""Imports go down only, and take no other package's private names."""

import ast
from pathlib import Path

import pytest

import lowdim

LAYERS = [
    {"_config"},
    {"kernels", "sources"},
    {"passes"},
    {"_summaries"},
    {"_model"},
    {"_accumulator", "_sklearn", "linalg"},
    {"columns", "covariance"},
    {"decomposition", "linear_model"},
    {"manifold", "selection"},
    {"_loading", "_warmup", "plot"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
ROOT = Path(lowdim.__file__).parent
MODULES = {name for path in ROOT.rglob("*.py") for name in (path.stem, path.parent.name)}


def imported(code):
    """The dotted parts of all that `code` imports from lowdim, inside functions too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports must be absolute"
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if parts[0] == "lowdim" and parts[1:] != ["__version__"]:
                    yield parts[1:]


def faults(home, code):
    for parts in imported(code):
        # The top package's own names are the estimators, which stand just below `_loading`.
        used = parts[0] if parts and parts[0] in HEIGHT else "manifold"
        if used != home:
            is_private = parts and parts[-1].startswith("_") and parts[-1] not in MODULES
            if HEIGHT[used] >= HEIGHT[home] or is_private:
                yield ".".join(["lowdim", *parts])


def test_imports_go_down_and_are_public():
    for path in ROOT.rglob("*.py"):
        home = path.relative_to(ROOT).parts[0].removesuffix(".py")
        assert not list(faults(home, path.read_text(encoding="utf-8"))), path


@pytest.mark.parametrize(
    "line",
    [
        "from lowdim.linalg.top import top_eigh",
        "from lowdim import linalg",
        "import lowdim.linalg",
        "from lowdim import PCA",
        "import lowdim",
        "from lowdim.sources.source import _ALL",
    ],
)
def test_a_fault_inside_a_function_is_found(line):
    assert len(list(faults("passes", f"def f():\n    {line}"))) == 1
