"""Threads that live for one call, so that nothing is left to break after a fork."""

import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from lowdim._config import settings
from lowdim.kernels._cpu import REGISTER_BLOCKS

T = TypeVar("T")
_NEVER = threading.Event()
_NO_LIMIT = contextlib.nullcontext()


class Cancelled(Exception):
    """Stops a lane because another has failed."""


_current = threading.local()


def stop_if_cancelled() -> None:
    """For a long task of `Team.map` to call now and then."""
    if getattr(_current, "failed", _NEVER).is_set():
        raise Cancelled


Lane = Callable[[int, threading.Event], T]


class Team:
    """Threads that serve several rounds of work, and end with the `with` block.

    Meanwhile BLAS is held to one thread, if `hold_blas`, so that the two pools do not compete.
    """

    def __init__(self, hold_blas: bool = True) -> None:
        self._hold_blas = hold_blas
        self._blas: contextlib.AbstractContextManager[None] = _NO_LIMIT
        self._threads: list[threading.Thread] = []
        self._inboxes: list[queue.SimpleQueue[Callable[[], None] | None]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Threads stay in their process."""
        return Team, (self._hold_blas,)

    def __enter__(self) -> Self:
        if self._hold_blas:
            self._blas = blas_threads(1)
            self._blas.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for inbox in self._inboxes:
                inbox.put(None)
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join()
        finally:
            self._release_blas()

    def _release_blas(self) -> None:
        held, self._blas = self._blas, _NO_LIMIT
        held.__exit__(None, None, None)

    @contextlib.contextmanager
    def blas_as_found(self) -> Iterator[None]:
        """Lift our hold on BLAS, for users' code."""
        self._release_blas()
        try:
            yield
        finally:
            self.__enter__()

    def run(self, count: int, lane: Lane[T]) -> list[T]:
        """Call `lane(index, failed)` on `count` threads, and return the results in order.

        Lane 0 runs on the calling thread, which hears Ctrl-C. A lane should raise `Cancelled` soon
        after `failed` is set. The error of the lowest lane is raised once all have stopped.
        """
        if count == 1:
            return [lane(0, _NEVER)]
        failed, finished = threading.Event(), queue.SimpleQueue[int]()
        results: list[Any] = [None] * count
        errors: dict[int, BaseException] = {}

        def attempt(index: int) -> None:
            try:
                results[index] = lane(index, failed)
            except Cancelled:
                pass
            except BaseException as error:
                errors[index] = error
                failed.set()
            finally:
                finished.put(index)

        try:
            for index in range(1, count):
                context = contextvars.copy_context()
                self._inbox(index - 1).put(functools.partial(context.run, attempt, index))
            attempt(0)
            for _ in range(count):
                finished.get()
        finally:
            failed.set()
        if errors:
            raise errors[min(errors)]
        return results

    def map(
        self, task: Callable[[Any], T], items: Sequence[Any], worthwhile: bool = True
    ) -> list[T]:
        """`task` of each item, on threads if that is `worthwhile`."""
        count = min(len(items), settings().thread_count()) if worthwhile else 1
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))

        def lane(_: int, failed: threading.Event) -> None:
            for index in waiting:
                if failed.is_set():
                    raise Cancelled
                _current.failed = failed
                try:
                    results[index] = task(items[index])
                finally:
                    _current.failed = _NEVER

        self.run(max(count, 1), lane)
        return results

    def deal(self, count: int, items: Sequence[Any], work: Callable[[Iterator[Any]], T]) -> list[T]:
        """Call `work` on each of `count` threads' fixed share of `items`, so that bits repeat."""

        def share(index: int, failed: threading.Event) -> Iterator[Any]:
            for item in items[index::count]:
                if failed.is_set():
                    raise Cancelled
                yield item

        return self.run(count, lambda index, failed: work(share(index, failed)))

    def _inbox(self, index: int) -> "queue.SimpleQueue[Callable[[], None] | None]":
        if index == len(self._inboxes):
            self._inboxes.append(queue.SimpleQueue())
            self._threads.append(threading.Thread(target=_serve, args=(self._inboxes[-1],)))
            self._threads[-1].start()
        return self._inboxes[index]


def _serve(inbox: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    for task in iter(inbox.get, None):
        task()


def run_lanes(count: int, lane: Lane[T]) -> list[T]:
    """One round of `Team.run`, for kernels."""
    with Team(hold_blas=not REGISTER_BLOCKS) as team:
        return team.run(count, lane)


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


def solver_threads(
    n_features: int, wakes_at: int = 1000
) -> contextlib.AbstractContextManager[None]:
    """Keep LAPACK to our threads, and to one below `wakes_at` columns.

    Its pool spins for a while after use, which costs the next pass more than a small solve gains.
    """
    if n_features <= 32:
        return _NO_LIMIT
    return blas_threads(1 if n_features < wakes_at else settings().thread_count())
