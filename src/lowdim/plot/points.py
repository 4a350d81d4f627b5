"""Pictures with a mark for each row of the data."""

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
    matplotlib,
    positions,
    require,
)
from lowdim.plot._colours import Colouring
from lowdim.plot._rows import Limits, Plane, count_cells, extent
from lowdim.sources import Source
from lowdim.sources.shard import Array

MOST_POINTS = 100_000
_MOST_LABELS = 1000
_MOST_VECTOR_POINTS = 5000  # more would make a PDF or an SVG slow to open
_ARROW_COLOUR = "#a01818"


def scores(
    model: Any,
    X: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    color: Any = None,
    labels: Any = None,
    limits: Limits | None = None,
    bins: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Every row on two components: as points, or past 100,000 rows as an image of their density.

    Call it as `scores(model, X)`, as `scores(isomap)` for the fitted points, or as `scores(Z)` with
    scores that you already have. Files are read in blocks, so they may have any length.

    Parameters
    ----------
    components : pair of int
        Those on the horizontal and the vertical axis.
    color : array of shape (n_samples,), optional
        Groups or numbers. In an image, a cell mixes the colours of its rows.
    labels : list of str, optional
        A name to write by each point, for at most 1,000.
    limits : ((left, right), (bottom, top)), optional
        The part to show. Default: all rows.
    bins : int
        The cells along each side of an image.
    """
    if np.shape(components) != (2,):
        raise ValueError(f"components must be two positions, such as (0, 1), not {components!r}")
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be a positive integer, not {bins!r}")
    if limits is not None and not (
        np.shape(limits) == (2, 2) and np.isfinite(limits).all() and (np.diff(limits) > 0).all()
    ):
        raise ValueError(f"limits must be ((left, right), (bottom, top)), not {limits!r}")
    matplotlib("axes")  # fail before the data is read
    plane = Plane(model, X, components)
    n, chosen = plane.n, plane.components
    colouring = None if color is None else Colouring(color, n)
    if labels is not None and not len(labels) == n <= _MOST_LABELS:
        raise ValueError(
            f"labels must name each row, up to {_MOST_LABELS:,}; there are {len(labels):,} "
            f"labels for {n:,} rows"
        )
    with plane.pairs() as pairs:
        spread = extent(pairs)
        ax = axes(ax)
        if n > MOST_POINTS:
            _density(ax, pairs, spread if limits is None else limits, bins, colouring)
        else:
            _scatter(ax, pairs.read(0, n), colouring, labels)
    if colouring:
        colouring.explain(ax)
    if limits is not None:
        ax.set(xlim=limits[0], ylim=limits[1])
    ax.set_xlabel(component_title(model, chosen[0]), **PLAIN)
    ax.set_ylabel(component_title(model, chosen[1]), **PLAIN)
    return ax


def biplot(
    pca: Any,
    X: Any,
    *,
    components: tuple[int, int] = (0, 1),
    top: int = 10,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`scores`, with an arrow for each of the `top` columns of largest loading in the plane.

    The arrows are the loadings times one factor, on axes of equal scale, so that a point's
    projection on an arrow rebuilds that column. Other options are those of `scores`.
    """
    require(pca, "components_", "a PCA")
    chosen = positions(components, pca.n_components_, "component")
    arrows = pca.components_[chosen].T
    if pca.whiten:  # what the scores lose, the arrows gain
        arrows = arrows * np.sqrt(pca.explained_variance_[chosen])
    shown = largest(np.linalg.norm(arrows, axis=1), top)
    ax = scores(pca, X, components=components, ax=ax, **options)
    reach = abs(np.array([ax.get_xlim(), ax.get_ylim()])).max(axis=1)
    tips = arrows[shown] * (0.75 * reach.max() / (abs(arrows).max() or 1))
    ax.axhline(0, linestyle=":", **GUIDE)
    ax.axvline(0, linestyle=":", **GUIDE)
    if options.get("limits") is None:
        ax.update_datalim(1.3 * tips)  # with room for the names
        ax.autoscale()
    ax.set_aspect("equal", adjustable="datalim" if options.get("limits") is None else "box")
    names, style = feature_names(pca), {"arrowstyle": "->", "color": _ARROW_COLOUR, "shrinkA": 0}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=style | {"shrinkB": 0})
    _name_tips(ax, tips, [label(names[j]) for j in shown])
    return ax


def _name_tips(ax: Axes, tips: Array, names: list[str]) -> None:
    """Correlated columns point the same way, so a name that would cover another moves aside."""
    ax.apply_aspect()
    taken: list[Any] = []
    halo = {"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.5}
    for tip, name in zip(tips, names, strict=True):
        x, y = tip / (np.hypot(*tip) or 1)
        text = ax.annotate(
            name,
            tip,
            (3 * x, 3 * y),
            textcoords="offset points",
            ha="left" if x > 0.3 else "right" if x < -0.3 else "center",
            va="bottom" if y > 0.3 else "top" if y < -0.3 else "center",
            color=_ARROW_COLOUR,
            fontsize="small",
            bbox=halo,
            **PLAIN,
        )
        for step in range(1, 60):
            if not text.get_window_extent().count_overlaps(taken):
                break
            text.set_y(3 * y + 2 * step * (-1) ** step)
        taken.append(text.get_window_extent().padded(1))
        if abs(text.get_position()[1] - 3 * y) > 8:
            thread = {"arrowstyle": "-", "color": "0.5", "linewidth": 0.5, "shrinkA": 0}
            ax.annotate("", tip, text.get_position(), textcoords="offset points", arrowprops=thread)


def _scatter(ax: Axes, points: Array, colouring: Colouring | None, labels: Any) -> None:
    n = len(points)
    # In the file's order, the last group of a sorted file would hide the others.
    order = np.random.default_rng(0).permutation(n) if colouring else slice(None)
    ax.scatter(
        points[order, 0],
        points[order, 1],
        s=np.clip(20_000 / n, 1.5, 20),
        c=colouring.mixed(colouring.channels(slice(None)))[order] if colouring else "C0",
        alpha=np.clip(30 / np.sqrt(n), 0.6 if colouring else 0.25, 0.9),
        linewidths=0,
        rasterized=n > _MOST_VECTOR_POINTS,
    )
    if labels is not None:
        style: dict[str, Any] = {"fontsize": "x-small", "color": "0.3", "ha": "center"} | PLAIN
        for point, name in zip(points, labels, strict=True):
            ax.annotate(label(name), point, (0, 3), textcoords="offset points", **style)


def _density(
    ax: Axes, pairs: Source, limits: Limits, bins: int, colouring: Colouring | None
) -> None:
    counts, means = count_cells(pairs, limits, bins, colouring.channels if colouring else None)
    norm = matplotlib("colors").LogNorm(1, max(counts.max(), 2))
    style: dict[str, Any] = {
        "extent": (*limits[0], *limits[1]),
        "origin": "lower",
        "aspect": "auto",
    }
    if colouring:
        # A cell with a single row stays visible, since outliers are what people look for.
        opacity = (counts > 0) * (0.35 + 0.65 * norm(counts.clip(1)).data)
        image = ax.imshow(np.dstack([colouring.mixed(means).clip(0, 1), opacity]), **style)
    else:
        image = ax.imshow(np.ma.masked_equal(counts, 0), norm=norm, **style)
        ax.figure.colorbar(image, ax=ax, label="rows in a cell")
    image.set_interpolation("nearest")
