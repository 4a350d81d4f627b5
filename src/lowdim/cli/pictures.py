"""`--plot`: some of `lowdim.plot`'s pictures, side by side in one file."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lowdim
from lowdim import plot
from lowdim.cli.inputs import Data
from lowdim.plot._axes import matplotlib
from lowdim.sources.outputs import atomic_file

_FORMATS = ".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".eps"
_PANEL_INCHES = 6, 4.8
_OF_ROWS = "scores", "biplot", "reconstruction"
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


def choose_panels(args: argparse.Namespace, model: Any, has_rows: bool) -> list[str]:
    """The panels to draw. `model` need not be fitted, so a mistake shows before the work."""
    if not args.plot:
        return []
    kind = type(model).__name__
    known = [name for name in _known(model) if has_rows or name not in _OF_ROWS or kind == "Isomap"]
    if not known:
        raise ValueError(f"there is no picture for {kind}")
    if unknown := [name for name in args.panels or [] if name not in known]:
        raise ValueError(f"--panels: {unknown[0]!r} is not one of {', '.join(known)}")
    default = ["scores"] if args.command == "transform" and "scores" in known else known[:2]
    panels = args.panels or default
    if getattr(args, "color", None) and not {"scores", "biplot"} & set(panels):
        raise ValueError("--color needs scores or biplot among the panels")
    return panels


def _known(model: Any) -> list[str]:
    """The first two are the default."""
    if isinstance(model, lowdim.PCA):
        return ["scree", "scores", "loadings", "biplot", "reconstruction"]
    if isinstance(model, lowdim.Isomap):
        return ["scree", "scores"]
    if isinstance(model, lowdim.StreamingCovariance):
        return ["correlation"]
    params = model.get_params()
    if "criterion" in params:
        return ["criterion", "coefficients"]
    if "fit_intercept" in params:
        is_chosen = "rule" in params and params.get("n_components", "cv") == "cv"
        return ["cv"] * is_chosen + ["coefficients"] + ["scree"] * ("n_components" in params)
    return []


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
