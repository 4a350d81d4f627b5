"""Parquet and CSV outputs: the source's labels, and then the results."""

import abc
import collections
import contextlib
import csv
import gzip
import io
import json
import math
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from lowdim.sources.formats import LABELS_KEY
from lowdim.sources.formats.formulas import escaped
from lowdim.sources.formats.label_types import (
    as_text,
    common_types,
    converted,
    is_scalar,
    plain_labels,
)
from lowdim.sources.formats.writers import Pieces, Typed, Writer
from lowdim.sources.shard import Array
from lowdim.sources.source import Source, refuse_repeats

_DICTIONARY = 2**16  # bytes; the hash table behind it takes some twenty times as many


class _TypesDiffer(Exception):
    """A batch of labels has other types than the first."""


class TableWriter(Writer):
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        source: Source,
        names: Sequence[str] | Typed | None,
        ending: str,
    ) -> None:
        super().__init__(shape, dtype)
        width = math.prod(shape[1:])
        names, dtypes = names if isinstance(names, Typed) else (names, [dtype] * width)
        names = [f"x{j}" for j in range(width)] if names is None else list(map(str, names))
        if len(names) != width:
            raise ValueError(f"{len(names)} names were given for {width} columns")
        if clashes := sorted(set(names) & set(source.label_names)):
            raise ValueError(
                f"{source.name} has a label column {clashes[0]!r}, which is also the name of a "
                "result; rename it, or write an .npy file"
            )
        self._source, self._ending = source, ending
        self._names, self._dtypes = [*source.label_names, *names], list(map(self._stored, dtypes))

    @abc.abstractmethod
    def _stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type in which Arrow is handed a column of `dtype`."""

    @abc.abstractmethod
    def _encode(self, draft: Any, tables: Iterator[Any]) -> None: ...

    def write(self, draft: IO[bytes], pieces: Pieces) -> None:
        """Labels are read once, unless their types turn out to differ between batches."""
        pa.default_memory_pool().release_unused()  # what the pass's readers left
        try:
            self._encode(draft, self._tables(pieces, _alike(plain_labels(self._source))))
        except _TypesDiffer:
            draft.seek(0)
            draft.truncate()
            kinds = common_types(self._source)
            labels = (
                pa.table(list(map(converted, table.columns, kinds)), table.column_names)
                for table in plain_labels(self._source)
            )
            self._encode(draft, self._tables(pieces, labels))

    def _tables(self, pieces: Pieces, labels: Iterator[Any]) -> Iterator[Any]:
        """One for each piece, or several where its labels are long, as whole documents are."""
        held: list[Any] = []
        label_count = len(self._source.label_names)
        for rows in pieces():
            if not (label_count and len(rows)):
                yield self._table([pa.array([], pa.string())] * label_count, rows)
                continue
            while len(rows):
                count, size = sum(map(len, held)), sum(table.nbytes for table in held)
                while not count or (count < len(rows) and 2 * size < self.piece_bytes):
                    held.append(next(labels))
                    count, size = count + len(held[-1]), size + held[-1].nbytes
                joined, count = pa.concat_tables(held), min(count, len(rows))
                yield self._table(joined[:count].columns, rows[:count])
                held, rows = [joined[count:]] * (count < len(joined)), rows[count:]
                del joined
        collections.deque(labels, maxlen=0)  # lets the readers check that nothing changed

    def _table(self, labels: list[Any], rows: Array) -> Any:
        by_column = np.ascontiguousarray(rows.reshape(-1, len(self._dtypes)).T)
        return pa.table([*labels, *map(np.asarray, by_column, self._dtypes)], self._names)


class ParquetWriter(TableWriter):
    piece_bytes = 2**24

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        refuse_repeats(self._names, self._source.name, "a Parquet file")

    def _stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype.newbyteorder("=")

    def _encode(self, draft: Any, tables: Iterator[Any]) -> None:
        import pyarrow.parquet

        labels, writer = self._source.label_names, None
        with contextlib.ExitStack() as stack:
            for table in tables:
                if writer is None:
                    schema = table.schema.with_metadata({LABELS_KEY: json.dumps(labels)})
                    writer = pyarrow.parquet.ParquetWriter(
                        draft, schema, use_dictionary=labels, dictionary_pagesize_limit=_DICTIONARY
                    )
                    stack.enter_context(writer)
                writer.write_table(table)
                del table  # or it would stay while the next is read
                pa.default_memory_pool().release_unused()  # its allocator would hoard the pages


class TextWriter(TableWriter):
    piece_bytes = 2**20

    def _stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """One that Arrow writes as a number."""
        return np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.uint8)

    def _encode(self, draft: Any, tables: Iterator[Any]) -> None:
        import pyarrow.csv

        delimiter = "\t" if ".tsv" in self._ending else ","
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        header, names = io.StringIO(), escaped(pa.array(self._names)).to_pylist()
        csv.writer(
            header, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL
        ).writerow(names)
        with contextlib.ExitStack() as stack:
            if self._ending.endswith(".gz"):
                draft = stack.enter_context(gzip.GzipFile("", "wb", 1, draft, mtime=0))
            draft.write(header.getvalue().encode())
            for table in tables:
                columns = [c if is_scalar(c.type) else escaped(as_text(c)) for c in table.columns]
                pyarrow.csv.write_csv(pa.table(columns, names), draft, options)


def _alike(tables: Iterator[Any]) -> Iterator[Any]:
    schemas = set()
    for table in tables:
        schemas.add(tuple(table.schema.types))
        if len(schemas) > 1:
            raise _TypesDiffer
        yield table
