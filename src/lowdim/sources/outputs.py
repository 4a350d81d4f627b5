"""Where results go: arrays, and files that appear whole or not at all."""

import contextlib
import errno
import io
import math
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from lowdim._config import format_bytes
from lowdim.sources.arrays import Mapping, find_mapping
from lowdim.sources.extras import require
from lowdim.sources.formats.writers import Typed, Writer, ZarrWriter
from lowdim.sources.remote import is_url, without_secrets
from lowdim.sources.shard import Array
from lowdim.sources.source import Source

StrPath = str | os.PathLike[str]
_ENDINGS = ".npy", ".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".zarr"


def check_output_path(path: StrPath, inputs: Iterable[Path], is_folder: bool = False) -> Path:
    """Refuse a path that cannot be written or that is an input. Returns it with links resolved."""
    if is_url(path):
        raise ValueError(f"the output {without_secrets(str(path))} must be a local path, not a URL")
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder for the output", str(target.parent))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(
            errno.EACCES, "The output's folder is not writable", str(target.parent)
        )
    exists = target.exists()
    if exists and not is_folder and not target.is_file():
        raise ValueError(f"the output {path} exists and is not a regular file")
    for other in (other for other in inputs if isinstance(other, Path) and other.exists()):
        if exists and target.samefile(other):
            raise ValueError(f"the output {path} is also an input; choose another path")
        if target.is_relative_to(other.resolve()) or other.resolve().is_relative_to(target):
            raise ValueError(f"the output {path} overlaps the input {other}; choose another path")
    return target


def check_result_path(path: StrPath, inputs: Iterable[Path]) -> Path:
    """As `check_output_path`, for rows, whose format may be a folder."""
    return check_output_path(path, inputs, is_folder=_ending(path) == ".zarr")


def _ending(path: StrPath) -> str | None:
    return next(filter(Path(path).name.lower().endswith, _ENDINGS), None)


def _hidden_beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.part")


@contextlib.contextmanager
def atomic_file(target: Path) -> Iterator[IO[bytes]]:
    """Open a hidden draft that replaces `target` on success, and is removed on failure."""
    draft = _hidden_beside(target)
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """As `atomic_file`. No call swaps two folders, so an earlier one is first moved aside."""
    draft, earlier = _hidden_beside(target), _hidden_beside(target)
    try:
        draft.mkdir()
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
            target.rename(earlier)
        draft.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(earlier, ignore_errors=True)


class ArrayOutput:
    """Rows that go to an array: the caller's, or a new one."""

    closing_bytes = 0

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], array: Array | None) -> None:
        self.shape, self.dtype, self._array = shape, dtype, array
        self.is_new = array is None
        self._mapping = None if array is None else find_mapping(array)[1]
        self.writer_bytes = Mapping.resident_bytes if self._mapping else 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        if self._array is None:
            self._array = np.empty(self.shape, self.dtype)
        self._rows = self._array if self._array.ndim == 2 else self._array[:, None]
        yield

    def takes_directly(self, dtype: np.dtype[Any]) -> bool:
        """Whether a kernel that makes `dtype` can write straight into `window`."""
        packed = self._array is None or self._array.flags.c_contiguous
        return packed and dtype == self.dtype and not self._mapping

    def window(self, start: int, count: int) -> Array:
        return self._rows[start : start + count]

    def write(self, start: int, rows: Array) -> None:
        window = self.window(start, len(rows))
        if self._mapping:
            self._mapping.copy(rows, window, mapped=window)
        else:
            window[...] = rows

    def result(self) -> Array:
        assert self._array is not None
        return self._array


class NpyOutput:
    """Rows that go to an `.npy` file, in any order and from any thread."""

    is_new = False
    writer_bytes = closing_bytes = 0

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], path: Path) -> None:
        self.shape, self.dtype, self._path = shape, dtype, path
        header = io.BytesIO()
        fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, fields)
        self._header = header.getvalue()
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._lock = threading.Lock()
        size, free = shape[0] * self._row_bytes, shutil.disk_usage(path.parent).free
        if size > free > 0:  # some network file systems report no free space at all
            reason = f"The output needs {format_bytes(size)}, and {format_bytes(free)} is free"
            raise OSError(errno.ENOSPC, reason, str(path))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with atomic_file(self._path) as self._file:
            yield
            # The header goes last, so that the draft of a killed process cannot be loaded.
            self._file.seek(0)
            self._file.write(self._header)

    def write(self, start: int, rows: Array) -> None:
        content = np.ascontiguousarray(rows, self.dtype)
        with self._lock:
            self._file.seek(len(self._header) + start * self._row_bytes)
            self._file.write(content.data)

    def result(self) -> Any:
        return np.load(self._path, mmap_mode="r")


class EncodedOutput(NpyOutput):
    """Rows for a format that is written from first to last. They wait in a nameless file."""

    def __init__(self, path: Path, writer: Writer) -> None:
        super().__init__(writer.shape, writer.dtype, path)
        self._header, self._writer, self.closing_bytes = b"", writer, writer.memory

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with tempfile.TemporaryFile(dir=self._path.parent) as self._file:
            yield
            place = atomic_folder if isinstance(self._writer, ZarrWriter) else atomic_file
            with place(self._path) as draft:
                self._writer.write(draft, self._pieces)

    def _pieces(self) -> Iterator[Array]:
        self._file.seek(0)
        step = self._writer.piece_rows
        for start in range(0, self.shape[0] or 1, step):
            content = self._file.read(min(step, self.shape[0] - start) * self._row_bytes)
            yield np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])

    def result(self) -> Path:
        return self._path


def make_output(
    out: Any,
    shape: tuple[int, ...],
    dtype: Any,
    default: np.dtype[Any],
    source: Source,
    names: Sequence[str] | Typed | None = None,
) -> ArrayOutput | NpyOutput:
    """Check a method's `out` and `dtype` arguments. Nothing is allocated or written yet.

    A path's ending chooses the format. `names` head the columns of a table.
    """
    if isinstance(out, np.ndarray):
        if dtype is not None and np.dtype(dtype) != out.dtype:
            raise ValueError(
                f"out has dtype {out.dtype}, but dtype={np.dtype(dtype)} was asked for"
            )
        dtype = out.dtype
    dtype = default if dtype is None else np.dtype(dtype)
    if dtype.kind != "f" and dtype != default:
        raise ValueError(f"the output must have a floating-point dtype, not {dtype}")
    if isinstance(out, str | os.PathLike):
        path, ending = check_result_path(out, source.paths), _ending(out)
        if ending is None:
            raise ValueError(f"the output {out} must end in {', '.join(_ENDINGS)}")
        if ending == ".npy":
            return NpyOutput(shape, dtype, path)
        if dtype.itemsize > 8:
            raise ValueError(f"{path} cannot hold {dtype}; use float64, or an .npy file")
        if ending == ".zarr":
            return EncodedOutput(path, ZarrWriter(shape, dtype, path))
        require("pyarrow", "parquet" if ending == ".parquet" else "csv", f"Writing {path}")
        from lowdim.sources.formats.table_writers import ParquetWriter, TextWriter

        kind = ParquetWriter if ending == ".parquet" else TextWriter
        return EncodedOutput(path, kind(shape, dtype, source, names, ending))
    if out is not None:
        _check_output_array(out, shape, source)
    return ArrayOutput(shape, dtype, out)


def _check_output_array(out: Any, shape: tuple[int, ...], source: Source) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a path or a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, but has {out.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if path := find_mapping(out)[0]:
        check_output_path(path, source.paths)
    for shard in source.shards:
        array = getattr(shard, "array", None)
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            raise ValueError("out shares memory with the input; give a separate array")
