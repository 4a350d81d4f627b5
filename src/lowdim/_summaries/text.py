"""Aligned tables, in which users' names stay text."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MAX_ROWS = 30
_NAME_LENGTH = 40


class Summary(NamedTuple):
    values: dict[str, Any]  # complete, and perhaps holding arrays
    lines: list[str]  # cut to a readable length

    def __str__(self) -> str:
        return "\n".join(self.lines)


class Column(NamedTuple):
    header: str
    values: Any
    style: str | Callable[[Any], str] = ".6g"  # a format for numbers, or a function to text
    left: bool = False

    def cell(self, row: int) -> str:
        value = self.values[row]
        return self.style(value) if callable(self.style) else number(value, self.style)


def number(value: Any, style: str = ".6g") -> str:
    return format(value + 0, style) if value == value else "NA"


def printable(text: Any) -> str:
    """With control characters spelled out, so that a terminal shows them and does not obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def short_name(name: Any, length: int = _NAME_LENGTH) -> str:
    """Cut in the middle, since names in one family tend to differ at either end."""
    text, half = printable(name), (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]}...{text[-half:]}"


def feature_names(model: Any) -> Any:
    """The fitted columns' names, or else `x0`, `x1` and so on, by their places in the input."""
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return list(names)
    picked = getattr(model, "_picked", None)
    return [f"x{j}" for j in (picked.columns if picked else range(model.n_features_in_))]


def name_column(header: str, names: Any) -> Column:
    return Column(header, names, short_name, left=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[Any], most: int | None = 8) -> str:
    shown = ", ".join(map(short_name, names[:most]))
    return (
        shown if most is None or len(names) <= most else f"{shown} and {len(names) - most:,} more"
    )


def table(columns: Sequence[Column], max_rows: int | None, keep: int = -1) -> list[str]:
    """A blank line, the headers and the rows. A long table shows its first rows and row `keep`."""
    count = len(columns[0].values)
    rows = list(range(count))
    if max_rows is not None and count > max_rows:
        rows = [*range(max_rows - 1), max(keep % count, max_rows - 1)]
    cells = [[column.header, *map(column.cell, rows)] for column in columns]
    padded = [_pad(texts, column.left) for column, texts in zip(columns, cells, strict=True)]
    header, *body = ("  ".join(texts).rstrip() for texts in zip(*padded, strict=True))
    lines = ["", header]
    for row, following, line in zip(rows, [*rows[1:], count], body, strict=False):
        lines.append(line)
        if following > row + 1:
            lines.append(f"... {counted(following - row - 1, 'more row')}")
    return lines


def _pad(texts: list[str], left: bool) -> list[str]:
    widths = [sum(map(_cells, text)) for text in texts]
    widest = max(widths)
    gaps = [" " * (widest - width) for width in widths]
    return [text + gap if left else gap + text for text, gap in zip(texts, gaps, strict=True)]


def _cells(character: str) -> int:
    """The places that a character takes on a terminal."""
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
