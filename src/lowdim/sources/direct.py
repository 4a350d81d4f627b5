"""Reading that bypasses the system's file cache, for data too large to stay in it.

The disk then fills our buffers itself, which spares the CPU a copy of every byte.
"""

import collections
import contextlib
import functools
import io
import mmap
import os
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.sources.shard import Array

_SECTOR = 4096
BUFFERS = 4  # one is in use while the others fill


@functools.cache
def physical_memory() -> float:
    if not hasattr(os, "O_DIRECT"):
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def piece_bytes() -> int:
    return min(settings().memory // 64, 2**23)


def open_direct(path: Path) -> io.FileIO | None:
    """None where the file system does not allow it."""
    try:
        return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_DIRECT))
    except OSError:
        return None


def pieces(
    file: io.FileIO, start: int, stop: int, step: int, name: str
) -> Generator[Array, None, None]:
    """Yield the bytes from `start` to `stop`, `step` at a time. Each is valid until the next."""

    def read(position: int, buffer: Array) -> Array:
        skipped, wanted = position % _SECTOR, min(step, stop - position)
        target, done = buffer[: -(-(skipped + wanted) // _SECTOR) * _SECTOR], 0
        while done < skipped + wanted:
            count = os.preadv(file.fileno(), [target[done:].data], position - skipped + done)
            done += count
            if done < skipped + wanted and (not count or count % _SECTOR):
                raise OSError(f"{name} shrank while it was read")
        return buffer[skipped : skipped + wanted]

    buffers = [_aligned(step + 2 * _SECTOR) for _ in range(BUFFERS)]
    waiting: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(BUFFERS - 1) as pool:
        for i, position in enumerate(range(start, stop, step)):
            waiting.append(pool.submit(read, position, buffers[i % BUFFERS]))
            if len(waiting) == BUFFERS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _aligned(size: int) -> Array:
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # whole huge pages make far fewer requests
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
