"""Parquet, CSV and Zarr outputs, written from the first row to the last."""

import collections
import contextlib
import csv
import gzip
import io
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lowdim._config import settings
from lowdim.sources.extras import require
from lowdim.sources.shard import Array
from lowdim.sources.source import Source, refuse_repeats

ENDINGS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".zarr")
LABELS_KEY = b"lowdim.labels"  # in a Parquet file's metadata, so that numbers stay labels
_COPIES = 8  # of a piece, while it is transposed, encoded and compressed
# A spreadsheet runs a cell that starts so, unless it is a plain number.
_SIGNS = "-=+@\uff1d\uff0b\uff0d\uff20"
_FORMULA = rf"^[\t\r\n]|^[\s\x{{a0}}]*[{_SIGNS}]"
_SIGNED_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"


class Typed(NamedTuple):
    """In place of a table's names, where each column returns to a dtype that holds its values."""

    names: Sequence[str]
    dtypes: Sequence[np.dtype[Any]]


class Writer:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], piece_bytes: int) -> None:
        self.shape, self.dtype = shape, dtype
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        piece_bytes = min(piece_bytes, settings().memory // (2 * _COPIES))
        self.piece_rows = max(min(piece_bytes // row_bytes, shape[0], 2**18), 1)
        self.memory = _COPIES * self.piece_rows * row_bytes

    def write(self, draft: Any, pieces: Iterator[Array]) -> None:
        raise NotImplementedError


class ZarrWriter(Writer):
    def write(self, draft: Path, pieces: Iterator[Array]) -> None:
        import zarr

        chunks = self.piece_rows, *self.shape[1:]
        array = zarr.create_array(draft, shape=self.shape, dtype=self.dtype, chunks=chunks)
        for start, rows in zip(range(0, self.shape[0], self.piece_rows), pieces, strict=False):
            array[start : start + len(rows)] = rows


class TableWriter(Writer):
    """The source's labels, and then a column for each of `names`."""

    source: Source
    names: list[str]
    dtypes: Sequence[np.dtype[Any]]
    ending: str

    def write(self, draft: IO[bytes], pieces: Iterator[Array]) -> None:
        (self._write_parquet if self.ending == ".parquet" else self._write_text)(draft, pieces)

    def _tables(self, pieces: Iterator[Array], dtypes: list[np.dtype[Any]]) -> Iterator[Any]:
        import pyarrow as pa

        batches, labels = map(_plain, self.source.label_batches()), None
        for rows in pieces:
            columns = []
            if self.source.label_names:
                parts: list[Any] = [] if labels is None else [labels]
                while sum(map(len, parts)) < len(rows):
                    parts.append(next(batches))
                if parts:
                    types = parts[0].schema
                    labels = pa.concat_tables([part.cast(types) for part in parts])
                    columns, labels = labels[: len(rows)].columns, labels[len(rows) :]
                else:
                    columns = [pa.array([], pa.string())] * len(self.source.label_names)
            by_column = np.ascontiguousarray(rows.reshape(-1, len(self.names)).T)
            columns += map(np.asarray, by_column, dtypes)
            yield pa.table(columns, [*self.source.label_names, *self.names])
        collections.deque(batches, maxlen=0)  # lets the readers check that nothing changed

    def _write_parquet(self, draft: IO[bytes], pieces: Iterator[Array]) -> None:
        import pyarrow.parquet

        labels, writer = self.source.label_names, None
        with contextlib.ExitStack() as stack:
            for table in self._tables(pieces, [kind.newbyteorder("=") for kind in self.dtypes]):
                if writer is None:
                    schema = table.schema.with_metadata({LABELS_KEY: json.dumps(labels)})
                    writer = pyarrow.parquet.ParquetWriter(draft, schema, use_dictionary=labels)
                    stack.enter_context(writer)
                writer.write_table(table)

    def _write_text(self, draft: Any, pieces: Iterator[Array]) -> None:
        import pyarrow as pa
        import pyarrow.csv

        delimiter = "\t" if ".tsv" in self.ending else ","
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        header = io.StringIO()
        names = _inert(pa.array([*self.source.label_names, *self.names])).to_pylist()
        csv.writer(
            header, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL
        ).writerow(names)
        with contextlib.ExitStack() as stack:
            if self.ending.endswith(".gz"):
                draft = stack.enter_context(gzip.GzipFile("", "wb", 1, draft, mtime=0))
            draft.write(header.getvalue().encode())
            for table in self._tables(pieces, list(map(_printable, self.dtypes))):
                pyarrow.csv.write_csv(
                    pa.table(list(map(_inert, table.columns)), names), draft, options
                )


def _printable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that Arrow writes as a number."""
    return np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.uint8)


def _plain(batch: Any) -> Any:
    """A table without dictionaries or views, which differ from one batch to the next."""
    import pyarrow as pa

    def plain(column: Any) -> Any:
        if pa.types.is_dictionary(column.type):
            column = plain(column.dictionary).take(column.indices)
        return column.cast(pa.large_string()) if column.type == pa.string_view() else column

    return pa.table(list(map(plain, batch.columns)), batch.schema.names)


def _inert(column: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        text = column.cast(pa.string())
    else:
        text = pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())
    runs = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def unescaped(name: str) -> str:
    """A column's name without the apostrophe that `_inert` gave it, so that models find it."""
    return name[1:] if name[:1] == "'" and name[1:].lstrip().startswith(tuple(_SIGNS)) else name


def writer_for(
    ending: str,
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    source: Source,
    names: Sequence[str] | Typed | None,
) -> Writer:
    """Refuse now what would fail only after the pass."""
    if dtype.itemsize > 8:
        raise ValueError(f"{path} cannot hold {dtype}; use float64, or an .npy file")
    if ending == ".zarr":
        zarr = require("zarr", "zarr", f"Writing {path}")
        if path.exists():
            try:
                zarr.open_array(path, mode="r")
            except (OSError, ValueError):
                raise ValueError(f"the output {path} exists and is not a Zarr array") from None
        return ZarrWriter(shape, dtype, 2**22)
    is_parquet = ending == ".parquet"
    require("pyarrow", "parquet" if is_parquet else "csv", f"Writing {path}")
    writer = TableWriter(shape, dtype, 2**24 if is_parquet else 2**20)
    width = math.prod(shape[1:])
    writer.source, writer.ending = source, ending
    names, writer.dtypes = names if isinstance(names, Typed) else (names, [dtype] * width)
    writer.names = [f"x{j}" for j in range(width)] if names is None else list(map(str, names))
    if len(writer.names) != width:
        raise ValueError(f"{len(writer.names)} names were given for {width} columns")
    if clashes := sorted(set(writer.names) & set(source.label_names)):
        raise ValueError(
            f"{source.name} has a label column {clashes[0]!r}, which is also the name of a result; "
            "rename it, or write an .npy file"
        )
    if is_parquet:
        refuse_repeats([*source.label_names, *writer.names], source.name, "a Parquet file")
    return writer
