"""Exact, fast dimension reduction for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "PCR",
    "ConvergenceWarning",
    "CorrelationFilter",
    "ElasticNet",
    "ElasticNetCV",
    "Isomap",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Source",
    "StreamingCovariance",
    "SubsetSelector",
    "classical_mds",
    "column_stats",
    "config",
    "enet_path",
    "kernels",
    "lasso_path",
    "linalg",
    "load",
    "plot",
    "scan",
    "set_config",
]

if TYPE_CHECKING:
    from lowdim import kernels, linalg, plot
    from lowdim._config import config, set_config
    from lowdim._loading import load
    from lowdim.columns import column_stats
    from lowdim.covariance import StreamingCovariance
    from lowdim.decomposition import PCA
    from lowdim.linalg import ConvergenceWarning
    from lowdim.linear_model import (
        PCR,
        ElasticNet,
        ElasticNetCV,
        Lasso,
        LassoCV,
        LinearRegression,
        Ridge,
        RidgeCV,
        enet_path,
        lasso_path,
    )
    from lowdim.manifold import Isomap, classical_mds
    from lowdim.selection import CorrelationFilter, SubsetSelector
    from lowdim.sources import Source
    from lowdim.sources.scan import scan

# Names load on first use, so that `lowdim --help` does not wait for Numba.
_HOMES = {
    "PCR": "linear_model",
    "ElasticNet": "linear_model",
    "ElasticNetCV": "linear_model",
    "Lasso": "linear_model",
    "LassoCV": "linear_model",
    "LinearRegression": "linear_model",
    "Ridge": "linear_model",
    "RidgeCV": "linear_model",
    "enet_path": "linear_model",
    "lasso_path": "linear_model",
    "ConvergenceWarning": "linalg",
    "CorrelationFilter": "selection",
    "SubsetSelector": "selection",
    "Isomap": "manifold",
    "classical_mds": "manifold",
    "PCA": "decomposition",
    "Source": "sources",
    "StreamingCovariance": "covariance",
    "column_stats": "columns",
    "config": "_config",
    "load": "_loading",
    "scan": "sources",
    "set_config": "_config",
}


def __getattr__(name: str) -> Any:
    if name in __all__ and name not in _HOMES:
        return import_module(f"lowdim.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'lowdim' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"lowdim.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
