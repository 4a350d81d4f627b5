"""The rows of a text table. DuckDB finds the dialect and splits the fields."""

import collections
import contextlib
import csv
import glob
import gzip
import itertools
import os
import re
import zlib
from collections.abc import Container, Generator, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb
import pyarrow as pa

from lowdim._config import format_bytes, settings
from lowdim.sources.formats import Options, blaming
from lowdim.sources.scratch import Unpacked

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_LONGEST_LINE = 2**21
_VECTOR_ROWS = 2048  # DuckDB makes this many at a time
_BATCH_CELLS = 2**18
_CELL_TEXT = 32  # enough for any number; longer text counts as several cells
_THREAD_BYTES = 48 * 2**20  # the buffers of one of DuckDB's threads
_CELL_BYTES = 128  # for each cell of a vector, in DuckDB, in Arrow and as a number
_COLUMN_BYTES = 26 * 2**10  # however few the rows
_ENCODING_REMEDY = "pass encoding='cp1252', 'utf-16' or whichever it has"


class Irregular(ValueError):
    """The lines do not form one table."""


class NotANumber(ValueError):
    """A column that was read as numbers has other text."""


class Text:
    """A file's lines. DuckDB gets a copy if they must be tidied, recoded or cut short."""

    def __init__(self, path: Path, name: str, options: Options, tidy: bool) -> None:
        self.name, self._path, self._footer = name, path, options.footer or 0
        self._encoding, self._copy = options.encoding or "utf-8", Unpacked()
        self._is_packed = path.suffix.lower() == ".gz"
        self.is_copied = tidy or bool(self._footer) or self._encoding.lower() != "utf-8"
        self.threads, self.batch_rows = 1, _VECTOR_ROWS
        try:
            "".encode(self._encoding)
        except LookupError:
            raise ValueError(f"encoding={self._encoding!r} is not one that Python knows") from None

    @contextlib.contextmanager
    def lines(self, errors: str = "strict") -> Iterator[Iterator[str]]:
        """With one kind of line end, and nothing on those that are blank."""
        opener: Any = gzip.open if self._is_packed else open
        with (
            blaming(self.name, OSError, EOFError, zlib.error),
            opener(self._path, "rt", encoding=self._encoding, errors=errors) as file,
        ):
            try:
                yield ("\n" if line.isspace() else line for line in file)
            except UnicodeError:
                raise ValueError(
                    f"{self.name} is not {self._encoding}; {_ENCODING_REMEDY}"
                ) from None

    def _write_copy(self, file: IO[bytes]) -> Generator[None, None, None]:
        held: collections.deque[str] = collections.deque()
        blanks = ""
        with self.lines() as lines:
            for line in lines:
                if line == "\n":
                    blanks += line
                    continue
                held.append(blanks + line)
                blanks = ""
                if len(held) > self._footer:
                    file.write(held.popleft().encode())
                yield

    def footer_from(self, line: int) -> int:
        """The `footer` that leaves out a line, counted from 1, and all that follow."""
        with self.lines("replace") as lines:
            return sum(text != "\n" for text in itertools.islice(lines, line - 1, None))

    def drop_copy(self) -> None:
        self._copy = Unpacked()

    def plan(self, width: int) -> None:
        """Choose the threads and batches for lines of so many fields, or refuse what cannot fit."""
        with self.lines("replace") as lines:
            sizes = list(map(len, itertools.islice(lines, _VECTOR_ROWS)))
        is_short = len(sizes) < _VECTOR_ROWS
        size = sum(sizes) if is_short else self._path.stat().st_size * (1 + 9 * self._is_packed)
        cells = max(width, sum(sizes) // (len(sizes) * _CELL_TEXT or 1))
        self.batch_rows = max(_BATCH_CELLS // cells, _VECTOR_ROWS)
        needed = min(_THREAD_BYTES, 16 * size) + len(sizes) * cells * _CELL_BYTES
        needed = max(needed, width * _COLUMN_BYTES)
        if needed > settings().memory:
            amount = format_bytes(needed)
            raise MemoryError(
                f"Parsing the {width:,} columns of {self.name} needs {amount} of memory, but the "
                f"budget is {format_bytes(settings().memory)}. Raise the budget with "
                f'lowdim.config(memory="{amount}") or --memory.'
            )
        self.threads = min(settings().thread_count(), settings().memory // max(needed, 1))

    @contextlib.contextmanager
    def query(self, function: str, arguments: dict[str, Any]) -> Iterator[Any]:
        """Call a table function. The path and every value go as parameters, never as SQL."""
        path = self._copy.path(self._write_copy) if self.is_copied else self._path
        # None of these is guessed: `#DIV/0!` starts no comment, and a folder `a=1` is no column.
        arguments = arguments | {
            "comment": "",
            "quote": '"',
            "hive_partitioning": False,
            "compression": "gzip" if self._is_packed and not self.is_copied else "none",
            "max_line_size": _LONGEST_LINE,
            "buffer_size": 2 * _LONGEST_LINE,
        }
        named = "".join(f", {name} = ${name}" for name in arguments)
        config = _OFFLINE | {"threads": self.threads, "temp_directory": ""}
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false")
                # Room for the threads to run ahead of the one whose rows come next.
                database.execute("SET streaming_buffer_size = ?", [f"{4 * self.threads}MiB"])
                values = arguments | {"path": glob.escape(os.fspath(path))}
                yield database.sql(f"FROM {function}($path{named})", params=values)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if "interrupt" in str(error).lower()[:40]:
                raise KeyboardInterrupt from None
            raise _explained(self.name, str(error)) from None


class Dialect(NamedTuple):
    text: Text
    delimiter: str
    escape: str
    skip: int  # lines
    width: int

    def _query(self, numbers: Container[int] = (), **more: Any) -> Any:
        columns = {f"c{j}": "DOUBLE" if j in numbers else "VARCHAR" for j in range(self.width)}
        layout = {"delim": self.delimiter, "escape": self.escape, "skip": self.skip}
        fixed = {"auto_detect": False, "header": False, "columns": columns}
        return self.text.query("read_csv", fixed | layout | more)

    def batches(self, numbers: Container[int] = (), header: bool = False) -> Iterator[Any]:
        """Arrow batches, of strings outside the columns `numbers`. An empty cell is null."""
        with self._query(numbers, header=header) as result:
            yield from result.to_arrow_reader(self.text.batch_rows)

    def first_rows(self, count: int, ragged: bool = False) -> list[list[str | None]]:
        """`ragged` pads short lines."""
        lax = {"null_padding": True, "strict_mode": False} if ragged else {}
        with self._query((), parallel=False, **lax) as result:
            return list(map(list, result.limit(count).fetchall()))

    def line_of(self, row: int) -> int:
        """The line, from 1, where a row ends. Blank lines are not rows."""
        with self.text.lines("replace") as lines, contextlib.suppress(csv.Error):
            rows = csv.reader(itertools.islice(lines, self.skip, None), delimiter=self.delimiter[0])
            for index, _ in enumerate(r for r in rows if r or self.width == 1):
                if index == row:
                    return self.skip + rows.line_num
        return self.skip + row + 1


def find_dialect(text: Text, options: Options) -> Dialect:
    with text.lines("replace") as lines:
        marks = max(map("".join(itertools.islice(lines, 1)).count, ",;\t|"))
    text.plan(marks + 1)  # the sniffer too holds a vector of each column
    arguments: dict[str, Any] = {"all_varchar": True, "sample_size": _VECTOR_ROWS}
    if options.delimiter is not None:
        if not (isinstance(options.delimiter, str) and options.delimiter):
            raise ValueError(f"delimiter must be a mark such as ';', not {options.delimiter!r}")
        arguments["delim"] = "\t" if options.delimiter == r"\t" else options.delimiter
    if options.skip is not None:
        arguments["skip"] = options.skip

    def sniff(**more: Any) -> Dialect:
        with text.query("sniff_csv", arguments | more) as result:
            found = dict(zip(result.columns, result.fetchall()[0], strict=True))
        escape = "\\" if found["Escape"] == "\\" else '"'
        return Dialect(text, found["Delimiter"], escape, found["SkipRows"], len(found["Columns"]))

    # Lines of unequal length make the sniffer fail, or settle for a delimiter that never occurs.
    with contextlib.suppress(ValueError):
        if (dialect := sniff()).width > 1:
            return dialect
    padded = sniff(null_padding=True, ignore_errors=True)
    first = padded.first_rows(1, ragged=True)
    filled = [j for row in first for j, cell in enumerate(row) if cell is not None]
    return padded._replace(width=max(filled, default=0) + 1)


def _explained(name: str, message: str) -> ValueError:
    """DuckDB's advice is about its own options."""
    line = re.search(r"Error on Line: (\d+)", message)
    place = f"{name}, line {line[1]}" if line else name
    if "Invalid unicode" in message:
        return ValueError(f"{place}: the text is not UTF-8; {_ENCODING_REMEDY}")
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        amount = "more" if int(counts[2]) > int(counts[1]) else counts[2]
        return Irregular(
            f"{place}: expected {counts[1]} fields, but found {amount}. Mend or delete the line; "
            "or pass skip= for lines above the table, footer= for lines below it, or delimiter="
        )
    if "sniffing" in message or "state machine" in message.lower():
        return Irregular(
            f"{place}: its lines do not form one table. Look for an unclosed quote, or pass "
            "delimiter=, skip= or encoding="
        )
    cause = " ".join(
        c for c in message.split("Possible")[0].split("\n") if "Original Line" not in c
    )
    kind = NotANumber if "Could not convert" in message else Irregular
    return kind(f"{place} cannot be read: {cause[:300]}")
