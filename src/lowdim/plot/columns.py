"""Pictures with a mark for each column of the data."""

from typing import Any

import numpy as np

from lowdim._summaries.text import feature_names
from lowdim.plot._axes import (
    GUIDE,
    PLAIN,
    Axes,
    axes,
    component_title,
    label,
    largest,
    legend,
    positions,
    require,
    whole_ticks,
)
from lowdim.plot._rows import read_rows, rows_for
from lowdim.sources.shard import Array

_MOST_NAMES = 25  # that one axis has room for
_MOST_CELLS = 1000  # along one side of an image
_IMAGES = 8


def loadings(
    pca: Any, components: Any = 0, *, top: int | None = None, ax: Axes | None = None
) -> Axes:
    """The weight of each column in one or several components.

    Bars for the `top` columns of largest weight (default: 25). If there are more columns than that
    and they have no names, the default is a line across them all, as suits a spectrum.
    """
    require(pca, "components_", "a PCA")
    chosen = positions(components, pca.n_components_, "component")
    weights, titles = pca.components_[chosen], [component_title(pca, i) for i in chosen]
    if top is None and weights.shape[1] > _MOST_NAMES and not hasattr(pca, "feature_names_in_"):
        ax = axes(ax)
        ax.axhline(0, **GUIDE)
        legend(ax, ax.plot(weights.T, linewidth=1), titles)
        ax.set(xlabel="column", ylabel="loading")
        return ax
    shown = largest(abs(weights).max(axis=0), _MOST_NAMES if top is None else top)
    ax = axes(ax)
    legend(ax, _bars(ax, pca, weights, shown, "loading"), titles, beside=len(chosen) > 1)
    return ax


def coefficients(model: Any, *, top: int = 25, ax: Axes | None = None) -> Axes:
    """Bars for the `top` largest coefficients of a regression, in the data's units."""
    require(model, "coef_", "a regression")
    coefs = np.atleast_2d(model.coef_)
    sizes = abs(coefs).max(axis=0)
    shown = largest(sizes, top)[: np.count_nonzero(sizes)]
    ax = axes(ax)
    handles = _bars(ax, model, coefs, shown, "coefficient")
    if len(coefs) > 1 and len(shown):
        legend(ax, handles, [f"target {i}" for i in range(len(coefs))], beside=True)
    return ax


def _bars(ax: Axes, model: Any, values: Array, shown: Array, what: str) -> list[Any]:
    names, places, height = feature_names(model), np.arange(len(shown)), 0.8 / len(values)
    handles = [
        ax.barh(places - 0.4 + (i + 0.5) * height, row[shown], height)
        for i, row in enumerate(values)
    ]
    ax.axvline(0, **GUIDE)
    ax.set_yticks(places, [label(names[j]) for j in shown], **PLAIN)
    ax.set_ylim(max(len(shown), 1) - 0.4, -0.6)
    cut = f" (the largest {len(shown)} of {len(names):,})" * (len(shown) < len(names))
    ax.set_xlabel(what + cut if len(shown) else f"every {what} is zero")
    return handles


def reconstruction(
    pca: Any,
    X: Any,
    rows: Any = None,
    *,
    shape: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Some rows of `X` against what the components rebuild of them. Only those rows are read.

    Parameters
    ----------
    rows : int or list of int, optional
        Default: the first row, or the first 8 as images.
    shape : tuple, optional
        `(height, width)` or `(height, width, 3)` shows the rows as images, above their rebuilt
        selves. Otherwise they are lines across the columns.
    """
    require(pca, "components_", "a PCA")
    source, p = rows_for(pca, X), pca.n_features_in_
    if shape is not None and (np.prod(shape) != p or len(shape) < 2 or shape[2:] not in [(), (3,)]):
        raise ValueError(
            f"shape must be (height, width) or (height, width, 3) with {p:,} entries, not {shape}"
        )
    if rows is None:
        rows = range(min(len(source), _IMAGES)) if shape else 0
    chosen = positions(rows, len(source), "row")
    originals, scores = read_rows(pca, source, chosen)
    rebuilt = pca.inverse_transform(scores)
    ax, title = axes(ax), f"rebuilt from {pca.n_components_}"
    if shape:
        _images(ax, np.stack([originals, rebuilt]).reshape(2, len(chosen), *shape), chosen, title)
        return ax
    handles, names = [], []
    for row, original, copy in zip(chosen, originals, rebuilt, strict=True):
        (line,) = ax.plot(original, linewidth=2.5, alpha=0.4, marker="o" * (p <= _MOST_NAMES))
        handles += [line, *ax.plot(copy, "--", color=line.get_color(), linewidth=1.2)]
        names += [f"row {row}", title]
    legend(ax, handles, names, beside=len(chosen) > 1)
    if hasattr(pca, "feature_names_in_") and p <= _MOST_NAMES:
        _slanted_names(ax, pca)
    else:
        ax.set_xlabel("column")
        whole_ticks(ax.xaxis)
    ax.set_ylabel("value")
    return ax


def _images(ax: Axes, tiles: Array, rows: list[int], title: str) -> None:
    """Both rows of tiles take the originals' scale, so that equal values look the same."""
    low, high = np.nanmin(tiles[0]), np.nanmax(tiles[0])
    tiles = np.nan_to_num((tiles - low) / (high - low or 1)).clip(0, 1)
    for y, strip in enumerate(tiles):
        for x, tile in enumerate(strip):
            extent = x - 0.48, x + 0.48, y + 0.48, y - 0.48
            ax.imshow(tile, cmap="gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    ax.set_xticks(range(len(rows)), map(str, rows))
    ax.set_yticks([0, 1], ["original", title])
    ax.set(xlim=(-0.5, len(rows) - 0.5), ylim=(1.5, -0.5), xlabel="row", frame_on=False)
    ax.set_aspect(tiles.shape[2] / tiles.shape[3])
    ax.tick_params(length=0)


def correlation(stream: Any, *, ax: Axes | None = None) -> Axes:
    """The correlation matrix of a `StreamingCovariance`. Past 1,000 columns, cells are averaged."""
    require(stream, "total_weight_", "a StreamingCovariance")
    matrix, p = stream.correlation_, stream.n_features_in_
    if p > _MOST_CELLS:
        starts = np.arange(0, p, -(-p // _MOST_CELLS))
        counts = np.diff(starts, append=p)
        sums = np.add.reduceat(np.add.reduceat(matrix, starts), starts, axis=1)
        matrix = sums / np.outer(counts, counts)
    ax = axes(ax)
    extent = -0.5, p - 0.5, p - 0.5, -0.5
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, extent=extent)
    ax.figure.colorbar(image, ax=ax, label="correlation")
    if p <= _MOST_NAMES:
        _slanted_names(ax, stream)
        ax.set_yticks(range(p), map(label, feature_names(stream)), **PLAIN)
    else:
        ax.set(xlabel="column", ylabel="column")
    return ax


def _slanted_names(ax: Axes, model: Any) -> None:
    names = [label(name) for name in feature_names(model)]
    ax.set_xticks(
        range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", **PLAIN
    )
