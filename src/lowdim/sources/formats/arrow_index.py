"""What an Arrow file says of its batches, which the library tells only by reading them whole.

The positions of fields are those of File.fbs, Message.fbs and Schema.fbs in Arrow's format.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

MAGIC = b"ARROW1"
_CODECS = {0: "lz4", 1: "zstd"}


class Extent(NamedTuple):
    """Where one buffer of a batch lies."""

    position: int
    size: int
    codec: str | None

    def stream(self, file: Any) -> Any:
        """Its content, decompressed as it is read."""
        if not self.codec or not self.size:
            return file.get_stream(self.position, self.size)
        content = file.get_stream(self.position + 8, self.size - 8)
        is_plain = file.read_at(8, self.position) == b"\xff" * 8  # a length of -1
        return content if is_plain else pa.CompressedInputStream(content, self.codec)


class Header(NamedTuple):
    rows: int
    null_counts: list[int]  # for each array, nested ones included, depth first
    buffers: list[Extent]
    view_buffers: list[int]  # how many more buffers each array of views has
    is_little_endian: bool

    def list_buffers(self, schema: Any, field: int) -> list[Extent] | None:
        """Those of a column of lists. None if it has nulls, or if they cannot be told."""
        counts: list[int] = []
        views, starts = iter(self.view_buffers), []
        for kind in schema.types:
            starts.append(len(counts))
            for part in _depth_first(kind):
                is_view = part in (pa.string_view(), pa.binary_view())
                counts.append(part.num_buffers + (next(views, 0) if is_view else 0))
        node = starts[field]
        is_known = sum(counts) == len(self.buffers) and self.is_little_endian
        if not is_known or any(self.null_counts[node : node + 2]):
            return None
        return self.buffers[sum(counts[:node]) : sum(counts[: node + 2])]


def _depth_first(kind: Any) -> Iterator[Any]:
    kind = getattr(kind, "storage_type", kind)
    yield kind
    for i in range(kind.num_fields):
        yield from _depth_first(kind.field(i).type)


def batch_headers(file: Any) -> Iterator[Header]:
    end = file.size() - len(MAGIC) - 4
    (size,) = struct.unpack("<i", file.read_at(4, end))
    footer = _read(file, size, end - size)
    root = _follow(footer, 0)
    is_little = not _number(
        footer, _field(footer, _follow(footer, _field(footer, root, 1)), 0), "<h"
    )
    for offset, length, body in _structs(footer, _field(footer, root, 3), "<qi4xq"):
        _check_extent(file, body, offset + length)
        data = _read(file, length, offset)
        data = data[8 if data.startswith(b"\xff" * 4) else 4 :]
        batch = _follow(data, _field(data, _follow(data, 0), 2))
        rows, nodes, buffers, packing, views = (_field(data, batch, i) for i in range(5))
        codec = None
        if packing:
            codec = _CODECS.get(_number(data, _field(data, _follow(data, packing), 0), "b"), "?")
        yield Header(
            _number(data, rows, "<q"),
            [nulls for _, nulls in _structs(data, nodes, "<qq")],
            [Extent(offset + length + at, n, codec) for at, n in _structs(data, buffers, "<qq")],
            [count for (count,) in _structs(data, views, "<q")],
            is_little,
        )


def _check_extent(file: Any, size: int, position: int) -> None:
    """The library sets the memory aside before it finds the file too short."""
    if not 0 <= position <= position + size <= file.size():
        raise EOFError(f"it claims {size:,} bytes at {position:,}, but has {file.size():,} in all")


def _read(file: Any, size: int, position: int) -> bytes:
    _check_extent(file, size, position)
    return file.read_at(size, position)


def check_stream_start(file: Any) -> None:
    """A stream starts with the length of its schema, after a marker unless it is old."""
    first, second = struct.unpack("<ii", _read(file, 8, 0))
    _check_extent(file, second if first == -1 else first, 4)


def _number(data: bytes, field: int, layout: str) -> int:
    return field and struct.unpack_from(layout, data, field)[0]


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
