"""Keep a few of the original columns."""

from lowdim.selection.correlation import CorrelationFilter
from lowdim.selection.subset import SubsetSelector

__all__ = ["CorrelationFilter", "SubsetSelector"]
