"""Temporary files that hold what is too slow to decode in every pass."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any

Fill = Callable[[IO[bytes]], Generator[None, None, None]]


class Unpacked:
    """A temporary file that the first thread to need it fills, and that goes with this object.

    A pickled copy uses the same file while that exists, and otherwise fills its own.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._attempt: Future[Path] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Unpacked, (self._path,)

    @property
    def is_empty(self) -> bool:
        return self._path is None

    def path(self, fill: Fill) -> Path:
        """`fill` writes the content, and yields wherever it may be stopped."""
        with self._lock:
            if self._path and self._path.exists():
                return self._path
            waits = self._attempt is not None and not self._attempt.done()
            attempt = self._attempt = self._attempt if self._attempt and waits else Future()
        try:
            if not waits:
                self._path = self._filled(fill, attempt)
                attempt.set_result(self._path)
            return attempt.result()
        except BaseException as error:
            # Ctrl-C in one thread ends the filling and the waiting in all.
            with self._lock:
                if not attempt.done():
                    attempt.set_exception(error)
            raise

    def _filled(self, fill: Fill, attempt: Future[Path]) -> Path:
        handle, name = tempfile.mkstemp(prefix="lowdim-")
        remove = weakref.finalize(self, _remove_own, name, os.getpid())
        try:
            with open(handle, "wb") as file, contextlib.closing(fill(file)) as steps:
                for _ in steps:
                    if attempt.done():
                        attempt.result()
        except BaseException:
            remove()
            raise
        return Path(name)


def _remove_own(name: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        Path(name).unlink(missing_ok=True)
