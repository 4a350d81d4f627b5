"""Linear regression: penalised, least-squares and on principal components."""

from lowdim.linear_model.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from lowdim.linear_model.least_squares import LinearRegression, Ridge
from lowdim.linear_model.path import enet_path, lasso_path
from lowdim.linear_model.spectral import PCR, RidgeCV

__all__ = [
    "PCR",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "enet_path",
    "lasso_path",
]
