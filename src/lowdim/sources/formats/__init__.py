"""File formats, one a module. Each has `open_shard(path, options)`, and is imported on use."""

import contextlib
import importlib
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from lowdim.sources.extras import require
from lowdim.sources.shard import Shard, check_matrix

LABELS_KEY = b"lowdim.labels"  # in a Parquet file's metadata, so that numbers stay labels


class ScanOptions(TypedDict, total=False):
    """The keywords of `scan`."""

    dtype: Any
    shape: tuple[int, int] | None
    order: str
    offset: int
    key: str | None
    columns: Any
    labels: Any
    header: int | None
    skip: int | None
    delimiter: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None
    na_values: Any
    footer: int | None
    storage_options: dict[str, Any] | None


class Options(NamedTuple):
    """Their values, as the readers get them."""

    dtype: Any = None
    shape: tuple[int, int] | None = None
    order: str = "C"
    offset: int = 0
    key: str | None = None
    columns: Any = None
    labels: list[str] | None = None
    header: int | None = None
    skip: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    na_values: list[str] | None = None
    footer: int | None = None

    def given(self) -> list[str]:
        """Those that were set, apart from `columns`, which every input takes."""
        if self is NO_OPTIONS:
            return []
        return [
            name
            for name, default in self._field_defaults.items()
            if name != "columns"
            and (value := getattr(self, name)) is not None
            and (default is None or value != default)
        ]


NO_OPTIONS = Options()


class UnknownLabels(ValueError):
    """A file lacks some `names` of `labels=`."""

    names: Sequence[str] = ()


def check_labels(wanted: Sequence[str] | None, known: Collection[str], name: object) -> None:
    if unknown := [label for label in wanted or () if label not in known]:
        shown = list(itertools.islice(known, 40))
        has = f"; it has {shown}" * bool(shown) + " and more" * (len(known) > len(shown))
        error = UnknownLabels(f"{name} has no columns named {unknown}{has}")
        error.names = unknown
        raise error


class Reader(NamedTuple):
    module: str
    endings: tuple[str, ...]
    options: Sequence[str] = ()
    extra: str = ""
    libraries: Sequence[str] = ()

    def open(self, path: Path, options: Options) -> Shard:
        for library in self.libraries:
            require(library, self.extra, f"Reading {path}")
        return importlib.import_module(f"{__name__}.{self.module}").open_shard(path, options)


_TEXT = tuple(kind + packing for kind in (".csv", ".tsv", ".txt") for packing in ("", ".gz"))
_TEXT_OPTIONS = Options._fields[Options._fields.index("labels") :]
_TREE_OPTIONS = "key", "labels", "shape"
_ZARR = Reader("zarr", (".zarr",), _TREE_OPTIONS, "zarr", ["zarr"])
READERS = [
    Reader("npz", (".npz",), ["key", "shape"]),
    Reader("text", _TEXT, _TEXT_OPTIONS, "csv", ["duckdb", "pyarrow"]),
    Reader("parquet", (".parquet", ".pq"), ["key", "labels"], "parquet", ["pyarrow"]),
    Reader("arrow", (".arrow", ".feather", ".ipc"), ["key", "labels"], "arrow", ["pyarrow"]),
    Reader("hdf5", (".h5", ".hdf5", ".hdf", ".h5ad"), _TREE_OPTIONS, "hdf5", ["h5py"]),
    Reader("safetensors", (".safetensors",), ["key", "shape"]),
    Reader("vecs", (".fvecs", ".bvecs", ".ivecs")),
    Reader("plink", (".bed",), ["labels"]),
    _ZARR,
]


def reader_for(path: Path, is_raw: bool, is_file: bool) -> Reader | None:
    """The reader that the path's ending names. A stated layout makes any file but `.npz` raw."""
    if not is_file and any((path / n).exists() for n in ("zarr.json", ".zarray", ".zgroup")):
        return _ZARR
    readers, name = READERS[:1] if is_raw else READERS, path.name.lower()
    return next((r for r in readers if name.endswith(r.endings)), None)


def choose_key(path: Path, key: str | None, matrices: list[str], others: Sequence[str] = ()) -> str:
    """The matrix that was asked for, or the only one. `others` may be chosen by name alone."""
    if key is None and len(matrices) == 1:
        return matrices[0]
    shown = matrices or list(others)
    listed = f"{shown[:40]}" + (f" and {len(shown) - 40} more" if len(shown) > 40 else "")
    if key is None:
        remedy = f"; pick one of {listed} with key" if shown else ""
        raise ValueError(f"{path} holds {len(matrices)} matrices{remedy}")
    if key not in matrices and key not in others:
        raise ValueError(f"{path} has no matrix {key!r}; it holds {listed}")
    return key


def choose_array(path: Path, key: str | None, shapes: dict[str, tuple[int, ...]]) -> str:
    """As `choose_key`. A stack of images counts too, unless a matrix has other rows than it has.

    Otherwise the labels beside the images would pass for the data.
    """
    heights = {shape[0] for shape in shapes.values() if len(shape) == 2}
    matrices = [
        name
        for name, shape in shapes.items()
        if len(shape) == 2 or (len(shape) > 2 and (shape[0] in heights or not heights))
    ]
    return choose_key(path, key, matrices, list(shapes))


def flat_shape(
    stored: tuple[int, ...], asked: tuple[int, int] | None, name: str
) -> tuple[int, ...]:
    """The matrix that an array is read as. Only `shape=` makes one of more or fewer axes."""
    flat = *stored[:1], math.prod(stored[1:])
    remedy = f"shape=(-1, {flat[-1]}) makes a row of each entry along its first axis."
    if asked is None or not stored:
        check_matrix(stored, name, remedy * bool(stored))
    elif asked not in (flat, (-1, flat[1])):
        raise ValueError(f"{name} has shape {stored}, and cannot be read as {asked}; {remedy}")
    return flat


@contextlib.contextmanager
def blaming(name: object, *errors: type[Exception]) -> Iterator[None]:
    """Name the file in a library's errors."""
    try:
        yield
    except (PermissionError, MemoryError, UnknownLabels):
        raise
    except errors as error:
        is_ours = type(error) is ValueError or "scan it again" in str(error)
        if is_ours and str(name).partition("[")[0] in str(error):
            raise
        raise ValueError(f"{name} cannot be read, and may be damaged: {error}") from None
