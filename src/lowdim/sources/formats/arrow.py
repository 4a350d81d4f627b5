"""Arrow's IPC files (Feather) and streams.

The library decodes a column's batch whole. A batch of embeddings can take gigabytes, so a column
of lists is streamed from its buffers instead.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.sources.formats import Options
from lowdim.sources.formats.arrow_index import MAGIC, Extent, batch_headers, check_stream_start
from lowdim.sources.formats.pieces import piece_bytes
from lowdim.sources.formats.tables import Batches, TableShard
from lowdim.sources.shard import Shard

_CODEC_BYTES = 2**23  # a decompressor's window and buffers


class ArrowShard(TableShard):
    """Each batch of a file is a group. A stream has no index, so it is one group."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, str(path))
        with self._reading(), self._open() as file:
            self._is_stream = file.read(len(MAGIC)) != MAGIC
            if self._is_stream:
                check_stream_start(file)
                reader = self._reader(file, [])
                self._is_packed = True
                batches = [(len(batch), any(map(_has_nulls, batch.columns))) for batch in reader]
            else:
                batches, self._is_packed = [], False
                for header in batch_headers(file):
                    batches.append((header.rows, any(header.null_counts)))
                    self._is_packed |= any(extent.codec for extent in header.buffers[:1])
                reader = self._reader(file, [])
        rows = [count for count, _ in batches]
        self._longest, self._has_nulls = max(rows, default=0), any(nulls for _, nulls in batches)
        with self._reading():  # names are decoded only now
            self._describe(reader.schema, [sum(rows)] if self._is_stream else rows, options)
        self.slices_columns &= not self._is_stream
        self._lists_at: list[Any] = []
        if self._is_list:
            self._find_lists(reader.schema)
            self._find_width(reader.schema)

    def _find_lists(self, schema: Any) -> None:
        field = schema.field(self._fields[0])
        self._key, self._kind = field.name, getattr(field.type, "storage_type", field.type)
        if (
            not self._is_stream
            and pa.types.is_primitive(self._kind.value_type)
            and self._kind.value_type != pa.bool_()
        ):
            with self._reading(), self._open() as file:
                found = [h.list_buffers(schema, self._fields[0]) for h in batch_headers(file)]
            self._lists_at = found if all(found) else []

    def _list_batches(self, file: Any, group: int) -> Batches:
        extents: list[Extent] = self._lists_at[group]
        values, kind = extents[-1].stream(file), self._kind.value_type
        rows, size = int(self._starts[group + 1] - self._starts[group]), kind.byte_width
        if isinstance(self._kind, pa.FixedSizeListType):
            ends = np.arange(rows + 1) * self._kind.list_size
        else:
            index = np.dtype("<i8" if isinstance(self._kind, pa.LargeListType) else "<i4")
            ends = np.frombuffer(extents[1].stream(file).read((rows + 1) * index.itemsize), index)
            values.read(int(ends[0]) * size)
        step = max(piece_bytes() // (self.shape[1] * size), 1)
        for start in range(0, rows, step):
            offsets = ends[start : start + step + 1].astype(np.int64) - ends[start]
            content = values.read_buffer(int(offsets[-1]) * size)
            flat = pa.Array.from_buffers(kind, int(offsets[-1]), [None, content])
            yield pa.record_batch({self._key: pa.LargeListArray.from_arrays(offsets, flat)})

    def _reader(self, file: Any, fields: list[int]) -> Any:
        file.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file, options=options)

    def _may_have_nulls(self, fields: list[int]) -> bool:
        return self._has_nulls

    @contextlib.contextmanager
    def _opened(self, fields: list[int]) -> Iterator[Callable[[int], Batches]]:
        def batches(group: int) -> Batches:
            if len(fields) < len(self._fields):
                # Some columns go to their places in a buffer for all, which would fill by reuse.
                pa.default_memory_pool().release_unused()
            for batch in (
                self._reader(file, fields) if self._is_stream else [reader.get_batch(group)]
            ):
                batch.validate()
                step = max(
                    piece_bytes() * len(batch) // max(batch.get_total_buffer_size(), 1), 1024
                )
                for start in range(0, len(batch), step):
                    yield batch.slice(start, step)

        with self._open() as file:
            reader = self._reader(file, fields)
            is_streamed = self._lists_at and fields == self._fields
            yield functools.partial(self._list_batches, file) if is_streamed else batches

    def _narrowest(self) -> int:
        return self.shape[1] if self._is_stream else super()._narrowest()

    def _decoding_bytes(self, width: int) -> int:
        if self._lists_at:
            return 16 * self._longest + 4 * max(piece_bytes(), 8 * self.shape[1]) + _CODEC_BYTES
        width = max(width, self._narrowest())
        batch = self._longest * width * self.dtype.itemsize
        converted = min(batch, max(piece_bytes(), 1024 * width * self.dtype.itemsize))
        # The caller's block may still lie in the batch before.
        return (2 + self._is_packed) * batch + 3 * converted


def _has_nulls(column: Any) -> bool:
    return bool(column.null_count) or (hasattr(column, "values") and _has_nulls(column.values))


def open_shard(path: Path, options: Options) -> Shard:
    return ArrowShard(path, options)
