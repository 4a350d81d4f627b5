"""CSV and TSV. One parse, when the file is scanned, puts the numbers in a temporary file.

A column's kind comes from all of its cells. With no numbers it is a label. With both numbers and
text it may not be chosen, and the error names the line.
"""

import numbers
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.sources.files import FileShard, Layout, StoredShard
from lowdim.sources.formats import Options, check_labels
from lowdim.sources.formats.formulas import unescaped
from lowdim.sources.formats.text_cells import Cells, Notation, Totals, find_head, lookalike_remedy
from lowdim.sources.formats.text_rows import Irregular, NotANumber, Text, find_dialect
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Array, Columns, Shard, Spans

_HEAD_ROWS, _HEAD_CELLS = 100, 2**15
_ROW_NAMES = "Unnamed: 0"  # pandas's name for the untitled first column that it and R write


class TextShard(StoredShard):
    """Its temporary file holds the float64 rows. A second one holds the labels, for Arrow."""

    dtype = np.dtype(np.float64)
    slices_columns = unpacks = True

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, str(path))
        for option in ("header", "skip", "footer"):
            value = getattr(options, option)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= 0):
                raise ValueError(f"{option} must be a number of lines, not {value!r}")
        self._notation = Notation(options)
        text = Text(self.path, self.name, options, tidy=False)
        try:
            self._load(text, options)
        except Irregular:  # DuckDB takes neither mixed line ends nor lines of spaces
            if text.is_copied:
                raise
            self._load(Text(self.path, self.name, options, tidy=True), options)
        self._classify()
        if options.footer is None and self._totals.end_the_table():
            line = self._dialect.line_of(self._totals.last_row)
            raise ValueError(
                f"{self.name}, line {line} seems to hold the totals of the rows above. Pass "
                f"footer={text.footer_from(line)} to leave it out, or footer=0 if it is data."
            )

    def _load(self, text: Text, options: Options) -> None:
        self._dialect = find_dialect(text, options)
        text.plan(self._dialect.width)
        self._read_head(options)
        self._numbers = Unpacked()
        self._numbers.path(self._parse)

    def _place(self, row: int) -> str:
        return f"{self.name}, line {self._dialect.line_of(row)}"

    def _read_head(self, options: Options) -> None:
        dialect = self._dialect
        rows = dialect.first_rows(min(max(_HEAD_CELLS // dialect.width, 12), _HEAD_ROWS))
        flat = self._notation.read(pa.array([cell for row in rows for cell in row], pa.string()))
        cells = Cells(*(part.reshape(len(rows), dialect.width) for part in flat))
        skipped = dialect.skip and options.skip is None
        names_row, self._data_row = find_head(rows, cells, options.header, self._place)
        titles = None if names_row is None else rows[names_row]
        if skipped and (titles is None or cells.is_number[names_row].any()):
            titles, self._data_row = self._short_header(), 0
        self._has_names = titles is not None
        self._names = [
            unescaped((title or "").strip()) or f"Unnamed: {j}"
            for j, title in enumerate(titles or [None] * dialect.width)
        ]
        if not self._has_names:
            self._names = [f"column{j}" for j in range(dialect.width)]
        self._names[0] = self._names[0].removeprefix("# ")  # as numpy.savetxt writes a header
        check_labels(options.labels, self._names, self.name)
        forced = {_ROW_NAMES, *(options.labels or [])}
        self._forced = np.array([name in forced for name in self._names])
        has_number, has_text = (part[self._data_row :].any(axis=0) for part in cells[1:])
        self._head = rows[self._data_row :][:3]
        # A column that is empty so far is kept both ways.
        self._as_numbers = np.flatnonzero(~self._forced & (has_number | ~has_text))
        self._as_labels = np.flatnonzero(self._forced | ~has_number)
        self._plain: list[int] = []
        # DuckDB can pass over one header row, at the very top.
        is_simple = not self._data_row or dialect.line_of(self._data_row - 1) == dialect.skip + 1
        if self._notation.is_plain and is_simple:
            self._plain = np.flatnonzero(~self._forced & has_number & ~has_text).tolist()

    def _short_header(self) -> list[str | None]:
        """The sniffer skips lines of another length. Only titles above a header may go unread."""
        dialect = self._dialect
        (row,) = dialect._replace(skip=0).first_rows(1, ragged=True) or [[]]
        titles = [title for title in row if title is not None]
        is_text = self._notation.read(pa.array(titles, pa.string())).is_text
        if dialect.skip == 1 and 1 < len(titles) == dialect.width - 1 and is_text.all():
            return [None, *titles]  # R's write.table has no title for the row names
        raise Irregular(
            f"{self.name}, line {dialect.skip + 1} has {dialect.width} fields, unlike the lines "
            f"above it. If those are not part of the table, pass skip={dialect.skip}."
        )

    def _parse(self, file: IO[bytes]) -> Generator[None, None, None]:
        """DuckDB converts the columns that start as plain numbers, unless they do not stay so."""
        self._check_unchanged()
        try:
            try:
                self._store(file, self._plain)
            except NotANumber:
                file.seek(0)
                file.truncate()
                self._store(file, [])
        finally:
            self._check_unchanged()
        self._dialect.text.drop_copy()
        yield

    def _store(self, file: IO[bytes], plain: list[int]) -> None:
        def fill(labels: IO[bytes]) -> Generator[None, None, None]:
            fields = [(f"c{j}", pa.string()) for j in self._as_labels]
            with pa.ipc.new_stream(labels, pa.schema(fields)) as stream:
                for batch, values in self._parsed_batches(plain):
                    file.write(values.ravel().data)
                    stream.write_batch(batch.select(self._as_labels.tolist()))
                    yield

        self._labels = Unpacked()
        self._labels.path(fill)

    def _parsed_batches(self, plain: list[int]) -> Iterator[tuple[Any, Array]]:
        self._first_number = dict.fromkeys(plain, (0, ""))
        self._first_text: dict[int, tuple[int, str]] = {}
        self._count, self._totals = 0, Totals()
        others = sorted(set(np.flatnonzero(~self._forced).tolist()) - set(plain))
        places = {j: i for i, j in enumerate(self._as_numbers.tolist())}
        seen = self._data_row if plain else 0
        for batch in self._dialect.batches(set(plain), header=bool(seen)):
            rows, seen = np.arange(seen, seen + len(batch)), seen + len(batch)
            kept = (rows >= self._data_row) & _is_used(batch)
            if not kept.all():
                batch, rows = batch.filter(kept), rows[kept]
            if not len(batch):
                continue
            values = np.empty((len(batch), len(places)))
            if plain:
                converted = batch.select(plain).to_tensor(null_to_nan=True).to_numpy()
                if len(plain) == len(places):
                    values = converted
                else:
                    values[:, [places[j] for j in plain]] = converted
            for j in others:
                column = batch.column(j)
                cells = self._notation.read(column, j in places and j not in self._first_text)
                if j in places:
                    values[:, places[j]] = cells.values
                found = (self._first_number, cells.is_number), (self._first_text, cells.is_text)
                for first, flags in found:
                    if j not in first and flags.any():
                        first[j] = int(rows[flags.argmax()]), column[flags.argmax()].as_py()
            self._count += len(batch)
            self._totals.add(
                values, int(rows[-1]), [batch[j][-1].as_py() for j in self._as_labels[:3].tolist()]
            )
            yield batch, values

    def _classify(self) -> None:
        features: list[int] = []
        labels, self._problems = [], {}
        for j, name in enumerate(self._names):
            has_number, text = j in self._first_number, self._first_text.get(j)
            if text and (has_number or lookalike_remedy(text[1])):
                self._problems[len(features)] = j
                features.append(j)
            elif has_number:
                features.append(j)
            elif text or self._forced[j] or not re.fullmatch(rf"(Unnamed: |column){j}", name):
                labels.append(j)  # which leaves out only a column with no title and no content
        if not self._count:
            raise ValueError(f"{self.name} has no rows of data")
        if not features:
            raise ValueError(
                f"{self.name} has no column of numbers; its columns are {self._names[:6]}. If "
                "they were split wrongly, pass delimiter=."
            )
        self.shape, self.not_numeric = (self._count, len(features)), list(self._problems)
        self.column_names = [self._names[j] for j in features] if self._has_names else None
        self.label_names = [self._names[j] for j in labels]
        self._features = features
        self._stored = np.searchsorted(self._as_numbers, features)
        self._stored_labels = np.searchsorted(self._as_labels, labels).tolist()

    def holds_integers(self, column: int) -> bool:
        """As far as the first rows show."""
        cells = [cell for row in self._head if (cell := row[self._features[column]])]
        return bool(cells) and all(cell.strip().lstrip("+-").isdigit() for cell in cells)

    def why_not_numeric(self, column: int) -> str:
        j = self._problems[column]
        (row, cell), name = self._first_text[j], self._names[j]
        remedy = lookalike_remedy(cell)
        cause = "is not a plain number"
        if remedy is None:
            remedy = f"if it means missing, pass na_values=[{cell.strip()[:40]!r}]"
            number_row, number = self._first_number[j]
            cause = f"is text, but line {self._dialect.line_of(number_row)} has the number {number}"
        return (
            f"{self._place(row)}, column {name!r}: {cell[:40]!r} {cause}. Mend it, or {remedy}; "
            f"if the column is a label, pass labels=[{name!r}]."
        )

    def _stored_columns(self, columns: Columns) -> Columns:
        return (
            columns
            if self.shape[1] == len(self._as_numbers) and not self._problems
            else self._stored[columns]
        )

    def _parsed(self) -> FileShard:
        self._check_unchanged()
        layout = Layout((self._count, len(self._as_numbers)), self.dtype, False, 0)
        return FileShard(self._numbers.path(self._parse), self.name, layout)

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        return self._parsed().blocks(spans, self._stored_columns(columns))

    def row_bytes(self, columns: Columns) -> int:
        return self._parsed().row_bytes(self._stored_columns(columns))

    def labels(self) -> Iterator[Any]:
        self._parsed()
        with pa.OSFile(str(self._labels.path(_lost))) as file:
            for batch in pa.ipc.open_stream(file):
                yield batch.select(self._stored_labels).rename_columns(self.label_names)


def _lost(_: IO[bytes]) -> Generator[None, None, None]:
    raise OSError("a temporary file of labels was deleted; scan the input again")


def _is_used(batch: Any) -> Array:
    """False for the rows of empty cells that spreadsheets leave. In one column, they are gaps."""
    used = np.full(len(batch), batch.num_columns == 1)
    for j in range(batch.num_columns):
        if used.all():
            break
        used |= pc.is_valid(batch.column(j)).to_numpy(zero_copy_only=False)
    return used


def open_shard(path: Path, options: Options) -> Shard:
    return TextShard(path, options)
