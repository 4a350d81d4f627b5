"""Keep the results of folds on disk, so that a fit that is run again skips what was done.

Fits repeat to the bit. So a second run reaches the same folds with the same arguments, and no
estimator needs to save any state. A result is filed under a digest of all that it depends on.
"""

import contextlib
import contextvars
import json
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lowdim import __version__
from lowdim._config import format_bytes, settings
from lowdim.passes.cluster import sources_in, turned_from
from lowdim.passes.fingerprint import Fingerprints
from lowdim.sources import Source
from lowdim.sources.archives import read_arrays
from lowdim.sources.outputs import StrPath, atomic_file, check_output_path

_MANIFEST = "lowdim-checkpoint.json"
_OURS = re.compile(rf"\.?({re.escape(_MANIFEST)}|[0-9a-f]{{32}}\.npz)(\.[0-9a-f]{{8}}\.part)?")
_PAUSE = 20  # work this many times as long as the last save took, before the next
_INPUT_SHARE = 8
_SAMPLE_ROWS = 4
_START_AFRESH = "Delete it to start afresh, or give another path."

_current: contextvars.ContextVar["Checkpoint | None"] = contextvars.ContextVar(
    "lowdim_checkpoint", default=None
)


def current_checkpoint() -> "Checkpoint | None":
    return _current.get()


@contextlib.contextmanager
def using(checkpoint: "Checkpoint | None") -> Iterator[None]:
    token = _current.set(checkpoint)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def checkpointing(path: StrPath, job: str, params: dict[str, Any]) -> Iterator[None]:
    """Folds inside the block save to, and resume from, the folder `path`. Success removes it."""
    checkpoint = Checkpoint(path, job, params)
    with using(checkpoint):
        yield
    checkpoint.remove()


class Checkpoint:
    """A folder with a manifest of the job, and one `.npz` for each fold."""

    def __init__(self, path: StrPath, job: str, params: dict[str, Any]) -> None:
        self.folder = check_output_path(path, (), is_folder=True)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{path} is a file, not a checkpoint; give another path")
        # The manifest is written first and removed last, so results without one are not ours.
        names = [file.name for file in self._files()]
        foreign = [name for name in names if not _OURS.fullmatch(name)]
        if _MANIFEST not in names:
            foreign += [name for name in names if _MANIFEST not in name]
        if foreign:
            raise ValueError(f"{path} is not a checkpoint: it holds {foreign[0]}; give a new path")
        self._prints, self._lock, self._has_begun = Fingerprints(), threading.Lock(), False
        current = settings()
        self._facts = {
            "the version of lowdim": __version__,
            "the model": job,
            **{f"the parameter {name}": self._prints.of(value) for name, value in params.items()},
            "the memory budget": format_bytes(current.memory),
            "the number of threads": str(current.thread_count()),
            "the use of a cluster": "yes" if current.client else "no",
        }
        self._earlier = self._read_manifest()
        self._compare()

    def _files(self) -> list[Path]:
        return sorted(self.folder.iterdir()) if self.folder.exists() else []

    def _read_manifest(self) -> dict[str, Any] | None:
        if not (self.folder / _MANIFEST).exists():
            return None
        with (self.folder / _MANIFEST).open("rb") as file, self.blaming():
            return dict(json.loads(file.read(2**20))["facts"])

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            message = f"the checkpoint {self.folder} is damaged: {error}. {_START_AFRESH}"
            raise ValueError(message) from None

    def _compare(self) -> None:
        for what, now in self._facts.items():
            if self._earlier is not None and (then := self._earlier.get(what)) != now:
                change = "" if re.fullmatch("[0-9a-f]{32}", now) else f" from {then} to {now}"
                raise ValueError(
                    f"cannot resume from {self.folder}: {what} changed{change}. {_START_AFRESH}"
                )

    def entry(self, source: Source, *work: Any) -> "Entry":
        """The place for the result of `work` on `source`. The first may vouch for the input."""
        with self._lock:
            if not self._has_begun:
                self._begin(source, work)
            name = self._prints.of((source, work))
        size = source.entries() * source.dtype.itemsize
        return Entry(self, name, max(settings().memory, size / _INPUT_SHARE))

    def vouch_for(self, source: Source, *others: Any) -> None:
        """Record or compare all of a fit's input, of which its first fold may see only part."""
        with self._lock:
            if not self._has_begun:
                self._begin(source, (others, list(map(self._sample, sources_in(others, set())))))

    def _sample(self, source: Source) -> list[str]:
        """A few rows tell of changes that names and dates do not."""
        blocks = (turned_from(source) or source).admitting_missing().sample(1, _SAMPLE_ROWS)
        return [self._prints.of(np.array(rows)) for _, rows in blocks]

    def _begin(self, source: Source, work: Any) -> None:
        check_output_path(self.folder, source.paths, is_folder=True)
        sample = self._sample(source)
        stored, asked = self._prints.of((source.shards, sample)), self._prints.of((source, work))
        self._facts["the input, or a function mapped over it,"] = stored
        self._facts["y, the weights, the columns, the folds or a random start"] = asked
        self._compare()
        self.folder.mkdir(exist_ok=True)
        for file in self._files():
            if file.suffix == ".part":
                file.unlink()
        if self._earlier is None:
            with atomic_file(self.folder / _MANIFEST) as manifest:
                manifest.write(json.dumps({"facts": self._facts}, indent=1).encode())
        self._has_begun = True

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob("*.npz"))

    def remove(self) -> None:
        if not self._has_begun:  # the input was never compared, so this may be another's progress
            return
        for file in self._files():  # the manifest sorts last
            if _OURS.fullmatch(file.name):
                file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it now holds someone's file
            self.folder.rmdir()


class Entry:
    """How many rounds of one fold are done, and their merged result."""

    def __init__(self, checkpoint: Checkpoint, name: str, room: float) -> None:
        self._checkpoint, self._room, self._due = checkpoint, room, 0.0
        self._path = checkpoint.folder / f"{name}.npz"

    def load(self, rounds: int) -> tuple[int, Any]:
        if not self._path.exists():
            return 0, None
        with self._checkpoint.blaming():
            arrays = read_arrays(self._path)
            header = json.loads(str(arrays["header"]))
            if header["name"] != self._path.stem or header["done"] not in range(1, rounds + 1):
                raise ValueError(f"{self._path.name} belongs to another pass")
            return header["done"], _assemble(header["result"], arrays)

    def save(self, done: int, result: Any, is_last: bool) -> None:
        """A finished fold that would take the folder past its limit is left to be done again."""
        started = time.monotonic()
        if not is_last and started < self._due:
            return
        arrays: dict[str, Any] = {}
        header = {"name": self._path.stem, "done": done, "result": _take_apart(result, arrays)}
        others = self._checkpoint.size() - (self._path.stat().st_size if self._path.exists() else 0)
        if is_last and others and others + sum(a.nbytes for a in arrays.values()) > self._room:
            self._path.unlink(missing_ok=True)
            return
        with atomic_file(self._path) as file:
            np.savez(file, header=json.dumps(header), **arrays)
        self._due = time.monotonic() + _PAUSE * (time.monotonic() - started)


def _take_apart(result: Any, arrays: dict[str, Any]) -> Any:
    """The structure of a result, for JSON. Its arrays go into `arrays`."""
    if type(result) in (list, tuple):
        return {type(result).__name__: [_take_apart(part, arrays) for part in result]}
    if result is None or type(result) in (bool, int, float):
        return {"value": result}
    if not isinstance(result, np.ndarray | np.generic) or result.dtype.hasobject:
        raise TypeError(f"a fold's lanes must return arrays, not {type(result).__name__}")
    arrays[name := f"array{len(arrays)}"] = result
    return {"array" if isinstance(result, np.ndarray) else "scalar": name}


def _assemble(structure: Any, arrays: dict[str, Any]) -> Any:
    ((kind, content),) = dict(structure).items()
    if kind in ("list", "tuple"):
        parts = [_assemble(part, arrays) for part in content]
        return parts if kind == "list" else tuple(parts)
    if kind == "value":
        return content
    return arrays[content] if kind == "array" else arrays[content][()]
