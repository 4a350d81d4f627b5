"""What a PCA is asked for: its parameters, checked and fitted to the data."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels.spectrum import EPSILON, SINGLE_EPSILON
from lowdim.passes.missing import check_missing
from lowdim.sources.shard import Array, epsilon_of

_TRUTH_VALUES, _INTEGERS = (bool, np.bool_), (int, np.integer)
_SOLVERS = ("auto", "covariance", "gram", "lanczos", "jacobi", "power", "sketch")
# Repeats of rows add only null components, so this many are plenty.
_MOST_REPEATS = 256


class Request(NamedTuple):
    n_components: int | float | None
    standardize: bool
    tol: float  # the relative error allowed in each variance
    epsilon: float  # the relative precision of the input
    narrow: bool  # whether the input has 32 bits or fewer
    solver: str
    seed: int | None
    rows: int  # those with a positive weight
    most: int  # the most components that there can be
    ddof: float = 1
    fewest: int = 1  # the components that a fraction is known to need

    @property
    def limit(self) -> int:
        """The most components that may be kept."""
        return self.n_components if isinstance(self.n_components, int) else self.most

    def allowed_errors(self, variances: Array, largest: float, slack: float = 8) -> Array:
        """Within `tol` or, for small variances, `slack` roundings of the largest singular value."""
        epsilon, cutoff = (SINGLE_EPSILON, 1e-3) if self.narrow else (EPSILON, 1e-5)
        singular, slip = np.sqrt(variances), 2 * slack * epsilon * np.sqrt(largest)
        small = variances < cutoff**2 * largest
        return np.maximum(self.tol * variances, small * slip * (2 * singular + slip))


def make_request(
    pca: Any, n_features: int, data: np.dtype[Any], rows: int, weight: float, ddof: float = 1
) -> Request:
    asked: Any = pca.n_components
    if _is_count(asked):
        asked = int(asked)
        if asked > n_features:
            raise ValueError(f"n_components={asked} is more than the {n_features} feature(s)")
    elif isinstance(asked, numbers.Real) and 0 < float(asked) < 1:
        asked = float(asked)
    elif asked is not None:
        raise ValueError(
            "n_components must be a positive integer, a fraction between 0 and 1, or None, "
            f"not {asked!r}"
        )
    for name, value in ("standardize", pca.standardize), ("whiten", pca.whiten):
        if not isinstance(value, _TRUTH_VALUES):
            raise ValueError(f"{name} must be True or False, not {value!r}")
    if pca.solver not in _SOLVERS:
        raise ValueError(f"solver must be one of {_SOLVERS}, not {pca.solver!r}")
    if pca.tol is not None and not (isinstance(pca.tol, numbers.Real) and 0 < float(pca.tol) < 1):
        raise ValueError(f"tol must be between 0 and 1, not {pca.tol!r}")
    seed = pca.random_state
    if seed is not None and not _is_count(seed, least=0):
        raise ValueError(f"random_state must be a non-negative integer or None, not {seed!r}")
    check_missing(pca.missing, pca.missing_value)
    narrow = data.itemsize <= 4
    epsilon = epsilon_of(data)
    tol = float(pca.tol or (1e-5 if narrow else 1e-9))
    most = min(n_features, max(rows, int(min(weight, _MOST_REPEATS))))
    if pca.solver == "sketch":
        most = min(most, sketch_size(pca))
    return Request(
        asked, bool(pca.standardize), tol, epsilon, narrow, pca.solver, seed, rows, most, ddof
    )


def sketch_size(pca: Any) -> int:
    count = int(pca.n_components) if _is_count(pca.n_components) else 0
    if pca.standardize:
        raise ValueError(
            "a sketch cannot standardize, since the scales are known only after its one pass. "
            "Scale the columns with Source.map, or use another solver."
        )
    if pca.sketch_size is None:
        if not count:
            raise ValueError("solver='sketch' needs a count as n_components, or a sketch_size")
        return max(2 * count, 64)
    if not _is_count(pca.sketch_size) or pca.sketch_size < count:
        raise ValueError(
            f"sketch_size must be an integer of at least {max(count, 1)}, not {pca.sketch_size!r}"
        )
    return int(pca.sketch_size)


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, _INTEGERS) and not isinstance(value, bool) and bool(value >= least)
