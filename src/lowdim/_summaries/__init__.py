"""What a fitted model has found, as text for people and as values for programs.

The tables are functions of a model's public attributes, so nothing here imports an estimator.
"""

import numbers
from collections.abc import Callable
from typing import Any

from lowdim._summaries import reduction, regression
from lowdim._summaries.text import MAX_ROWS, Summary, printable

_BY_CLASS: dict[str, Callable[[Any, int | None], Summary]] = {
    "PCA": reduction.pca,
    "StreamingCovariance": reduction.covariance,
    "CorrelationFilter": reduction.correlation_filter,
    "Isomap": reduction.isomap,
    "SubsetSelector": regression.subsets,
    "LinearModel": regression.linear,
}


def summarise(model: Any, max_rows: int | None = MAX_ROWS) -> Summary:
    """Tables of at most `max_rows` rows."""
    if max_rows is not None and not (isinstance(max_rows, numbers.Integral) and max_rows >= 2):
        raise ValueError(f"max_rows must be an integer of at least 2, or None, not {max_rows!r}")
    kind = next((cls.__name__ for cls in type(model).__mro__ if cls.__name__ in _BY_CLASS), None)
    if kind is None:
        raise TypeError(f"a {type(model).__name__} has no summary")
    values, lines = _BY_CLASS[kind](model, max_rows)
    shared = {
        "class": type(model).__name__,
        "n_features": model.n_features_in_,
        "feature_names": getattr(model, "feature_names_in_", None),
    }
    return Summary(shared | values, [_title(model), *lines])


def _title(model: Any) -> str:
    """A model with an array among its parameters would fill the screen."""
    title = repr(model)
    return printable(title) if len(title) <= 100 and "\n" not in title else type(model).__name__
