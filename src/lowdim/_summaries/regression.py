"""Summaries of the models that have a target."""

from typing import Any

import numpy as np

from lowdim._summaries.text import (
    Column,
    Summary,
    counted,
    feature_names,
    listed,
    name_column,
    number,
    table,
)

# The results that some linear models have and others lack.
_OPTIONAL = (
    "alpha", "l1_ratio", "n_components", "rank", "dual_gap", "alphas", "cv_mean", "cv_se",
    "explained_variance_ratio",
)  # fmt: skip
CRITERIA = {
    "rss": "RSS",
    "r2": "R2",
    "adjr2": "adj. R2",
    "cp": "Cp",
    "aic": "AIC",
    "bic": "BIC",
    "ebic": "EBIC",
    "cv": "CV error",
}
_STARS = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]


def linear(model: Any, max_rows: int | None) -> Summary:
    """As R's `summary(lm(...))` for least squares, and as glmnet's `coef` for the others."""
    inference = getattr(model, "inference_", None)
    values = {"coef": model.coef_, "intercept": model.intercept_, "n_passes": model.n_passes_}
    values |= {key: getattr(model, f"{key}_") for key in _OPTIONAL if hasattr(model, f"{key}_")}
    lines = [f"{counted(model.n_features_in_, 'column')}, {counted(model.n_passes_, 'pass')}"]
    if inference:
        values |= inference._asdict()
        lines = [f"{counted(inference.n_samples, 'row')}, {lines[0]}"]
    if "cv_mean" in values:
        lines += _choices(model)
    elif "n_components" in values:
        lines.append(_components(model))
    if values.get("rank", model.n_features_in_) < model.n_features_in_:
        lines.append(f"rank {model.rank_:,}: the columns are dependent, so the norm is the least")
    if "dual_gap" in values:
        lines.append(f"duality gap {np.max(model.dual_gap_):.2g}")
    coefs, names = np.atleast_2d(model.coef_), feature_names(model)
    for target, intercept in enumerate(np.atleast_1d(model.intercept_)):
        if len(coefs) > 1:
            lines += ["", f"target {target}"]
        start = intercept if model.fit_intercept else None
        if inference:
            own = type(inference)(*(_of_target(field, model, target) for field in inference))
            lines += _tests(names, coefs[target], start, own, max_rows)
        else:
            lines += _coefficients(names, coefs[target], start, max_rows)
    return Summary(values, lines)


def subsets(model: Any, max_rows: int | None) -> Summary:
    """As R's `summary(regsubsets(...))`: each size's columns and criteria, then the winner."""
    path, names, kept = model.path_, feature_names(model), model.get_support(indices=True)
    sizes = list(path["size"])
    values = {
        "selected": kept,
        "coef": model.coef_,
        "intercept": model.intercept_,
        "criterion": model.criterion_,
        "optimal": model.optimal_,
        "n_passes": model.n_passes_,
        "path": path,
    }
    reason = "as asked" if model.n_features else f"by {CRITERIA[model.criterion_]}"
    lines = [f"kept {len(kept):,} of {counted(len(names), 'column')} {reason}, marked *"]
    if model.method == "best" and not model.optimal_:
        lines.append("the search stopped early, so better subsets may exist")
    changes, places = [], {name: j for j, name in enumerate(names)}
    before: set[int] = set()
    for chosen in path["columns"]:
        now = {places.get(column, column) for column in chosen}
        moves = [f"+{names[j]}" for j in sorted(now - before)]
        changes.append(listed(moves + [f"-{names[j]}" for j in sorted(before - now)]))
        before = now
    columns = [
        Column("", [size == len(kept) for size in sizes], lambda won: "*" * bool(won)),
        Column("size", sizes, "d"),
        *(
            Column(title, path[key], "z.4f" if key.endswith("r2") else ".6g")
            for key, title in CRITERIA.items()
            if key in path and (key != "ebic" or key == model.criterion_)
        ),
        Column("change from the row above", changes, str, left=True),
    ]
    lines += table(columns, max_rows, sizes.index(len(kept)))
    return Summary(values, lines + _coefficients(names, model.coef_, model.intercept_, max_rows))


def cv_candidates(model: Any) -> tuple[Any, Any, Any, int, int]:
    """What cross-validation tried: the candidates, their errors and standard errors, each with a
    row for each `l1_ratio`, and then the row and the column of the one that was chosen."""
    mean, error = np.atleast_2d(model.cv_mean_, model.cv_se_)
    if not hasattr(model, "alpha_"):
        return np.arange(1, mean.size + 1)[None], mean, error, 0, max(model.n_components_ - 1, 0)
    alphas = np.atleast_2d(model.alphas_ if hasattr(model, "alphas_") else model.alphas)
    row = list(model.l1_ratio).index(model.l1_ratio_) if len(mean) > 1 else 0
    return alphas, mean, error, row, int(abs(alphas[row] - model.alpha_).argmin())


def _choices(model: Any) -> list[str]:
    _, mean, error, row, column = cv_candidates(model)
    choice = f"alpha {model.alpha_:.6g}" if hasattr(model, "alpha_") else _components(model)
    if len(mean) > 1:
        choice += f", l1_ratio {model.l1_ratio_:g}"
    folds = getattr(model, "mse_path_", None)
    method = "leave-one-out" if folds is None else counted(folds.shape[-1], "split")
    return [
        f"chosen from {counted(mean.size, 'candidate')} by the rule {model.rule}: {choice}",
        f"mean squared error {number(mean[row, column])}, with standard error "
        f"{number(error[row, column], '.3g')}, by {method}",
    ]


def _components(model: Any) -> str:
    share = model.explained_variance_ratio_.sum()
    return f"{counted(model.n_components_, 'component')}, with {share:.2%} of the variance of X"


def _coefficients(names: Any, coef: Any, intercept: Any, max_rows: int | None) -> list[str]:
    """Those that are not zero: in the columns' order if all fit, and else the largest first."""
    shown = np.flatnonzero(coef)
    notes = [f"{len(shown):,} of {len(coef):,} coefficients are not zero"] * (
        len(shown) < len(coef)
    )
    if max_rows is not None and len(shown) + (intercept is not None) > max_rows:
        shown = shown[np.argsort(-abs(coef[shown]), kind="stable")]
        notes.append("the largest come first")
    terms, estimates = [names[j] for j in shown], list(coef[shown])
    if intercept is not None:
        terms, estimates = ["(intercept)", *terms], [intercept, *estimates]
    lines = table([name_column("term", terms), Column("estimate", estimates)], max_rows, keep=0)
    return lines + ["", "; ".join(notes)] * bool(notes)


def _of_target(field: Any, model: Any, target: int) -> Any:
    return field[target] if np.ndim(model.coef_) == 2 and np.ndim(field) else field


def _tests(names: Any, coef: Any, intercept: Any, fit: Any, max_rows: int | None) -> list[str]:
    rows = list(zip(names, coef, fit.coef_se, fit.coef_t, fit.coef_p, strict=True))
    is_cut = max_rows is not None and len(rows) + (intercept is not None) > max_rows
    if is_cut:
        rows = [rows[j] for j in np.argsort(-abs(fit.coef_t), kind="stable")]
    if intercept is not None:
        rows.insert(
            0, ("(intercept)", intercept, fit.intercept_se, fit.intercept_t, fit.intercept_p)
        )
    terms, estimates, errors, t, p = zip(*rows, strict=True)
    columns = [
        name_column("term", terms),
        Column("estimate", estimates),
        Column("std. error", errors),
        Column("t", t, ".4g"),
        Column("p", p, _probability),
        Column("", p, _stars, left=True),
    ]
    degrees = f"{fit.df_residual:,.10g} degrees of freedom"
    return [
        *table(columns, max_rows, keep=0),
        "",
        *["the largest |t| come first"] * is_cut,
        f"residual standard error {number(fit.sigma)} on {degrees}",
        f"R2 {number(fit.r2, 'z.4f')}, adjusted {number(fit.adjusted_r2, 'z.4f')}",
        f"F {number(fit.f)} on {fit.df_model:,} and {degrees}, p {_probability(fit.f_p)}",
    ]


def _probability(p: float) -> str:
    return "<2e-16" if p < 2e-16 else number(p, ".3g")


def _stars(p: float) -> str:
    return next((stars for level, stars in _STARS if p < level), "")
