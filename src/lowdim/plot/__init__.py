"""Pictures of fitted models, on Matplotlib.

Each function draws on `ax`, or on a new figure if none is given, and returns the `Axes`.
Components are chosen by position, from 0, and labelled from PC1.
"""

from lowdim.plot.columns import coefficients, correlation, loadings, reconstruction
from lowdim.plot.curves import coefficient_path, cv_curve, scree, subset_criteria
from lowdim.plot.points import biplot, scores

__all__ = [
    "biplot",
    "coefficient_path",
    "coefficients",
    "correlation",
    "cv_curve",
    "loadings",
    "reconstruction",
    "scores",
    "scree",
    "subset_criteria",
]
