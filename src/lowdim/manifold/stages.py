"""A progress bar for each long stage of a fit."""

import contextlib
from collections.abc import Callable, Iterator

from lowdim.passes.sweep import progress
from lowdim.sources import Source

Report = Callable[[float], object]  # takes the share of the stage that was just done
_QUICK_ROWS = 2000


def silent(share: float) -> None:
    """The `Report` of work that has no bar."""


@contextlib.contextmanager
def stage(source: Source, label: str) -> Iterator[Report]:
    size = len(source) * source.shape[1] * source.dtype.itemsize
    with progress(source, label, len(source) > _QUICK_ROWS) as advance:
        yield lambda share: advance(int(share * size))
