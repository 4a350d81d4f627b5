"""Parquet, streamed a few pages at a time, however long its row groups are."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lowdim._config import settings
from lowdim.sources.formats import Options
from lowdim.sources.formats.pieces import ahead, allowance, piece_bytes
from lowdim.sources.formats.tables import Batches, TableShard
from lowdim.sources.shard import Columns, Shard

_BUFFER = 2**16
_BATCH_ROWS = 2**16
_TEXT_ROWS = 2**12
_PAGE_ROWS = 20_000  # where Arrow's and Java's writers end a page, however few bytes it has
_THREAD_BYTES = 2**23  # that Arrow's allocator keeps for each thread, as measured


class ParquetShard(TableShard):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, str(path))
        self._metadata: Any = None
        with self._reading(), self._reader() as reader:
            self._metadata, schema = reader.metadata, reader.schema_arrow
        self._leaves = list(itertools.accumulate(map(_leaf_count, schema.types), initial=0))
        groups = self._groups()
        self._describe(schema, [group.num_rows for group in groups], options)
        if self._is_list:
            self._find_width(schema)
        longest = max(groups, key=lambda group: group.num_rows, default=None)
        chunks = [longest.column(self._leaves[j]) for j in self._fields] if longest else []
        with self._reading(), self._open() as file:
            self._column_bytes = max((_reader_bytes(file, chunk) for chunk in chunks), default=0)

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Any]:
        # Unlike `ParquetFile`, this takes columns by number, so names may have dots or repeat.
        reader = pq.ParquetReader()
        with self._open() as file:
            reader.open(
                file,
                metadata=self._metadata,
                buffer_size=_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            yield reader

    def _groups(self) -> list[Any]:
        return [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]

    def _may_have_nulls(self, fields: list[int]) -> bool:
        found = (g.column(self._leaves[j]).statistics for g in self._groups() for j in fields)
        return any(not (s and s.has_null_count) or s.null_count for s in found)

    def _batch_rows(self, width: int) -> int:
        fewest = 1 if self._is_list else 1024  # since each column costs a call
        return min(max(piece_bytes() // (width * self.dtype.itemsize), fewest), _BATCH_ROWS)

    def _label_rows(self, leaves: list[int]) -> int:
        """For a batch. Text may be long, and a dictionary hides that from the stored sizes."""
        row_bytes = (
            sum(group.column(leaf).total_uncompressed_size for leaf in leaves) // group.num_rows
            for group in self._groups()
            if group.num_rows
        )
        kinds = {self._metadata.schema.column(leaf).physical_type for leaf in leaves}
        most = _TEXT_ROWS if "BYTE_ARRAY" in kinds else _BATCH_ROWS
        return min(piece_bytes() // (max(row_bytes, default=0) + 8 * len(leaves)) + 1, most)

    @contextlib.contextmanager
    def _opened(self, fields: list[int]) -> Iterator[Callable[[int], Batches]]:
        leaves = [leaf for j in fields for leaf in range(*self._leaves[j : j + 2])]
        rows = self._batch_rows(len(fields))
        threads = self._shares_columns() or (_may_use_threads() and self._is_bulky(self.shape[1]))
        if fields == self._label_fields:
            rows, threads = self._label_rows(leaves), False
        elif self._is_list:
            rows = self._batch_rows(4 * self.shape[1])  # each value has two levels beside it
        is_alone = self._is_bulky(len(fields))

        def batches(group: int) -> Batches:
            current.close()
            found = reader.iter_batches(rows, [group], leaves, use_threads=threads)
            return current.enter_context(contextlib.closing(ahead(found))) if is_alone else found

        try:
            with self._reader() as reader, contextlib.ExitStack() as current:
                yield batches
        finally:
            if is_alone:  # the next step may need the room
                pa.default_memory_pool().release_unused()

    def _is_bulky(self, width: int) -> bool:
        """Whether a reader of so many columns leaves little room for others beside it."""
        return not self._is_list and self._decoding_bytes(width) > self._limit()

    def _shares_columns(self) -> bool:
        """Whether Arrow's threads decode the columns, for lack of a row group for each of ours."""
        has_few_groups = len(self._starts) - 1 < settings().thread_count()
        return not self._is_list and has_few_groups and _may_use_threads()

    def most_readers(self) -> int:
        # One that starts within a row group must decode the rows before.
        return len(self._starts) - 1 if self._shares_columns() else super().most_readers()

    def room_wanted(self, columns: Columns) -> int:
        width = self._width_decoded(columns)
        if not self._is_bulky(width):
            return 0
        # Nothing is left over to absorb pages that outgrow the first, as after a run of nulls.
        growth = max(3 * 8 * min(self._group_rows, _PAGE_ROWS) - self._column_bytes, 0)
        heaps = _THREAD_BYTES * (1 + pa.cpu_count() * _may_use_threads())
        return self._decoding_bytes(width) + width * growth + heaps - self._limit()

    def _is_short_head(self, rows: int) -> bool:
        return 16 * rows <= self.shape[0] and rows <= self._batch_rows(self.shape[1])

    def _decoding_bytes(self, width: int) -> int:
        if self._is_list:
            return self._column_bytes + 4 * max(piece_bytes(), 8 * self.shape[1])
        rows = min(self._batch_rows(width), self._group_rows)
        return width * (self._column_bytes + 5 * rows * self.dtype.itemsize)


def _may_use_threads() -> bool:
    """Arrow has one pool for the process, whose size is not ours to change."""
    count = pa.cpu_count()
    return count <= settings().thread_count() and (count - 1) * _THREAD_BYTES <= allowance()


def _reader_bytes(file: Any, chunk: Any) -> int:
    """A column's dictionary and page, as stored and as decoded. Writers' pages differ 100-fold."""
    if not chunk.num_values:
        return 0
    first = chunk.dictionary_page_offset or chunk.data_page_offset
    sizes = [_page_bytes(file, start) for start in {first, chunk.data_page_offset}]
    return 3 * sum(sizes) + 2 * min(_BUFFER, chunk.total_compressed_size) + 2**13


def _page_bytes(file: Any, start: int) -> int:
    """A page's header is compact Thrift. It starts with its type, and then its decoded size."""
    found = re.match(rb"\x15.\x15([\x80-\xff]*.)", file.read_at(8, start), re.DOTALL)
    if not found:
        raise EOFError(f"there is no page at byte {start}")
    return sum((byte & 127) << 7 * i for i, byte in enumerate(found[1])) // 2


def _leaf_count(kind: Any) -> int:
    """How many of Parquet's columns an Arrow column takes."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def open_shard(path: Path, options: Options) -> Shard:
    return ParquetShard(path, options)
