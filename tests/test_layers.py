"""Imports go down only."""

import ast
from pathlib import Path

import lowdim

LAYERS = [
    {"_config"},
    {"kernels", "sources"},
    {"passes"},
    {"_model", "_summaries"},
    {"_accumulator", "_sklearn", "linalg"},
    {"columns", "covariance"},
    {"decomposition", "linear_model"},
    {"manifold", "selection"},
    {"_loading", "_warmup", "plot"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def test_imports_go_down():
    root = Path(lowdim.__file__).parent
    for path in root.rglob("*.py"):
        home = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lowdim."):
                used = node.module.split(".")[1]
                assert used == home or HEIGHT[used] < HEIGHT[home], f"{path} imports {used}"
