"""From what a user has to a `Source`."""

import errno
import glob
import numbers
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowdim.sources.arrays import object_shard
from lowdim.sources.files import Layout, npy_shard, npz_shard, raw_shard, read_npy_header
from lowdim.sources.shard import Shard, check_dtype
from lowdim.sources.source import Source
from lowdim.sources.stream import ONE_PASS_ONLY, Stream, is_one_shot


def scan(
    what: Any,
    *,
    dtype: DTypeLike | None = None,
    shape: tuple[int, int] | None = None,
    order: str = "C",
    offset: int = 0,
    key: str | None = None,
    columns: Any = None,
) -> Any:
    """Describe a matrix without loading it. Only headers are read.

    Parameters
    ----------
    what : path, glob, list of shards, array, or any object with `shape`, `dtype` and row slicing
        A glob's matches are taken in natural order (`part2` before `part10`), and a list's
        shards in the order given. An iterator of blocks gives a `Stream`, which serves one pass,
        and anything else a `Source`.
    dtype, shape, order, offset
        The layout of raw binary files: the element type, `(-1, width)` or `(rows, width)`, `"C"`
        for row after row or `"F"` for column after column, and the bytes before the data.
        `shape` also flattens an `.npy` file of images.
    key : str
        The array of an `.npz` file that holds several matrices.
    columns : slice, or list of numbers, names or booleans
        The columns to keep, in this order.
    """
    _check_layout(shape, order, offset)
    if is_one_shot(what):
        return Stream(
            Source(_shards(block, f"block {i}", dtype, shape, order, offset, key), columns)
            for i, block in enumerate(what)
        )
    return Source(_shards(what, "X", dtype, shape, order, offset, key), columns)


def _shards(
    what: Any,
    name: str,
    dtype: Any = None,
    shape: Any = None,
    order: str = "C",
    offset: int = 0,
    key: Any = None,
) -> list[Shard]:
    parts = [(what, name)]
    if isinstance(what, list | tuple) and what and all(map(_is_shard, what)):
        parts = [(part, f"shard {i}") for i, part in enumerate(what)]
    shards = []
    for part, name in parts:
        if isinstance(part, str | os.PathLike):
            shards += [_file_shard(path, dtype, shape, order, offset, key) for path in _paths(part)]
        elif isinstance(part, Source):
            raise TypeError(f"{name} is already a Source; scan its files or arrays instead")
        elif dtype is not None or shape or order != "C" or offset or key:
            raise ValueError(
                f"dtype, shape, order, offset and key are for files; {name} is not one"
            )
        else:
            shards.append(object_shard(part, name))
    return shards


def as_source(X: Any, name: str = "X") -> Source:
    """What `scan` makes of `X` without options. Errors call an array by `name`."""
    if is_one_shot(X):
        raise TypeError(f"{name} {ONE_PASS_ONLY}")
    source = X if isinstance(X, Source) else Source(_shards(X, name))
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
    path = _paths(pattern)[0]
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


def _paths(pattern: str | os.PathLike[str]) -> list[Path]:
    name = os.path.expanduser(pattern)
    if os.path.exists(name):
        return [Path(name)]
    if matches := glob.glob(name, recursive=True):
        return [Path(match) for match in sorted(matches, key=natural_order)]
    raise FileNotFoundError(errno.ENOENT, "No file matches", name)


def natural_order(name: str) -> tuple[list[Any], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _file_shard(path: Path, dtype: Any, shape: Any, order: str, offset: int, key: Any) -> Shard:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name its files, as in '{path / '*.npy'}'")
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    shape = shape and (int(shape[0]), int(shape[1]))
    suffix = path.suffix.lower()
    if key is not None and suffix != ".npz":
        raise ValueError(f"key is for .npz files, and {path} is not one")
    with path.open("rb") as file:
        is_npy = suffix == ".npy" or (file.read(6) == np.lib.format.MAGIC_PREFIX and not offset)
    if not is_npy and suffix != ".npz":
        if dtype is None or shape is None:
            raise ValueError(
                f"{path} is not an .npy or .npz file. If it is raw binary, give its dtype and "
                "shape, as in scan(path, dtype='float32', shape=(-1, width))."
            )
        check_dtype(np.dtype(dtype), str(path))
        return raw_shard(path, Layout((), np.dtype(dtype), order == "F", int(offset)), shape)
    shard = npy_shard(path, shape) if is_npy else npz_shard(path, key, shape)
    if offset or order != "C" or (dtype is not None and np.dtype(dtype) != shard.dtype):
        raise ValueError(f"{path} states its own layout ({shard.dtype}); drop dtype, order, offset")
    return shard
