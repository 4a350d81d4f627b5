"""What the cells of a text table mean: numbers, missing values, labels and headers."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.sources.formats import Options
from lowdim.sources.shard import Array

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity)$"
_TOTAL = r"(?i)\s*(grand )?totals?:?\s*"
_FIGURE = r"([0-9]{1,3}([,.'’ \xa0\u202f][0-9]{2,3})*[,.'’ \xa0\u202f][0-9]{3}|[0-9]*)([.,][0-9]+)?"  # noqa: RUF001
_SIGNS = r"[-+−($€£¥\s]*"  # noqa: RUF001
# Text that is likely to be a number in another notation, and what settles it.
_LOOKALIKES = [
    (r"[-+]?[0-9]{1,3},[0-9]{3}", "pass decimal=',' or thousands=',', whichever is meant"),
    (r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", "pass decimal=',' for decimal commas"),
    (r"[-+0-9.,eE]+([;\t|][-+0-9.,eE]+)+", "if these are several fields, pass delimiter="),
    (
        r"\s*[-+]?[0-9]*\.[-+0-9eE]+(\s+[-+0-9.eE]+)+",
        "if these are several fields, pass delimiter=' '",
    ),
    (
        rf"(?=.*[0-9]){_SIGNS}{_FIGURE}([eEdD][-+][0-9]+)?[-%$€£¥)\s]*",
        "pass thousands= or decimal= for such marks, and take out units and other signs",
    ),
]


class Cells(NamedTuple):
    values: Array  # NaN where there is no number
    is_number: Array  # "nan" and "inf" are neither numbers nor text, since they are names too
    is_text: Array


class Notation:
    """How numbers are written."""

    def __init__(self, options: Options) -> None:
        self._decimal, self._thousands = options.decimal or ".", options.thousands
        if self._decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}")
        if self._thousands is not None and (
            len(self._thousands) != 1 or self._thousands in f"{self._decimal}0123456789+-eE"
        ):
            raise ValueError(
                f"thousands must be one mark other than the decimal one, not {self._thousands!r}"
            )
        self._missing = pa.array(["", *(options.na_values or [])])
        self.is_plain = self._decimal == "." and not self._thousands and not options.na_values

    def read(self, column: Any, expects_numbers: bool = False) -> Cells:
        if self.is_plain and expects_numbers:
            try:
                values = _floats(column)
                return Cells(values, np.isfinite(values), np.zeros(len(values), bool))
            except pa.ArrowInvalid:
                pass
        text = pc.utf8_trim_whitespace(column)
        text = pc.if_else(pc.is_in(text, self._missing), None, text)
        if mark := self._thousands:
            grouped = (
                rf"^[+-]?[0-9]{{1,3}}(\x{{{ord(mark):x}}}[0-9]{{3}})+([{self._decimal}][0-9]*)?$"
            )
            bare = pc.replace_substring(text, mark, "")
            text = pc.if_else(pc.match_substring_regex(text, grouped), bare, text)
        if self._decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        is_number = pc.match_substring_regex(text, _NUMBER)
        parses = pc.or_(is_number, pc.match_substring_regex(text, _NOT_FINITE))
        values = _floats(pc.if_else(parses, text, None))
        return Cells(values, _mask(is_number), _mask(pc.invert(parses)))


def _floats(column: Any) -> Array:
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _mask(flags: Any) -> Array:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def lookalike_remedy(cell: str) -> str | None:
    """What to do about a cell that is text to us, if it seems to be a number."""
    matches = (remedy for pattern, remedy in _LOOKALIKES if re.fullmatch(pattern, cell.strip()))
    return next(matches, None) if len(cell) < 2000 else None


class Totals:
    """Tells whether a table's last row sums up the others, as a spreadsheet's often does."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Any = 0.0

    def add(self, values: Array, last_row: int, last_labels: list[str | None]) -> None:
        with np.errstate(all="ignore"):
            sums = values.sum(axis=0)
            self._sums += np.nansum(values, axis=0) if np.isnan(sums).any() else sums
        self._count += len(values)
        self._last, self.last_row, self._labels = values[-1].copy(), last_row, last_labels

    def end_the_table(self) -> bool:
        with np.errstate(all="ignore"):
            agrees = np.isclose(self._sums - self._last, self._last, rtol=1e-3, atol=0)
        evidence = np.count_nonzero(agrees & (self._last != 0) & np.isfinite(self._last))
        if any(re.fullmatch(_TOTAL, label or "") for label in self._labels):
            return self._count > 2
        is_likely = self._count > 4 and evidence * (self._count - 3) > 5  # not to be chance
        return bool(is_likely and (agrees | np.isnan(self._last)).all())


class Head(NamedTuple):
    names_row: int | None
    data_row: int


def find_head(
    rows: list[list[str | None]], cells: Cells, header: int | None, place: Callable[[int], str]
) -> Head:
    """Tell title, header and data apart in a table's first rows, or refuse to guess."""
    filled = cells.is_number | cells.is_text | np.isinf(cells.values)
    used = [i for i, row in enumerate(rows) if any(cell and cell.strip() for cell in row)]
    if header is not None and (not header or len(used) < header):
        return Head(None, 0) if not header else Head(used[0] if used else None, len(rows))
    figures = cells.is_number.copy()
    for i in used[:12]:  # so that numbers in another notation are reported as that
        for j in np.flatnonzero(cells.is_text[i]):
            figures[i, j] = lookalike_remedy(rows[i][j] or "") is not None
    is_text = cells.is_text & ~figures
    numeric = figures[used[1:]].any(axis=0)

    def is_title(i: int) -> bool:
        return bool(is_text[i, 0]) and not filled[i, 1:].any()

    def is_heading(i: int) -> bool:
        return bool(is_text[i, numeric].any()) and not figures[i, numeric].any()

    titles = next((k for k, i in enumerate(used) if not is_title(i)), 0)
    if titles and is_heading(used[titles]):
        used = used[titles:]
    if header is not None:
        return Head(used[0], used[header - 1] + 1)
    if len(used) < 2 or not numeric.any():
        return Head(used[0], used[0] + 1) if used and is_text[used[0]].any() else Head(None, 0)
    first, second = used[:2]
    if is_heading(first):
        if is_heading(second):
            raise ValueError(
                f"{place(second)} is a second row of text: {_shown(rows[second])}. "
                "If it holds units, pass header=2. If it holds the names, pass skip= with the "
                "number of lines above it. If it is data, pass header=1 and na_values=."
            )
        return Head(first, first + 1)
    labels = np.flatnonzero(~numeric & is_text[first])
    recurs = any(rows[first][j] == rows[i][j] for j in labels for i in used[1:])
    names, below = (cells.values[i, numeric & cells.is_number[first]] for i in (first, second))
    counts_up = len(names) > 1 and np.array_equal(names, np.arange(len(names)))
    if counts_up and (below % 1).any() and "." not in "".join(filter(None, rows[first])):
        return Head(first, first + 1)  # as pandas writes a frame without names
    is_axis = (
        (len(names) > 2 and _is_even(names) and not _is_even(below))
        or (len(names) > 9 and _is_monotone(names) and not _is_monotone(below))
        or (len(labels) > 0 and len(names) > 1 and _is_monotone(names))
    )
    if is_text[first, numeric].any() or rows[first][0] is None or (is_axis and not recurs):
        raise ValueError(
            f"{place(first)} may be a header or data: {_shown(rows[first])}. Pass header=1 if it "
            "names the columns, header=0 if it is data, or skip= if it is a title."
        )
    return Head(None, 0)


def _is_monotone(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _is_even(values: Array) -> bool:
    with np.errstate(all="ignore"):
        return _is_monotone(values) and np.allclose(np.diff(values), values[1] - values[0], atol=0)


def _shown(row: list[str | None]) -> str:
    return str([(cell or "")[:20] for cell in row[:6]])
