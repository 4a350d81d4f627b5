"""Zarr, versions 2 and 3, and so AnnData's `.zarr`."""

import contextlib
import itertools
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from lowdim.sources.formats import Options
from lowdim.sources.formats.anndata import open_matrix
from lowdim.sources.formats.chunked import Read, Tree
from lowdim.sources.shard import Array, Shard

_HEADERS = "zarr.json", ".zarray"


class ZarrTree(Tree):
    """A missing chunk reads as the fill value, so each chunk's file is watched on its own."""

    errors = OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, zlib.error
    chunk_copies = 4

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._versions: dict[str, tuple[list[int], Array]] = {}

    def _store(self) -> Any:
        return zarr.storage.LocalStore(self.path, read_only=True)

    def _open(self, key: str) -> Any:
        store = self._store()
        try:
            return zarr.open_array(store, mode="r", path=key)
        except (FileNotFoundError, ValueError):  # a group, whose summary of its arrays may be stale
            return zarr.open_group(store, mode="r", path=key, use_consolidated=False)

    def root(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(self._open(""))

    def children(self, group: Any) -> Iterator[tuple[str, Any]]:
        return iter(group.members())

    def chunks_at_once(self, array: Any) -> int:
        at_once = zarr.config.get("async.concurrency")
        return at_once if at_once and not array.shards else sys.maxsize

    def _version(self, key: str, name: str) -> int:
        try:
            status = os.stat(os.path.join(self.path, key, name))
        except FileNotFoundError:
            return 0
        return hash((status.st_ino, status.st_size, status.st_mtime_ns))

    def _current(self, key: str, array: Any, files: list[range]) -> tuple[list[int], Array]:
        names = map(array.metadata.encode_chunk_key, itertools.product(*files))
        chunks = np.fromiter((self._version(key, name) for name in names), np.int64)
        return [self._version(key, name) for name in _HEADERS], chunks

    def watch(self, key: str, array: Any) -> None:
        files = _files(array, (slice(None),) * array.ndim)
        headers, chunks = self._current(key, array, files)
        self._versions[key] = headers, chunks.reshape(list(map(len, files)))

    @contextlib.contextmanager
    def reader(self, key: str) -> Iterator[Read]:
        array, (headers, chunks) = self._open(key), self._versions[key]

        def read(region: tuple[slice, ...]) -> Array:
            files = _files(array, region)
            try:
                return array[region]
            finally:
                now = self._current(key, array, files)
                if now[0] != headers or (now[1] != chunks[np.ix_(*files)].ravel()).any():
                    raise OSError(f"{self.name} changed after it was scanned; scan it again")

        yield read


class RemoteZarrTree(ZarrTree):
    """One listing costs less than asking for each chunk's version."""

    path: Any

    def __init__(self, path: Any) -> None:
        super().__init__(path)
        self._listed: dict[str, str] = {}

    def _store(self) -> Any:
        mapper = self.path.system.get_mapper(self.path.key)
        return zarr.storage.FsspecStore.from_mapper(mapper, read_only=True)

    def watch(self, key: str, array: Any) -> None:
        self._listed[key] = (self.path / key).version_of_folder()

    @contextlib.contextmanager
    def reader(self, key: str) -> Iterator[Read]:
        yield self._open(key).__getitem__
        if (self.path / key).version_of_folder() != self._listed[key]:
            raise OSError(f"{self.name} changed after it was scanned; scan it again")


def _files(array: Any, region: tuple[slice, ...]) -> list[range]:
    """The places, along each axis, of the files that hold a region."""
    spans = [range(length)[part] for length, part in zip(array.shape, region, strict=True)]
    sizes = array.shards or array.chunks
    return [
        range(s.start // size, -(-s.stop // size)) for s, size in zip(spans, sizes, strict=True)
    ]


def open_shard(path: Path, options: Options) -> Shard:
    return open_matrix((ZarrTree if isinstance(path, Path) else RemoteZarrTree)(path), options)
