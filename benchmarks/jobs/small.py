"""Fits so small that fixed costs decide, and PCA of narrow data in the order that frames give."""

from functools import partial

import numpy as np

import lowdim

from ..workloads import array_error, factor_data, reference_variances, relative_error
from . import Job, Race


def _repeated(fit, calls):
    def run():
        for _ in range(calls):
            result = fit()
        return result

    return run


def iris(name, argument, attribute, size, folder):
    from sklearn import datasets, decomposition, linear_model

    X, y = datasets.load_iris(return_X_y=True)
    y, peer = y.astype(float), getattr(decomposition if name == "PCA" else linear_model, name)
    tight = {"tol": 1e-14, "max_iter": 10**6} if name == "Lasso" else {}
    exact = getattr(peer(argument, **tight).fit(X, y), attribute)
    contenders = {
        label: _repeated(lambda model=model: getattr(model(argument).fit(X, y), attribute), 300)
        for label, model in [("lowdim", getattr(lowdim, name)), ("scikit-learn", peer)]
    }
    return Race(contenders, partial(array_error, reference=exact), calls=300)


def fortran(n, p, dtype, size, folder):
    from sklearn.decomposition import PCA

    X = factor_data(max(int(n * size), 2 * p), p, dtype, "F")
    exact, calls = reference_variances(X)[:3], int(np.clip(3e7 // X.size, 1, 100))
    contenders = {
        label: _repeated(lambda model=model: model(3).fit(X).explained_variance_, calls)
        for label, model in [("lowdim", lowdim.PCA), ("scikit-learn", PCA)]
    }
    return Race(contenders, lambda values: relative_error(values, exact), calls=calls)


JOBS = [
    Job("iris PCA", partial(iris, "PCA", 2, "explained_variance_")),
    Job("iris Lasso", partial(iris, "Lasso", 0.01, "coef_")),
    Job("iris Ridge", partial(iris, "Ridge", 1.0, "coef_")),
    *(
        Job(f"Fortran PCA {n:,} x {p} {dtype}", partial(fortran, n, p, dtype))
        for n in (2000, 30_000, 500_000)
        for p in (5, 23, 59, 127)
        for dtype in ("float32", "float64")
    ),
]
