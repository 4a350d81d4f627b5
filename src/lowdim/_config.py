"""The memory budget, the thread count, the progress bar and the cluster."""

import contextlib
import contextvars
import dataclasses
import functools
import math
import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("b", 1000), ("ib", 1024), ("", 1024)]
}


@dataclasses.dataclass(frozen=True)
class Settings:
    memory: int = 512 * 2**20
    threads: int | None = None  # None: every CPU that the process may use
    progress: bool | None = None  # None: on a terminal, once work passes a second
    client: Any = None  # of a Dask cluster, whose workers then read the files

    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return int(min(cpus or 1, _cpu_quota()))


_defaults = Settings()
_overrides: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "lowdim_config", default=None
)


def settings() -> Settings:
    """The settings in force in this thread or task."""
    overrides = _overrides.get()
    return dataclasses.replace(_defaults, **overrides) if overrides else _defaults


@contextlib.contextmanager
def config(
    *,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> Iterator[Settings]:
    """Change settings inside a `with` block, for the current thread or task alone.

    Parameters
    ----------
    memory : int or str
        The working-memory budget, in bytes or as `"256MiB"` or `"2GB"`. Default: 512 MiB.
    threads : int
        Default: the CPUs that the process may use.
    progress : bool
        Whether to draw a progress bar on standard error. Default: on a terminal, once work passes
        a second.
    client : distributed.Client or False
        The cluster whose workers read scanned files, which they must see under the same paths.
        False goes back to reading them here.
    """
    token = _overrides.set((_overrides.get() or {}) | _changes(memory, threads, progress, client))
    try:
        yield settings()
    finally:
        _overrides.reset(token)


def on_one_thread(memory: int) -> contextlib.AbstractContextManager[Settings]:
    """The settings inside a Dask task, since the worker decides how many run at once."""
    return config(memory=memory, threads=1, progress=False, client=False)


def set_config(
    *,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> None:
    """Change the defaults for every thread. The arguments are those of `config`."""
    global _defaults
    _defaults = dataclasses.replace(_defaults, **_changes(memory, threads, progress, client))


def _changes(memory: Any, threads: Any, progress: Any, client: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if memory is not None:
        changes["memory"] = _parse_bytes(memory)
    if threads is not None:
        if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or threads < 1:
            raise ValueError(f"threads must be a positive integer, not {threads!r}")
        changes["threads"] = int(threads)
    if progress is not None:
        if progress not in (True, False):
            raise ValueError(f"progress must be True or False, not {progress!r}")
        changes["progress"] = bool(progress)
    if client is not None:
        if client is not False and not hasattr(client, "scheduler_info"):
            raise ValueError(f"client must be a distributed.Client or False, not {client!r}")
        changes["client"] = client or None
    return changes


def _parse_bytes(size: Any) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([a-z]*)\s*", str(size).lower())
    if not match or match[2] not in _UNITS or not 1 <= float(match[1]) * _UNITS[match[2]] < 2**63:
        raise ValueError(f"memory must be a size such as '256MiB' or '2GB', not {size!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def format_bytes(size: float) -> str:
    """A size, rounded up, in a form that `config` accepts."""
    power = min(max(int(size).bit_length() - 2, 0) // 10, 4)
    return f"{math.ceil(10 * size / 1024**power) / 10:g}{['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


@functools.cache
def _cpu_quota() -> float:
    """The CPUs that a container's control group allows."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return math.inf
