"""From the arguments to an estimator that is ready to fit."""

import contextlib
import inspect
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

import lowdim
from lowdim.cli.options import MISSING, refuse
from lowdim.passes.sweep import require_memory

_RIDGE_ALPHAS = np.logspace(-4, 8, 25)  # Python's default, as scikit-learn's, tries only three


def build(cls: Any, args: Namespace, names: Any, **params: Any) -> Any:
    """An estimator, with those of the options `names` that were given."""
    known = inspect.signature(cls).parameters
    refuse(args, [name for name in names if name not in known], f"to {cls.__name__}")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return cls(**given | params)


def regression(args: Namespace) -> Any:
    """One value of each penalty option fixes the model; none or several call for a choice."""
    fixed, chosen = {
        "ols": (lowdim.LinearRegression, None),
        "ridge": (lowdim.Ridge, lowdim.RidgeCV),
        "lasso": (lowdim.Lasso, lowdim.LassoCV),
        "elastic-net": (lowdim.ElasticNet, lowdim.ElasticNetCV),
        "pcr": (lowdim.PCR, None),
    }[args.method]
    if args.method != "elastic-net":
        refuse(args, ["l1_ratio"], f"to --method {args.method}")
    if chosen is None:
        refuse(args, ["alpha"], f"to --method {args.method}")
    if args.n_components is not None:
        refuse(args, ["cv", "shuffle", "rule", "max_components"], "when -k fixes the components")
    ratios = args.l1_ratio or []
    params = {"l1_ratio": ratios if len(ratios) > 1 else ratios[0]} if ratios else {}
    options = [
        "n_components", "max_components", "cv", "rule", "eps", "tol", "max_iter", "standardize",
        "positive", "fit_intercept", *MISSING,
    ]  # fmt: skip
    if args.alpha and len(args.alpha) == 1 and len(ratios) <= 1:
        refuse(args, ["cv", "rule", "eps"], "when --alpha fixes the penalty")
        return build(fixed, args, options, alpha=args.alpha[0], **params)
    if args.alpha:
        refuse(args, ["eps"], "when --alpha lists the penalties")
        params["alphas"] = args.alpha
    elif args.method == "ridge":
        params["alphas"] = _RIDGE_ALPHAS
    return build(chosen or fixed, args, options, **params)


@contextlib.contextmanager
def shuffled(args: Namespace, model: Any, n: int) -> Iterator[None]:
    """Give `cv` a fold for each row during the fit, and keep those out of the saved model."""
    if not getattr(args, "shuffle", None):
        refuse(args, ["seed"], "without --shuffle")
        yield
        return
    from lowdim.linear_model.folds import fold_count

    count = fold_count(model.get_params().get("cv"))
    if count is None:
        raise ValueError("--shuffle does not apply without folds")
    dtype = np.min_scalar_type(count)
    require_memory(4 * dtype.itemsize * n, f"--shuffle for {n:,} rows")
    if count <= n:  # else the fit explains
        folds = np.tile(np.arange(count, dtype=dtype), -(-n // count))[:n]
        np.random.default_rng(args.seed or 0).shuffle(folds)
        model.set_params(cv=folds)
    yield
    model.set_params(cv=count)
