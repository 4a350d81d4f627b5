"""The rows of a text table as strings. DuckDB finds the dialect and splits the fields."""

import contextlib
import csv
import glob
import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from lowdim._config import settings
from lowdim.sources.formats import Options

ENCODINGS = ("utf-8", "utf-16", "latin-1")
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_LONGEST_LINE = 2**21
_VECTOR_ROWS = 2048  # DuckDB makes this many at a time
_BATCH_CELLS = 2**18


class Dialect(NamedTuple):
    path: Path
    encoding: str
    delimiter: str
    escape: str
    skip: int  # lines
    width: int

    def batches(self, ragged: bool = False) -> Iterator[Any]:
        """Arrow batches of strings, with null for an empty cell. `ragged` pads short lines."""
        arguments = _fixed_arguments(self.path, self.encoding) | {
            "auto_detect": False,
            "header": False,
            "columns": {f"c{j}": "VARCHAR" for j in range(self.width)},
            "delim": self.delimiter,
            "escape": self.escape,
            "skip": self.skip,
        }
        if ragged:
            arguments |= {"null_padding": True, "strict_mode": False, "parallel": False}
        rows = max(_BATCH_CELLS // self.width, _VECTOR_ROWS)
        with _query(self.path, "read_csv", arguments) as result:
            yield from result.to_arrow_reader(rows)

    def first_rows(self, count: int, ragged: bool = False) -> list[list[str | None]]:
        with contextlib.closing(self.batches(ragged)) as batches:  # type: ignore[type-var]
            batch = next(batches, None)
        columns = [] if batch is None else [c[:count].to_pylist() for c in batch.columns]
        return list(map(list, zip(*columns, strict=True)))

    def line_of(self, row: int) -> int:
        """For errors: the line, from 1, where a row ends. Blank lines are not rows."""
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding=self.encoding, newline="") as file:
            for _ in range(self.skip):
                file.readline()
            lines = csv.reader(file, delimiter=self.delimiter[0])
            with contextlib.suppress(csv.Error):
                for index, _ in enumerate(r for r in lines if r or self.width == 1):
                    if index == row:
                        return self.skip + lines.line_num
        return self.skip + row + 1


def find_dialect(path: Path, options: Options) -> Dialect:
    encoding = (options.encoding or "utf-8").lower()
    if encoding not in ENCODINGS:
        raise ValueError(f"encoding must be one of {ENCODINGS}, not {options.encoding!r}")
    arguments = _fixed_arguments(path, encoding) | {
        "all_varchar": True,
        "sample_size": _VECTOR_ROWS,
    }
    if options.delimiter is not None:
        arguments["delim"] = "\t" if options.delimiter == r"\t" else options.delimiter
    if options.skip is not None:
        arguments["skip"] = options.skip

    def sniff(**more: Any) -> Dialect:
        with _query(path, "sniff_csv", arguments | more) as result:
            found = result.to_arrow_table().to_pylist()[0]
        escape = "\\" if found["Escape"] == "\\" else '"'
        width = len(found["Columns"])
        return Dialect(path, encoding, found["Delimiter"], escape, found["SkipRows"], width)

    # Lines of unequal length make the sniffer fail, or settle for a delimiter that never occurs.
    with contextlib.suppress(ValueError):
        if (dialect := sniff()).width > 1:
            return dialect
    padded = sniff(null_padding=True, ignore_errors=True)
    first = padded.first_rows(1, ragged=True)
    filled = [j for row in first for j, cell in enumerate(row) if cell is not None]
    return padded._replace(width=max(filled, default=0) + 1)


def _fixed_arguments(path: Path, encoding: str) -> dict[str, Any]:
    """What must not be guessed: `#DIV/0!` starts no comment, and a folder `a=1` is no column."""
    return {
        "comment": "",
        "quote": '"',
        "hive_partitioning": False,
        "encoding": encoding,
        "compression": "gzip" if path.suffix.lower() == ".gz" else "none",
        "max_line_size": _LONGEST_LINE,
        "buffer_size": 2 * _LONGEST_LINE,
    }


@contextlib.contextmanager
def _query(path: Path, function: str, arguments: dict[str, Any]) -> Iterator[Any]:
    """Call a table function. The path and every value go as parameters, never as SQL."""
    named = "".join(f", {name} = ${name}" for name in arguments)
    threads = min(settings().thread_count(), max(settings().memory // 2**26, 1))
    try:
        with duckdb.connect(
            config=_OFFLINE | {"threads": threads, "temp_directory": ""}
        ) as database:
            database.execute("SET enable_progress_bar = false")
            values = arguments | {"path": glob.escape(str(path.absolute()))}
            yield database.sql(f"FROM {function}($path{named})", params=values)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if "interrupt" in str(error).lower()[:40]:
            raise KeyboardInterrupt from None
        raise ValueError(_explained(path, str(error))) from None


def _explained(path: Path, message: str) -> str:
    """DuckDB's advice is about its own options."""
    line = re.search(r"Error on Line: (\d+)", message)
    place = f"{path}, line {line[1]}" if line else str(path)
    if "Invalid unicode" in message:
        return f"{place}: the text has another encoding; pass encoding='latin-1' or 'utf-16'"
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        amount = "more" if int(counts[2]) > int(counts[1]) else counts[2]
        return (
            f"{place}: expected {counts[1]} fields, but found {amount}. Mend or delete the line; "
            "or pass skip= for lines above the table, or delimiter="
        )
    if "sniffing" in message or "state machine" in message.lower():
        return (
            f"{place}: its lines do not form one table. Look for an unclosed quote or mixed line "
            "endings, or pass delimiter=, skip= or encoding="
        )
    cause = message.split("Possible")[0].split("\n")
    return (
        f"{place} cannot be read: " + " ".join(c for c in cause if "Original Line" not in c)[:300]
    )
