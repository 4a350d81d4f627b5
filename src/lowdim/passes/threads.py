"""Threads that live for one call, so that nothing is left to break after a fork."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from lowdim.kernels._cpu import REGISTER_BLOCKS

T = TypeVar("T")


class Cancelled(Exception):
    """Stops a lane because another has failed."""


def run_lanes(count: int, lane: Callable[[int, threading.Event], T]) -> list[T]:
    """Call `lane(index, failed)` on `count` threads, and return the results in order.

    Lane 0 runs on the calling thread, which hears Ctrl-C. A lane should raise `Cancelled` soon
    after `failed` is set. The error of the lowest lane is raised once all have stopped.
    """
    failed = threading.Event()
    results: list[Any] = [None] * count
    errors: dict[int, BaseException] = {}

    def run(index: int) -> None:
        try:
            results[index] = lane(index, failed)
        except Cancelled:
            pass
        except BaseException as error:
            errors[index] = error
            failed.set()

    threads = []
    with contextlib.nullcontext() if REGISTER_BLOCKS else blas_threads(1):
        try:
            for index in range(1, count):
                context = contextvars.copy_context()
                threads.append(threading.Thread(target=context.run, args=(run, index)))
                threads[-1].start()
            run(0)
            for thread in threads:
                thread.join()
        finally:
            failed.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
    if errors:
        raise errors[min(errors)]
    return results


class _BlasLimit:
    """BLAS has one thread count for the whole process, so the lowest request in force holds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests: list[int] = []
        self.found: list[int] = []

    def apply(self) -> None:
        for library, found in zip(_blas_libraries(), self.found, strict=True):
            library.set_num_threads(min([found, *self.requests]))


_limit = _BlasLimit()


def _reset_after_fork() -> None:
    global _limit
    inherited, _limit = _limit, _BlasLimit()
    if inherited.requests:
        inherited.requests = []
        inherited.apply()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold BLAS to at most `count` threads, then leave it as it was found."""
    limit = _limit
    with limit.lock:
        if not limit.requests:
            limit.found = [library.get_num_threads() or 1 for library in _blas_libraries()]
        limit.requests.append(count)
        limit.apply()
    try:
        yield
    finally:
        with limit.lock:
            limit.requests.remove(count)
            limit.apply()
