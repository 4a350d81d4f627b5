"""Tables of Arrow batches: a column for each feature, or one column of lists."""

import abc
import contextlib
import json
import struct
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.sources.formats import LABELS_KEY, Options, check_labels, choose_key
from lowdim.sources.formats.pieces import DecodedShard, PieceAt
from lowdim.sources.shard import Array, Columns, pick

Batches = Generator[Any, None, None]


class TableShard(DecodedShard):
    """A subclass reads the schema and the groups of rows, and then calls `_describe`."""

    library_errors = (OSError, EOFError, struct.error, pa.ArrowException, UnicodeError)

    @abc.abstractmethod
    def _opened(
        self, fields: list[int]
    ) -> contextlib.AbstractContextManager[Callable[[int], Batches]]:
        """Yield a function that gives a group's batches. `fields` are in ascending order."""

    @abc.abstractmethod
    def _may_have_nulls(self, fields: list[int]) -> bool: ...

    def _open(self) -> Any:
        path = self.path
        return (
            pa.OSFile(str(path)) if isinstance(path, Path) else pa.PythonFile(path.open("rb"), "r")
        )

    def _describe(self, schema: Any, group_rows: list[int], options: Options) -> None:
        self._starts = np.cumsum([0, *group_rows])
        self._group_rows = max(group_rows, default=0)
        self.seeks = len(group_rows) > 256
        names, kinds = schema.names, [_stored_type(kind) for kind in schema.types]
        check_labels(options.labels, names, self.name)
        forced = {*(options.labels or []), *_declared_labels(schema)}
        free = [j for j, name in enumerate(names) if name not in forced]
        lists = [j for j in free if _is_list(kinds[j]) and _dtype(kinds[j].value_type)]
        by_name = options.key is None and np.asarray(options.columns).dtype.kind == "U"
        self._is_list = options.key is not None or (bool(lists) and not by_name)
        if self._is_list:
            key = choose_key(Path(self.name), options.key, [names[j] for j in lists])
            self._fields = [j for j in lists if names[j] == key][:1]
            dtypes = [_dtype(kinds[self._fields[0]].value_type)]
        else:
            self._fields = [j for j in free if _dtype(kinds[j])]
            dtypes = [_dtype(kinds[j]) for j in self._fields]
            self.column_names = [names[j] for j in self._fields]
            self.column_dtypes = [
                np.dtype(bool if pa.types.is_boolean(kinds[j]) else dtype)
                for j, dtype in zip(self._fields, dtypes, strict=True)
            ]
        if not self._fields:
            raise ValueError(f"{self.name} has no column of numbers; its columns are {names[:6]}")
        self._label_fields = sorted(set(range(len(names))) - {*self._fields, *lists})
        self.label_names = [names[j] for j in self._label_fields]
        self.dtype = np.result_type(*map(np.dtype, set(dtypes)))
        if self.dtype.kind != "f" and self._may_have_nulls(self._fields):
            self.dtype = np.promote_types(self.dtype, np.float32)
        self._type = pa.from_numpy_dtype(self.dtype)
        self._needs_cast = any(schema.field(j).type != self._type for j in self._fields)
        self.column_major = self.slices_columns = not self._is_list
        self.shape = int(self._starts[-1]), len(self._fields)

    def _find_width(self, schema: Any) -> None:
        """Of a column of lists, once `_opened` works."""
        kind = _stored_type(schema.field(self._fields[0]).type)
        self.shape = self.shape[0], sys.maxsize  # so that few rows are read to learn the width
        self.shape = self.shape[0], getattr(kind, "list_size", None) or self._first_length()

    def _first_length(self) -> int:
        if self.shape[0]:
            with self._reading(), self._opened(self._fields) as batches:
                first = next(filter(len, batches(self._group_of(0)))).column(0)[0].as_py()
            if first:
                return len(first)
        raise ValueError(f"{self.name} has no list in its first row, so its width is unknown")

    def _group_of(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, "right")) - 1

    def start_before(self, row: int) -> int:
        return int(self._starts[self._group_of(row)])

    def _narrowest(self) -> int:
        return self.shape[1] if self._is_list else 1

    @contextlib.contextmanager
    def _pieces(self, columns: Columns) -> Iterator[PieceAt]:
        fields = self._fields
        if self._is_list:
            pass  # all of a list is decoded
        elif isinstance(columns, slice):
            fields, columns = fields[columns], slice(None)
        else:
            chosen, order = np.unique(columns, return_inverse=True)
            fields, columns = [fields[j] for j in chosen], order
        group, end = -1, 0
        batches: Iterator[Any] = iter(())

        def piece_at(row: int) -> tuple[int, Array]:
            nonlocal group, end, batches
            if group != self._group_of(row) or row < end:
                group = self._group_of(row)
                end, batches = int(self._starts[group]), batches_of(group)
            for batch in batches:
                first, end = end, end + len(batch)
                if row < end:
                    values = self._lists(batch, first) if self._is_list else self._columns(batch)
                    return first, pick(values, columns)
            raise EOFError(f"it ends at row {end}")

        with self._opened(fields) as batches_of:
            yield piece_at

    def _columns(self, batch: Any) -> Array:
        if self._needs_cast:
            batch = pa.record_batch(list(map(self._cast, batch.columns)), batch.schema.names)
        if self.dtype == np.float16:  # whose nulls `to_tensor` does not make NaN
            return np.array([c.to_numpy(zero_copy_only=False) for c in batch.columns]).T
        return batch.to_tensor(null_to_nan=self.dtype.kind == "f", row_major=False).to_numpy()

    def _cast(self, column: Any) -> Any:
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.uint8())
        return column.cast(self._type, safe=False)

    def _lists(self, batch: Any, first: int) -> Array:
        lists, width = getattr(batch.column(0), "storage", batch.column(0)), self.shape[1]
        lists.validate(full=True)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if (wrong := np.flatnonzero(lengths != width)).size:
            raise ValueError(
                f"{self.name}, row {first + wrong[0]} has {lengths[wrong[0]]} values in column "
                f"{batch.schema.names[0]!r}, but {width} were expected"
            )
        return self._cast(lists.flatten()).to_numpy(zero_copy_only=False).reshape(-1, width)

    def labels(self) -> Iterator[Any]:
        with self._reading(), self._opened(self._label_fields) as batches:
            for group in range(len(self._starts) - 1):
                for batch in batches(group):
                    batch.validate(full=True)
                    yield batch.replace_schema_metadata()


def _declared_labels(schema: Any) -> list[str]:
    """The labels of a table that we wrote, and the index of one that pandas wrote."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    ours = json.loads((schema.metadata or {}).get(LABELS_KEY, "[]"))
    return [name for name in (*index, *ours) if isinstance(name, str)]


def _stored_type(kind: Any) -> Any:
    """A column of tensors is one of lists."""
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _dtype(kind: Any) -> Any:
    """NumPy's type for a column of numbers, or None."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return kind.to_pandas_dtype()
    return (
        np.uint8 if pa.types.is_boolean(kind) else np.float64 if pa.types.is_decimal(kind) else None
    )
