"""Pictures for choosing a size or a penalty."""

from typing import Any

import numpy as np

from lowdim._summaries.regression import CRITERIA, cv_candidates
from lowdim.plot._axes import (
    GUIDE,
    Axes,
    axes,
    largest,
    legend,
    matplotlib,
    require,
    whole_ticks,
)

_MOST_MARKS = 50  # more bars or dots than this run together


def scree(model: Any, *, log: bool = False, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total, for a `PCA` or a `PCR`.

    For an `Isomap`, the residual variance by dimension. `log` gives a logarithmic scale.
    """
    is_isomap = hasattr(model, "residual_variance_")
    if not is_isomap:
        require(model, "explained_variance_ratio_", "a PCA, a PCR or an Isomap")
    shares = model.residual_variance_ if is_isomap else model.explained_variance_ratio_
    ax, counts = axes(ax), np.arange(1, len(shares) + 1)
    marker = "o" if len(shares) <= _MOST_MARKS else ""
    if is_isomap:
        ax.plot(counts, shares, marker=marker)
        ax.set(xlabel="dimension", ylabel="residual variance")
    else:
        if marker:
            each: Any = ax.bar(counts, shares, color="C0")
        else:
            each = ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, color="C0")
        (total,) = ax.plot(counts, shares.cumsum(), marker=marker, markersize=4, color="C1")
        legend(ax, [total, each], ["cumulative", "each"])
        ax.set(xlabel="component", ylabel="share of the variance")
    if log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
        if not is_isomap:
            ax.yaxis.set_major_formatter(matplotlib("ticker").PercentFormatter(1))
    ax.set_xlim(0.4, len(shares) + 0.6)
    whole_ticks(ax.xaxis)
    return ax


def coefficient_path(
    path: tuple[Any, ...],
    *,
    names: Any = None,
    chosen: float | None = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against the penalty.

    Parameters
    ----------
    path : tuple
        What `lasso_path` or `enet_path` returns, or just `(alphas, coefs)`.
    names : list of str, optional
        The columns' names, for the legend.
    chosen : float, optional
        A penalty to mark, such as a `LassoCV`'s `alpha_`.
    top : int
        How many columns to colour and name: those that join the model first.
    """
    if not isinstance(path, tuple | list) or len(path) < 2:
        raise TypeError("path must be the tuple that lasso_path or enet_path returns")
    alphas, coefs = np.asarray(path[0], float), np.asarray(path[1])
    if coefs.ndim != 2 or coefs.shape[1:] != alphas.shape:
        raise ValueError(f"coefs must have a column for each penalty, but has shape {coefs.shape}")
    names = [f"x{j}" for j in range(len(coefs))] if names is None else list(names)
    if len(names) != len(coefs):
        raise ValueError(f"there are {len(names):,} names for {len(coefs):,} columns")
    order = np.argsort(-alphas)
    used = np.flatnonzero(coefs.any(axis=1))
    alphas, lines = alphas[order], coefs[np.ix_(used, order)]
    by_size = np.argsort(-abs(lines).max(axis=1), kind="stable")  # settles ties
    named = by_size[largest(-(lines[by_size] != 0).argmax(axis=1), top)]
    ax = axes(ax)
    _penalty_axis(ax, alphas)
    others = np.delete(lines, named, axis=0)
    segments = np.stack(np.broadcast_arrays(alphas, others), axis=-1)
    ax.add_collection(
        matplotlib("collections").LineCollection(segments, color="0.8", linewidth=0.7)
    )
    ax.axhline(0, **GUIDE)
    handles = [ax.plot(alphas, lines[j])[0] for j in named]
    if handles:
        legend(ax, handles, [names[j] for j in used[named]], beside=True)
    if chosen is not None:
        ax.axvline(chosen, linestyle="--", **GUIDE)
    ax.autoscale_view()
    ax.set_ylabel("coefficient")
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validation error, within one standard error, with the choice marked.

    For a `LassoCV`, `ElasticNetCV`, `RidgeCV` or `PCR("cv")`.
    """
    require(model, "cv_mean_", "a model that was chosen by cross-validation")
    candidates, means, errors, row, column = cv_candidates(model)
    ax, handles = axes(ax), []
    if hasattr(model, "alpha_"):
        _penalty_axis(ax, candidates)
        choice = f"chosen: {model.alpha_:.3g}"
    else:
        ax.set_xlabel("components")
        whole_ticks(ax.xaxis)
        choice = f"chosen: {model.n_components_}"
    for values, mean, error in zip(candidates, means, errors, strict=True):
        order = np.argsort(values)
        x, mean, error = values[order], mean[order], error[order]
        (line,) = ax.plot(x, mean, marker="o" if len(x) <= _MOST_MARKS else "", markersize=4)
        ax.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0)
        handles.append(line)
    names = ["mean ± standard error"]
    if len(handles) > 1:
        names = [f"l1_ratio {ratio:g}" for ratio in model.l1_ratio]
    mark = _mark(ax, candidates[row, column], means[row, column])
    legend(ax, [*handles, mark], [*names, choice])
    ax.set_ylabel("cross-validated mean squared error")
    return ax


def subset_criteria(model: Any, criterion: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A `SubsetSelector`'s criterion against the number of columns, with the choice marked.

    `criterion` is a column of `path_`. Default: the one that made the choice.
    """
    require(model, "path_", "a SubsetSelector")
    known = [key for key in CRITERIA if key in model.path_]
    criterion = criterion or model.criterion_
    if criterion not in known:
        raise ValueError(f"criterion must be one of {known}, not {criterion!r}")
    sizes, values = list(model.path_["size"]), model.path_[criterion]
    ax, size = axes(ax), int(model.get_support().sum())
    ax.plot(sizes, values, marker="o" if len(sizes) <= _MOST_MARKS else "", markersize=4)
    legend(ax, [_mark(ax, size, values[sizes.index(size)])], [f"chosen: {size}"])
    ax.set(xlabel="columns", ylabel=CRITERIA[criterion].replace("R2", "R²"))
    whole_ticks(ax.xaxis)
    return ax


def _penalty_axis(ax: Axes, alphas: Any) -> None:
    """Logarithmic, with a place for a penalty of zero if there is one."""
    positive = alphas[alphas > 0]
    if positive.size == alphas.size:
        ax.set_xscale("log")
    elif positive.size:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    ax.set_xlabel("penalty (alpha)")


def _mark(ax: Axes, x: float, y: float) -> Any:
    ax.axvline(x, linestyle="--", **GUIDE)
    return ax.plot([x], [y], "o", color="black", markerfacecolor="none", markersize=10)[0]
