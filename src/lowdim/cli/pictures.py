"""`--plot`: some of `lowdim.plot`'s pictures, side by side in one file."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lowdim import plot
from lowdim.cli.inputs import Data
from lowdim.cli.panels import choose_panels
from lowdim.plot._axes import matplotlib
from lowdim.sources.outputs import atomic_file

_FORMATS = ".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".eps"
_PANEL_INCHES = 6, 4.8
_OF_MODEL: dict[str, Callable[..., Any]] = {
    "scree": plot.scree,
    "loadings": lambda pca, ax: plot.loadings(pca, range(min(pca.n_components_, 2)), ax=ax),
    "correlation": plot.correlation,
    "cv": plot.cv_curve,
    "coefficients": plot.coefficients,
    "criterion": plot.subset_criteria,
}


class _Named(np.ndarray):
    """As a pandas Series is, so that the legend gets a title."""

    name: str


def check_format(path: str) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"the picture {path} must end in one of {', '.join(_FORMATS)}")
    matplotlib("figure")


def draw(args: argparse.Namespace, model: Any, data: Data | None) -> None:
    panels = choose_panels(args, model, data is not None)
    if not args.panels and "scores" in panels and len(model.get_feature_names_out()) < 2:
        panels = ["scree"]
    color = None
    if data and data.color is not None:
        color = data.color.view(_Named)
        color.name = args.color
    width, height = _PANEL_INCHES
    # A bare Figure needs no display.
    figure = matplotlib("figure").Figure((width * len(panels), height), 130, layout="constrained")
    for name, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        if name in _OF_MODEL:
            _OF_MODEL[name](model, ax=ax)
        elif data is None or args.command == "isomap":
            plot.scores(model, color=color, ax=ax)
        elif name == "reconstruction":
            plot.reconstruction(model, data.source, ax=ax)
        else:
            getattr(plot, name)(model, data.source, color=color, ax=ax)
    with atomic_file(Path(args.plot).expanduser().resolve()) as file:
        figure.savefig(file, format=Path(args.plot).suffix[1:].lower())
