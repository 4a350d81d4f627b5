"""Blocks of rows that can be read only once."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lowdim.sources.source import Source

ONE_PASS_ONLY = (
    "can be read only once, and this job needs its length or a second pass. Nothing was read. "
    "Save the blocks to files and scan those, or pass a list of them."
)


class Stream:
    """What `lowdim.scan` makes of an iterator of blocks. It serves jobs that take one pass."""

    def __init__(self, parts: Iterable[Source]) -> None:
        self._parts: Iterable[Source] | None = parts

    def map(self, fn: Callable[[Any], Any]) -> "Stream":
        """As `Source.map`."""
        return Stream(part.map(fn) for part in self if len(part))

    def __iter__(self) -> Iterator[Source]:
        parts, self._parts = self._parts or (), None
        first = None
        for part in parts:
            first = first or (part.name, part.shape[1])
            if part.shape[1] != first[1]:
                raise ValueError(
                    f"{part.name} has {part.shape[1]} columns, but {first[0]} has {first[1]}"
                )
            yield part
        if first is None:
            raise ValueError("the iterator gave no blocks; it may have been used up already")


def is_one_shot(X: Any) -> bool:
    return isinstance(X, Stream) or hasattr(type(X), "__next__")
