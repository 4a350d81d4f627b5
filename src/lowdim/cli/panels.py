"""`--panels`: which pictures a model has, and which of them to draw."""

import argparse
from typing import Any

_OF_ROWS = "scores", "biplot", "reconstruction"
_BY_CLASS = {  # by name, so that no other estimator is imported
    "PCA": ["scree", "scores", "loadings", "biplot", "reconstruction"],
    "Isomap": ["scree", "scores"],
    "StreamingCovariance": ["correlation"],
}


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
    if known := _BY_CLASS.get(type(model).__name__):
        return known
    params = model.get_params()
    if "criterion" in params:
        return ["criterion", "coefficients"]
    if "fit_intercept" in params:
        is_chosen = "rule" in params and params.get("n_components", "cv") == "cv"
        return ["cv"] * is_chosen + ["coefficients"] + ["scree"] * ("n_components" in params)
    return []
