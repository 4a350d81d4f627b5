"""The rows of the comparison with peers. Each module here has a list `JOBS`."""

from collections.abc import Callable
from typing import NamedTuple


class Race(NamedTuple):
    """Contenders by name, ours as "lowdim", and an independent measure of a result's error."""

    contenders: dict[str, Callable]
    error: Callable
    before_each: Callable = lambda: None
    calls: int = 1  # how many operations one run of a contender makes


class Timed(NamedTuple):
    """What a contender returns if it times itself, as those in another process do."""

    seconds: float
    result: object


class Job(NamedTuple):
    name: str
    prepare: Callable  # (size factor, scratch folder) -> Race
