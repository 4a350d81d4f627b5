"""HDF5, and so `.h5ad`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from lowdim.sources.files import FileShard, Layout
from lowdim.sources.formats import Options
from lowdim.sources.formats.anndata import open_matrix
from lowdim.sources.formats.chunked import Read, Tree
from lowdim.sources.shard import Shard

# The index of chunks would otherwise grow with the file, to a dozen times its stated 32 MiB.
_INDEX_CACHE = 2**17


class HDF5Tree(Tree):
    errors = OSError, EOFError, KeyError, RuntimeError, ValueError
    chunk_copies = 3

    @contextlib.contextmanager
    def root(self) -> Iterator[Any]:
        is_local = isinstance(self.path, Path)
        with (
            contextlib.nullcontext(self.path) if is_local else self.path.open("rb") as stored,
            h5py.File(stored, "r", rdcc_nbytes=0) as file,  # each chunk is read once
        ):
            yield file

    def children(self, group: Any) -> Iterator[tuple[str, Any]]:
        for name in group:
            is_own = isinstance(group.get(name, getlink=True), h5py.HardLink)
            if is_own and not isinstance(group[name], h5py.Datatype):
                yield name, group[name]

    @contextlib.contextmanager
    def reader(self, key: str) -> Iterator[Read]:
        with self.root() as file:
            cache = file.id.get_mdc_config()
            cache.set_initial_size = True
            cache.initial_size = cache.min_size = cache.max_size = _INDEX_CACHE
            file.id.set_mdc_config(cache)
            array = file[key]
            yield (
                array.asstr("utf-8") if h5py.check_string_dtype(array.dtype) else array
            ).__getitem__

    def watch(self, key: str, array: Any) -> None:
        # HDF5 would put fill values in the place of a file that is missing.
        if array.is_virtual or array.external or not self.path.samefile(array.file.filename):
            raise ValueError(f"{self.name}[{key}] keeps its values in other files; scan those")
        pipeline = array.id.get_create_plist()
        for number, *_ in map(pipeline.get_filter, range(pipeline.get_nfilters())):
            if not h5py.h5z.filter_avail(number):
                raise ValueError(
                    f"{self.name}[{key}] needs HDF5 filter {number}, which h5py lacks. Install "
                    "hdf5plugin, and import it first or put its plugins on HDF5_PLUGIN_PATH."
                )

    def plain_shard(self, array: Any, like: Shard) -> Shard | None:
        is_whole = array.chunks is None and 0 < array.id.get_storage_size() == array.nbytes
        if is_whole and array.id.get_type() == h5py.h5t.py_create(array.dtype):
            offset = array.id.get_offset()  # None where the values are in the dataset's header
            return offset and FileShard(
                self.path, like.name, Layout(like.shape, array.dtype, False, offset)
            )
        return None


def open_shard(path: Path, options: Options) -> Shard:
    return open_matrix(HDF5Tree(path), options)
