"""Arrow's IPC files (Feather) and streams. The library decodes a column's batch whole."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lowdim.sources.formats import Options
from lowdim.sources.formats.pieces import piece_bytes
from lowdim.sources.formats.tables import Batches, TableShard
from lowdim.sources.shard import Shard

_MAGIC = b"ARROW1"


class ArrowShard(TableShard):
    """Each batch of a file is a group. A stream has no index, so it is one group."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, str(path))
        with self._reading(), self._open() as file:
            self._is_stream = file.read(len(_MAGIC)) != _MAGIC
            reader = self._reader(file, [])
            if self._is_stream:
                self._is_packed = True
                batches = [(len(batch), any(map(_has_nulls, batch.columns))) for batch in reader]
            else:
                headers = list(_batch_headers(file))
                self._is_packed = any(packed for _, _, packed in headers)
                batches = [header[:2] for header in headers]
        rows = [count for count, _ in batches]
        self._longest, self._has_nulls = max(rows, default=0), any(nulls for _, nulls in batches)
        self._describe(reader.schema, [sum(rows)] if self._is_stream else rows, options)
        self.slices_columns &= not self._is_stream

    def _open(self) -> Any:
        return pa.OSFile(str(self.path))

    def _reader(self, file: Any, fields: list[int]) -> Any:
        file.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file, options=options)

    def _may_have_nulls(self, fields: list[int]) -> bool:
        return self._has_nulls

    @contextlib.contextmanager
    def _opened(self, fields: list[int]) -> Iterator[Callable[[int], Batches]]:
        def batches(group: int) -> Batches:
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
            yield batches

    def _narrowest(self) -> int:
        return self.shape[1] if self._is_stream else super()._narrowest()

    def _decoding_bytes(self, width: int) -> int:
        width = max(width, self._narrowest())
        batch = self._longest * width * self.dtype.itemsize
        converted = min(batch, max(piece_bytes(), 1024 * width * self.dtype.itemsize))
        # The caller's block may still lie in the batch before.
        return (2 + self._is_packed) * batch + 3 * converted


def _has_nulls(column: Any) -> bool:
    return bool(column.null_count) or (hasattr(column, "values") and _has_nulls(column.values))


def _batch_headers(file: Any) -> Iterator[tuple[int, bool, bool]]:
    """Each batch's rows, whether it has nulls, and whether it is compressed.

    The library tells these only by reading the batch. They are in the flatbuffers that Arrow's
    File.fbs and Message.fbs describe.
    """
    end = file.size() - len(_MAGIC) - 4
    (size,) = struct.unpack("<i", file.read_at(4, end))
    footer = file.read_at(size, end - size)
    for offset, length, _ in _structs(footer, _field(footer, _follow(footer, 0), 3), "<qi4xq"):
        message = file.read_at(length, offset)
        message = message[8 if message.startswith(b"\xff" * 4) else 4 :]
        batch = _follow(message, _field(message, _follow(message, 0), 2))
        rows, nodes, _, compression = (_field(message, batch, i) for i in range(4))
        has_nulls = any(nulls for _, nulls in _structs(message, nodes, "<qq"))
        yield rows and struct.unpack_from("<q", message, rows)[0], has_nulls, bool(compression)


def _follow(data: bytes, position: int) -> int:
    return position + struct.unpack_from("<I", data, position)[0]


def _field(data: bytes, table: int, index: int) -> int:
    """Where a table's field is, or 0 if it has its default."""
    directory = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * index >= struct.unpack_from("<H", data, directory)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", data, directory + 4 + 2 * index)
    return offset and table + offset


def _structs(data: bytes, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
    if field:
        start = _follow(data, field) + 4
        size = struct.unpack_from("<I", data, start - 4)[0] * struct.calcsize(layout)
        yield from struct.iter_unpack(layout, data[start : start + size])


def open_shard(path: Path, options: Options) -> Shard:
    return ArrowShard(path, options)
