"""Summaries of the models that have no target."""

from typing import Any

import numpy as np

from lowdim._summaries.text import (
    Column,
    Summary,
    counted,
    feature_names,
    listed,
    name_column,
    short_name,
    table,
)

_MATRIX_COLUMNS = 8  # a wider matrix would wrap


def pca(model: Any, max_rows: int | None) -> Summary:
    """As R's `summary(prcomp(...))`, with a row for each component, and the first loadings."""
    variances, shares = model.explained_variance_, model.explained_variance_ratio_
    values = {
        "n_samples": model.n_samples_,
        "n_components": model.n_components_,
        "explained_variance": variances,
        "explained_variance_ratio": shares,
        "solver": model.solver_,
        "n_passes": model.n_passes_,
    }
    lines = [f"{_size(model.n_samples_, model)}, {counted(model.n_passes_, 'pass')}"]
    lines += table(
        [
            Column("component", range(1, len(variances) + 1), "d"),
            Column("deviation", np.sqrt(variances)),
            Column("variance", variances),
            Column("share", shares, ".2%"),
            Column("cumulative", shares.cumsum(), ".2%"),
        ],
        max_rows,
    )
    if hasattr(model, "feature_names_in_") and model.n_features_in_ <= (max_rows or np.inf):
        leading = enumerate(model.components_[:_MATRIX_COLUMNS], start=1)
        loadings = [Column(f"PC{i}", row, "z.4f") for i, row in leading]
        lines += table([name_column("loadings", feature_names(model)), *loadings], None)
    return Summary(values, lines)


def covariance(model: Any, max_rows: int | None) -> Summary:
    """Each column's mean and deviation, and the correlations of a few columns."""
    names, variances = feature_names(model), model.variance_
    values = {
        "n_samples": model.n_samples_seen_,
        "total_weight": model.total_weight_,
        "mean": model.mean_,
        "variance": variances,
    }
    size = _size(model.n_samples_seen_, model)
    if model.total_weight_ != model.n_samples_seen_:
        size += f", total weight {model.total_weight_:.6g}"
    columns = [Column("mean", values["mean"]), Column("deviation", np.sqrt(variances))]
    lines = [size, *table([name_column("column", names), *columns], max_rows)]
    if 1 < len(names) <= _MATRIX_COLUMNS:
        pairs = zip(names, model.correlation_, strict=True)
        columns = [Column(short_name(name, 11), row, "z.3f") for name, row in pairs]
        lines += table([name_column("correlation", names), *columns], None)
    return Summary(values, lines)


def correlation_filter(model: Any, max_rows: int | None) -> Summary:
    """The columns kept, and the kept column that each of the others duplicates."""
    names, kept = feature_names(model), model.get_support(indices=True)
    dropped = np.flatnonzero(~model.get_support())
    places = {names[j]: j for j in kept}
    originals = [places.get(column, column) for column in model.dropped_for_.values()]
    values = {"selected": kept, "dropped": dropped, "dropped_for": originals}
    lines = [f"kept {len(kept):,} of {len(names):,} columns: {listed([names[j] for j in kept])}"]
    if len(dropped):
        columns = [
            name_column("dropped", [names[j] for j in dropped]),
            name_column("duplicates", [names[j] for j in originals]),
        ]
        lines += table(columns, max_rows)
    return Summary(values, lines)


def isomap(model: Any, max_rows: int | None) -> Summary:
    """The residual variance by dimension, which stops falling at that of the surface."""
    (n, k), landmarks = model.embedding_.shape, model.landmarks_
    values = {
        "n_samples": n,
        "n_components": k,
        "n_landmarks": None if landmarks is None else len(landmarks),
        "residual_variance": model.residual_variance_,
    }
    method = "exact" if landmarks is None else counted(len(landmarks), "landmark")
    columns = [
        Column("dimension", range(1, k + 1), "d"),
        Column("deviation", model.embedding_.std(axis=0, ddof=1, dtype=np.float64)),
        Column("residual variance", model.residual_variance_, ".4g"),
    ]
    return Summary(values, [f"{_size(n, model)}, {method}", *table(columns, max_rows)])


def _size(rows: int, model: Any) -> str:
    return f"{counted(rows, 'row')}, {counted(model.n_features_in_, 'column')}"
