"""From what a user has to a `Source`."""

import contextvars
import numbers
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from lowdim.sources import direct
from lowdim.sources.arrays import object_shard
from lowdim.sources.choice import places_by_name
from lowdim.sources.dask_shards import dask_shard, fetched_if_small, is_dask
from lowdim.sources.files import FileShard, Layout
from lowdim.sources.formats import NO_OPTIONS, Options, ScanOptions, reader_for
from lowdim.sources.npy import is_npy, npy_shard, raw_shard, read_npy_header
from lowdim.sources.paths import matching_paths
from lowdim.sources.shard import Shard, check_dtype
from lowdim.sources.source import Source
from lowdim.sources.stream import ONE_PASS_ONLY, Stream, is_one_shot

_HEADERS_AT_ONCE = 8  # of remote files, where each request is mostly a wait


@overload
def scan(what: Iterator[Any], **options: Unpack[ScanOptions]) -> Stream: ...
@overload
def scan(what: Any, **options: Unpack[ScanOptions]) -> Source: ...
def scan(
    what: Any,
    *,
    dtype: Any = None,
    shape: tuple[int, int] | None = None,
    order: str = "C",
    offset: int = 0,
    key: str | None = None,
    columns: Any = None,
    labels: Any = None,
    header: int | None = None,
    skip: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    na_values: Any = None,
    footer: int | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Source | Stream:
    """Describe a matrix without loading it. Only headers are read, except that text is parsed.

    Parameters
    ----------
    what : path, URL, glob, list of shards, array, or anything with `shape`, `dtype` and row slicing
        A glob's matches are taken in natural order (`part2` before `part10`), and a list's
        shards in the order given. An iterator of blocks gives a `Stream`, which serves one pass,
        and anything else a `Source`.
    dtype, shape, order, offset
        The layout of raw binary files: the element type, `(-1, width)` or `(rows, width)`, `"C"`
        for row after row or `"F"` for column after column, and the bytes before the data.
        `shape` also flattens an `.npy` file of images.
    key : str
        The matrix of a file that holds several.
    columns : slice, or list of numbers, names or booleans
        The columns to keep, in this order.
    labels : list of names
        Columns of a table to carry to the output as labels, though they hold numbers. For
        `.h5ad`, columns of `obs`.
    header, skip, footer
        For text: the number of header rows, of which the first has the names; of lines above the
        table; and of last rows to leave out, such as totals. Default: found from the file.
    delimiter, decimal, thousands, encoding, na_values
        For text: the marks between fields, before a fraction and between groups of digits;
        an encoding such as `"cp1252"`; and the cells that mean NaN, such as `["NA"]`.
    storage_options : dict
        For URLs: what fsspec needs to reach the store, such as credentials.
    """
    _check_layout(shape, order, offset)
    shape = None if shape is None else (int(shape[0]), int(shape[1]))
    text = header, skip, delimiter, decimal, thousands, encoding, _listed(na_values), footer
    options = Options(dtype, shape, order, offset, key, columns, _listed(labels), *text)
    if is_one_shot(what):
        return Stream(
            Source(_shards(block, f"block {i}", options, storage_options), columns)
            for i, block in enumerate(what)
        )
    return Source(_shards(what, "X", options, storage_options), columns)


def _listed(names: Any) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(map(str, names))


def _shards(
    what: Any, name: str, options: Options = NO_OPTIONS, storage_options: Any = None
) -> list[Shard]:
    parts = [(what, name)]
    if isinstance(what, list | tuple) and what and all(map(_is_shard, what)):
        parts = [(part, f"shard {i}") for i, part in enumerate(what)]
    shards = []
    for part, name in parts:
        if isinstance(part, str | os.PathLike):
            shards += _file_shards(matching_paths(part, storage_options), options)
        elif isinstance(part, Source):
            raise TypeError(f"{name} is already a Source; scan its files or arrays instead")
        elif given := options.given():
            raise ValueError(f"options such as {given[0]} are for files; {name} is not one")
        else:
            shards.append((dask_shard if is_dask(part) else object_shard)(part, name))
    files = [shard for shard in shards if isinstance(shard, FileShard)]
    if files and sum(f.entries() * f.dtype.itemsize for f in files) > direct.physical_memory():
        for file in files:
            file.bypass_cache()
    return shards


def as_source(X: Any, name: str = "X") -> Source:
    """What `scan` makes of `X` without options. Errors call an array by `name`."""
    return as_named_source(X, None, name)


def as_named_source(X: Any, wanted: list[str] | None, name: str = "X") -> Source:
    """As `as_source`, but only the `wanted` columns, in that order, if `X` has them all."""
    if is_one_shot(X):
        raise TypeError(f"{name} {ONE_PASS_ONLY}")
    if isinstance(X, Source):
        found = places_by_name(X.column_names, wanted, X.name)
        source = X if found is None else X.select(found)
    else:
        shards = _shards(fetched_if_small(X), name)
        source = Source(shards, places_by_name(shards[0].column_names, wanted, shards[0].name))
    if source.shape[1] == 0:
        raise ValueError(
            f"{source.name} has 0 feature(s) (shape={source.shape}) while a minimum of 1 is "
            "required."
        )
    return source


def as_stream(X: Any) -> Stream | None:
    """`X` as a `Stream`, if it can be read only once."""
    if not is_one_shot(X):
        return None
    return X if isinstance(X, Stream) else scan(X)


def holds_vector(pattern: str | os.PathLike[str]) -> bool:
    """Whether the first file that matches is a 1-D `.npy`."""
    path = matching_paths(pattern)[0]
    if path.suffix.lower() != ".npy":
        return False
    with path.open("rb") as file:
        return len(read_npy_header(file, path.stat().st_size, str(path)).shape) == 1


def _check_layout(shape: Any, order: Any, offset: Any) -> None:
    if shape is not None and not (
        np.shape(shape) == (2,)
        and all(isinstance(size, numbers.Integral) for size in shape)
        and shape[0] >= -1
        and shape[1] > 0
    ):
        raise ValueError(f"shape must be (-1, width) or (rows, width), not {shape!r}")
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if not isinstance(offset, numbers.Integral) or offset < 0:
        raise ValueError(f"offset must be a number of bytes, not {offset!r}")


def _is_shard(part: Any) -> bool:
    return isinstance(part, str | os.PathLike) or len(getattr(part, "shape", ())) == 2


def _file_shards(paths: list[Path], options: Options) -> list[Shard]:
    if isinstance(paths[0], Path):
        return [_file_shard(path, options) for path in paths]
    pool = ThreadPoolExecutor(_HEADERS_AT_ONCE)
    try:
        context = contextvars.copy_context()
        return list(pool.map(lambda path: context.copy().run(_file_shard, path, options), paths))
    finally:
        pool.shutdown(cancel_futures=True)


def _file_shard(path: Path, options: Options) -> Shard:
    dtype, shape, order, offset = options[:4]
    is_file = path.is_file()
    if not is_file and not path.is_dir():
        raise ValueError(f"{path} is not a regular file")
    reader = reader_for(path, is_raw=dtype is not None and shape is not None, is_file=is_file)
    if not is_file and not (reader and reader.module == "zarr"):
        example = path / f"*{path.suffix or '.npy'}"
        raise IsADirectoryError(f"{path} is a folder; name its files, as in '{example}'")
    takes = ["dtype", *reader.options] if reader else ["dtype", "shape", "order", "offset"]
    if refused := [option for option in options.given() if option not in takes]:
        raise ValueError(f"{refused[0]} is for other formats than that of {path}; drop it")
    if reader:
        shard = reader.open(path, options)
    elif is_npy(path, offset):
        shard = npy_shard(path, shape)
    elif dtype is None or shape is None:
        raise ValueError(
            f"{path} is not an .npy file, and its ending names no other format that lowdim reads. "
            "If it is raw binary, give its dtype and shape, as in "
            "scan(path, dtype='float32', shape=(-1, width))."
        )
    else:
        check_dtype(np.dtype(dtype), str(path))
        return raw_shard(path, Layout((), np.dtype(dtype), order == "F", int(offset)), shape)
    if offset or order != "C" or (dtype is not None and np.dtype(dtype) != shard.dtype):
        raise ValueError(f"{path} states its own layout ({shard.dtype}); drop dtype, order, offset")
    return shard
