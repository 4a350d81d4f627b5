"""One model for each route through the data, with the attribute that shows its answer."""

import numpy as np

import lowdim
from tests.reference import regression

X, Y = regression(6000, 12)
X[:, 7] = X[:, 3] + 0.01 * X[:, 7]
WEIGHTS = np.arange(len(X)) % 4.0
WIDE_X, WIDE_Y = regression(60, 400)
SLABS = np.asfortranarray(np.hstack([WIDE_X, regression(60, 700, seed=1)[0]]))

TALL = [
    (lowdim.StreamingCovariance(halflife=2000), "covariance_"),
    (lowdim.PCA(4), "components_"),
    (lowdim.LinearRegression(), "coef_"),
    (lowdim.RidgeCV(), "coef_"),
    (lowdim.LassoCV(cv=3, alphas=10), "mse_path_"),
    (lowdim.PCR(3), "coef_"),
    (lowdim.SubsetSelector(), "coef_"),
    (lowdim.CorrelationFilter(), "support_"),
]
WIDE = [
    (lowdim.PCA(4, solver="gram"), "components_"),
    (lowdim.PCA(2, solver="lanczos", tol=1e-11), "explained_variance_"),
    (lowdim.RidgeCV(cv=2), "coef_"),
    (lowdim.LassoCV(cv=2, alphas=3, eps=0.2), "coef_"),
    (lowdim.SubsetSelector("forward", n_features=3), "coef_"),
    (lowdim.CorrelationFilter(0.6), "support_"),
]


def answer(case, X, y, **options):
    model, attribute = case
    return getattr(type(model)(**model.get_params()).fit(X, y, **options), attribute)


def name(case):
    return f"{type(case[0]).__name__} {getattr(case[0], 'solver', '')}".strip()
