"""PLINK 1's `.bed`: each variant in turn, four samples to a byte, the first in the lowest bits.

A row is a line of the `.fam` file, and a column one of the `.bim`. A value counts allele 1.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from lowdim.sources.files import CALL_BYTES, FileShard, Layout, open_unbuffered
from lowdim.sources.formats import Options, check_labels
from lowdim.sources.shard import Array, Columns, Shard, Spans

_MAGIC = b"\x6c\x1b\x01"
_MISSING = -1
_COUNTS = np.array([2, _MISSING, 1, 0], np.int8)
# The four genotypes of each byte, as one word.
_WORDS = _COUNTS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()
_PIECE = 2**16  # bytes decoded at a time, which stay in cache
_FAM = ["FID", "IID", "father", "mother", "sex", "phenotype"]
_LABEL_ROWS = 2**14


def _listing(path: Path) -> FileShard:
    """A `.fam` or `.bim` file, which is watched for changes as any shard is."""
    return FileShard(path, str(path), Layout((path.stat().st_size, 1), np.dtype("u1"), False, 0))


def _lines(listing: FileShard) -> Iterator[list[str]]:
    listing._check_unchanged()
    with listing.path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        for number, fields in enumerate(map(str.split, file), 1):
            if 0 < len(fields) < 6:
                raise ValueError(f"{listing.name}, line {number} has {len(fields)} fields, not 6")
            if fields:
                yield fields
    listing._check_unchanged()


def _count_lines(listing: FileShard) -> int:
    """As `_lines` would, which is left to explain a file whose lines are not all of six fields."""
    count = 0
    with listing.path.open("rb") as file:
        while text := file.read(4 * _PIECE) + file.readline(_PIECE):
            codes = np.frombuffer(text + b"\n", np.uint8)
            is_word = codes > ord(" ")
            word_ends = np.flatnonzero(is_word[:-1] > is_word[1:])
            fields = np.diff(word_ends.searchsorted(np.flatnonzero(codes == ord("\n"))), prepend=0)
            if (fields[fields > 0] != len(_FAM)).any():
                return sum(1 for _ in _lines(listing))
            count += int(np.count_nonzero(fields))
    listing._check_unchanged()
    return count


class BedShard(FileShard):
    missing_code = _MISSING
    reader_bytes = 16 * _PIECE

    def __init__(self, path: Path, options: Options) -> None:
        with path.open("rb") as file:
            magic = file.read(3)
        if magic != _MAGIC:
            raise ValueError(
                f"{path} is in PLINK's old sample-major order; convert it with plink --make-bed"
                if magic == _MAGIC[:2] + b"\0"
                else f"{path} is not a PLINK .bed file: it does not start as one"
            )
        self.companions = [path.absolute().with_suffix(ending) for ending in (".fam", ".bim")]
        self._samples, variants = map(_listing, self.companions)
        self.column_names = [fields[1] for fields in _lines(variants)]
        shape = n, p = _count_lines(self._samples), len(self.column_names)
        super().__init__(path, str(path), Layout(shape, _COUNTS.dtype, True, len(_MAGIC)))
        self.column_major, self._variant_bytes = True, -(-n // 4)
        expected, size = len(_MAGIC) + p * self._variant_bytes, path.stat().st_size
        if size != expected:
            raise ValueError(
                f"{path} should have {expected:,} bytes for the {n:,} samples of its .fam and the "
                f"{p:,} variants of its .bim, but has {size:,}"
            )
        check_labels(options.labels, _FAM, self._samples.name)
        self.label_names = list(dict.fromkeys([*_FAM[:2], *(options.labels or [])]))

    def _chosen(self, columns: Columns) -> Any:
        return range(self.shape[1])[columns] if isinstance(columns, slice) else columns

    def row_bytes(self, columns: Columns) -> int:
        return len(self._chosen(columns)) * 9 // 8 + 3

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        chosen = self._chosen(columns)
        words = np.empty(len(chosen) * (spans.length // 4 + 2), np.uint32)
        self._check_unchanged()
        with open_unbuffered(self.path) as file:
            for span in spans:
                low, high = span.start // 4, -(-span.stop // 4)
                block = words[: len(chosen) * (high - low)].reshape(len(chosen), -1)
                for first, packed in self._packed(file, chosen, low, high):
                    _WORDS.take(packed, out=block[first : first + len(packed)], mode="wrap")
                yield block.view(np.int8)[:, span.start % 4 :][:, : len(span)].T
        self._check_unchanged()

    def _packed(
        self, file: IO[bytes], chosen: Any, low: int, high: int
    ) -> Iterator[tuple[int, Array]]:
        """The bytes from `low` to `high` of the chosen variants, a few variants at a time."""
        whole = self._variant_bytes
        together = isinstance(chosen, range) and whole - (high - low) <= CALL_BYTES
        length = whole if together else high - low
        buffer = np.empty((max(_PIECE // length, 1), length), np.uint8)
        for first in range(0, len(chosen), len(buffer)):
            variants = chosen[first : first + len(buffer)]
            packed = buffer[: len(variants)]
            if together:
                self._read(file, self._offset + variants[0] * whole, packed)
                yield first, packed[:, low:high]
            else:
                for variant, target in zip(variants, packed, strict=True):
                    self._read(file, self._offset + int(variant) * whole + low, target)
                yield first, packed

    def labels(self) -> Iterator[Any]:
        import pyarrow as pa

        lines = _lines(self._samples)
        while batch := list(itertools.islice(lines, _LABEL_ROWS)):
            columns: dict[str, Any] = {
                name: [fields[_FAM.index(name)] for fields in batch] for name in self.label_names
            }
            if "phenotype" in columns:
                columns["phenotype"] = list(map(_phenotype, columns["phenotype"]))
            yield pa.record_batch(columns)


def _phenotype(text: str) -> float:
    """PLINK takes -9, and whatever is not a number, as missing."""
    try:
        return np.nan if float(text) == -9 else float(text)
    except ValueError:
        return np.nan


def open_shard(path: Path, options: Options) -> Shard:
    return BedShard(path, options)
