"""Checks of the models' parameters."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from lowdim.linear_model.folds import RULES
from lowdim.linear_model.subproblem import Options
from lowdim.sources.shard import Array


def check_params(params: dict[str, Any]) -> None:
    """Check those that mean the same in every model."""
    for name, (is_valid, expected) in _SHARED_PARAMS.items():
        if name in params and not is_valid(params[name]):
            check(name, params[name], False, expected)


def check(name: str, value: Any, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def is_number(value: Any, low: float, high: float) -> bool:
    is_real = type(value) is float or isinstance(value, numbers.Real)
    return is_real and low <= float(value) <= high and math.isfinite(value)


def is_count(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool) and bool(value >= 1)


_SWITCH = (lambda value: isinstance(value, (bool, np.bool_))), "True or False"
_SIZE = (lambda value: is_number(value, 0, math.inf)), "a number that is not negative"
_SHARED_PARAMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(["fit_intercept", "standardize", "positive", "warm_start"], _SWITCH),
    **dict.fromkeys(["alpha", "tol"], _SIZE),
    "max_iter": (is_count, "a positive integer"),
    "rule": (lambda value: value in RULES, f"one of {RULES}"),
}


def checked_vector(name: str, values: Any, high: float = math.inf) -> Array:
    """One or more numbers from 0 to `high`, as a float64 vector."""
    vector = np.atleast_1d(values)
    if vector.ndim != 1 or not vector.size or vector.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be one or more numbers, not {values!r}")
    if (bad := np.flatnonzero(~((vector >= 0) & (vector <= high) & np.isfinite(vector)))).size:
        limit = "finite and not negative" if high == math.inf else f"from 0 to {high:g}"
        raise ValueError(f"{name} must be {limit}, but entry {bad[0]} is {vector[bad[0]]}")
    return vector.astype(np.float64)


def check_grid(alphas: object, eps: float, l1_ratio: float) -> int:
    """Check the arguments that make a grid of penalties, and return its length."""
    if not is_count(alphas):
        return len(checked_vector("alphas", alphas))
    check("eps", eps, is_number(eps, 1e-300, 1), "between 0 and 1")
    if l1_ratio == 0:
        raise ValueError("with l1_ratio=0 no penalty empties the model, so give the alphas")
    return int(alphas)  # type: ignore[call-overload]


def make_options(
    p: int,
    fit_intercept: bool,
    standardize: bool,
    penalty_factor: object,
    positive: bool,
    tol: float,
    max_iter: int,
) -> Options:
    factors = (
        np.ones(p) if penalty_factor is None else checked_vector("penalty_factor", penalty_factor)
    )
    if len(factors) != p:
        raise ValueError(f"penalty_factor has {len(factors)} entries for {p} feature(s)")
    # A gap below this is rounding.
    return Options(
        bool(fit_intercept),
        bool(standardize),
        factors,
        bool(positive),
        max(tol, 1e-14),
        int(max_iter),
    )
