"""Principal component analysis."""

from lowdim.decomposition.pca import PCA

__all__ = ["PCA"]
