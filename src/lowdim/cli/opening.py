"""Open the input files, with the columns and labels that the options call for."""

import argparse
import collections
import copy
import functools
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lowdim
from lowdim._model import HEADER_KEY
from lowdim.cli.options import READING, columns
from lowdim.sources import Source
from lowdim.sources.formats import UnknownLabels, reader_for
from lowdim.sources.paths import matching_paths, natural_order
from lowdim.sources.scan import holds_vector
from lowdim.sources.shard import Shard

_TABLES = "text", "parquet", "arrow"


def input_paths(args: argparse.Namespace) -> list[Path]:
    series = collections.defaultdict(list)  # names that differ only in their numbers
    for name in args.input:
        series[re.sub("[0-9]+", "0", name)].append(name)
    is_natural = all(names == sorted(names, key=natural_order) for names in series.values())
    if args.input == sorted(args.input) and not is_natural:
        raise ValueError(
            "the files come in alphabetical order, with 10 before 2; quote the pattern, as in "
            "'part*.npy', to take them in numerical order"
        )
    return [path for pattern in args.input for path in matching_paths(pattern)]


def is_model(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return f"{HEADER_KEY}.npy" in zipfile.ZipFile(file).namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):  # its reader will say why
        return False


def names_files(text: str) -> bool:
    """A file that is named like a position, or has no ending, does not hide a column."""
    if not Path(text).suffix:
        return False
    try:
        return bool(matching_paths(text))
    except FileNotFoundError:
        return False


def open_input(args: argparse.Namespace, remembered: Sequence[str] = ()) -> Source:
    """A table's columns that are left out by name are not looked at, so they may hold anything.

    Those of the `remembered` names that the file has are labels too.
    """
    paths = input_paths(args)
    if is_model(paths[0]):
        raise ValueError(f"{paths[0]} is a saved model, and this command needs data in its place")
    options = {name: getattr(args, name) for name in READING if getattr(args, name) is not None}
    if args.command == "info" and holds_vector(paths[0]):
        options.setdefault("shape", (-1, 1))
    chosen, dropped = list(args.columns or []), list(args.drop or [])
    beside, colour = _entries(args, "target", "sample_weight"), _entries(args, "color")
    used = chosen + beside + list(getattr(args, "keep", None) or [])
    reader = reader_for(paths[0], is_raw=False, is_file=paths[0].is_file())
    is_table = reader is not None and reader.module in _TABLES
    is_by_name = all(isinstance(entry, str) for entry in used + dropped + colour)
    if is_table and is_by_name:
        if chosen:
            options["columns"] = list(dict.fromkeys(used))
        _add_labels(options, [name for name in dropped + colour * bool(chosen) if name not in used])
    # More labels would move the columns that a position counts.
    may_add = reader is not None and "labels" in reader.options and is_by_name
    extra = [name for name in remembered if may_add and name not in used]
    source = _scan(paths, options, extra)
    known = {*(source.column_names or []), *source.label_names}
    absent = [name for name in beside + colour if isinstance(name, str) and name not in known]
    if absent and source.label_names and not is_table:  # as in the obs of an .h5ad
        _add_labels(options, absent)
        source = _scan(paths, options, extra)
    return source


def _scan(paths: list[Path], options: dict[str, Any], extra: list[str]) -> Source:
    """With as many of the `extra` labels as the files have. Readers check those first of all."""
    widened = options.copy()
    _add_labels(widened, extra)
    try:
        return lowdim.scan(paths, **widened)
    except UnknownLabels as error:
        present = [name for name in extra if name not in error.names]
        if present == extra:
            raise
        return _scan(paths, options, present)


def without_labels(source: Source, names: list[Any]) -> Source:
    """Changes the shards, which no one else holds."""
    for shard in source.shards:
        if (kept := [n for n in shard.label_names if n not in names]) != list(shard.label_names):
            shard.labels = functools.partial(_some_labels, copy.copy(shard), kept)  # type: ignore[method-assign]
            shard.label_names = kept
    return source.select(slice(None))


def _some_labels(shard: Shard, names: list[str]) -> Iterator[Any]:
    places = [j for j, name in enumerate(shard.label_names) if name in names]
    return (batch.select(places) for batch in shard.labels())


def _entries(args: argparse.Namespace, *names: str) -> list[Any]:
    """The columns that these options name, if they do not name files."""
    texts = filter(None, (getattr(args, name, None) for name in names))
    return [entry for text in texts if not names_files(text) for entry in columns(text)]


def _add_labels(options: dict[str, Any], names: list[str]) -> None:
    if names:
        options["labels"] = list(dict.fromkeys([*options.get("labels", []), *names]))
