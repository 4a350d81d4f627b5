"""The options that several commands share, and how their values are read.

An option's `dest` is the name of the Python parameter that it sets. Its default is None, which
leaves the default to Python.
"""

import argparse
import csv
import re
from collections.abc import Sequence
from typing import Any

Parser = argparse.ArgumentParser
Selection = Sequence[int | slice] | Sequence[str]

# Passed to `scan` as they are.
READING = (
    "dtype", "shape", "order", "offset", "key", "labels", "header", "skip", "delimiter", "decimal",
    "thousands", "encoding", "na_values", "footer",
)  # fmt: skip
MISSING = "missing", "missing_value"


def components(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    """As a line of CSV, so that a name with a comma in it can be quoted."""
    return next(csv.reader([text]), None) or [""]


def columns(text: str) -> Selection:
    """Positions and ranges, or else names."""
    parts = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"-?\d+|(-?\d+)?(:(-?\d+)?){1,2}", part) for part in parts):
        return names(text)
    return [
        slice(*(int(end) if end else None for end in part.split(":"))) if ":" in part else int(part)
        for part in parts
    ]


def width(text: str) -> tuple[int, int]:
    if int(text) < 1:
        raise ValueError(text)
    return -1, int(text)


def delimiter(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def row_limit(text: str) -> int | None:
    if text != "all" and not (text.isdigit() and int(text) >= 2):
        raise argparse.ArgumentTypeError(f"expected 'all' or a count of at least 2, not {text!r}")
    return None if text == "all" else int(text)


def refuse(args: argparse.Namespace, names: Any, reason: str) -> None:
    """An option that would have no effect is a mistake that the user should hear of."""
    for name in names:
        if getattr(args, name, None) is not None:
            raise ValueError(f"{args.flags[name]} does not apply {reason}")


def switch(group: Any, flag: str, help: str, **options: Any) -> None:
    group.add_argument(flag, **{"action": "store_const", "const": True, "help": help} | options)


def add_input(parser: Parser, what: str = "data files, or a quoted pattern") -> None:
    parser.add_argument("input", nargs="+", metavar="IN", help=what)


def add_reading(parser: Parser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--columns", type=columns, help="those to use: age,mass or 0,3,10:20, counted from 0")
    add("--drop", type=columns, metavar="COLUMNS", help="those to leave out")
    add("--labels", type=names, metavar="NAMES", help="numeric columns to carry as labels")
    add("--key", help="the matrix, in a file that holds several")
    add = parser.add_argument_group("text files (default: found from the file)").add_argument
    add("--delimiter", type=delimiter, metavar="MARK", help="between fields, such as ';' or tab")
    add("--decimal", metavar="MARK", help="before a fraction")
    add("--thousands", metavar="MARK", help="between groups of digits")
    add("--encoding", help="such as utf-16 or latin-1")
    add("--skip", type=int, metavar="N", help="the lines above the table")
    add("--header", type=int, metavar="N", help="the header rows, of which the first has the names")
    add("--footer", type=int, metavar="N", help="last lines to leave out, such as totals")
    add("--na-values", type=names, metavar="CELLS", help="those that mean missing, such as NA,?")
    add = parser.add_argument_group("raw binary files").add_argument
    add("--dtype", help="such as float32 or '>i2'")
    add("--width", dest="shape", type=width, metavar="N", help="the columns")
    add("--order", choices=["C", "F"], help="F: column after column")
    add("--offset", type=int, metavar="N", help="the bytes before the data")


def add_target(parser: Parser, help: str, required: bool = False) -> None:
    parser.add_argument("-y", "--target", required=required, metavar="COLUMN|FILE", help=help)


def add_weights(parser: Parser) -> None:
    help = "a weight for each row, counted as repeats"
    parser.add_argument("--weights", dest="sample_weight", metavar="COLUMN|FILE", help=help)


def add_missing(parser: Parser) -> None:
    add = parser.add_argument
    add("--missing", choices=["error", "mean"], help="mean: a missing value is its column's mean")
    add("--missing-value", type=float, metavar="CODE", help="a code that is missing, such as -1")


def add_folds(parser: Parser, help: str) -> None:
    parser.add_argument("--cv", type=int, metavar="FOLDS", help=help)
    switch(parser, "--shuffle", "deal rows to the folds at random, as a sorted file needs")
    parser.add_argument("--seed", type=int, metavar="N", help="for --shuffle (default: 0)")


def add_seed(parser: Parser, help: str) -> None:
    parser.add_argument("--seed", dest="random_state", type=int, metavar="N", help=help)


def add_writing(parser: Parser, **files: str) -> None:
    """`files` gives the help for each option that names an output."""
    group = parser.add_argument_group("writing (a table may be .npy, .parquet, .csv or .zarr)")
    for name, help in files.items():
        group.add_argument(f"--{name}", metavar="M.npz" if name == "model" else "OUT", help=help)
    if list(files) != ["model"]:
        group.add_argument("--out-dtype", choices=["float16", "float32", "float64"])
    switch(group, "--force", "replace existing outputs")


def add_picture(parser: Parser, panels: str, has_rows: bool = False) -> None:
    add = parser.add_argument_group("picture").add_argument
    add("--plot", metavar="FILE", help="draw the result: .png, .svg or .pdf")
    add("--panels", type=names, help=f"what to draw, side by side: {panels}")
    if has_rows:
        add("--color", metavar="COLUMN|FILE", help="colour the scores by a column or an .npy file")


def add_general(parser: Parser, has_data: bool = True, folds: bool = False) -> None:
    group = parser.add_argument_group("general")
    switch(group, "--json", "print JSON in place of text")
    if has_data:
        add = group.add_argument
        help = "the longest table to print, or 'all' (default: 30)"
        add("--max-rows", type=row_limit, default=30, metavar="N", help=help)
        add("--memory", metavar="SIZE", help="the memory budget (default: 512MiB)")
        add("--threads", type=int, metavar="N", help="default: every CPU")
        add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    if folds:
        help = "have the workers of this Dask cluster read the data for the fit"
        group.add_argument("--scheduler", metavar="ADDRESS", help=help)
        help = "keep the fit's progress in this folder, and resume from it"
        group.add_argument("--checkpoint", metavar="PATH", help=help)
    switch(group, "--traceback", "show where an error arose")
