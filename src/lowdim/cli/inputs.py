"""From the arguments to a matrix, and to the targets, weights and colours that go with it."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any

import numpy as np

import lowdim
from lowdim._model import Beside, Picked
from lowdim._summaries.text import listed
from lowdim.cli.opening import names_files, open_input, without_labels
from lowdim.cli.options import Selection, columns
from lowdim.passes.sweep import require_memory
from lowdim.sources import Source, as_source
from lowdim.sources.extras import require
from lowdim.sources.scan import holds_vector
from lowdim.sources.shard import Array

_MAY_BE_FILES = "-y", "--weights", "--color"


class Data:
    """Positions and names in any option refer to the file, whatever the other options leave out.

    Attributes
    ----------
    source : Source
        The chosen columns. They include a target that is a column, and never the weights.
    features : Source
        The same, without the target.
    picked : Picked or None
        Where those lie, if they have no names and are not simply the file's. Given a fitted
        model's, a file of the same width gives the same columns, unless the options choose others.
    beside : Beside
        The labels, and the columns that were left out and need not be numbers. Given a fitted
        model's, they are read in the same way, unless the options name them.
    y : None, or what `fit` takes with `source`
    fit_options : dict
        The weights, if any, as a keyword of `fit`.
    paths : list of Path
        Every file that is read.
    """

    def __init__(
        self, args: argparse.Namespace, picked: Picked | None = None, beside: Beside | None = None
    ) -> None:
        target, weights = getattr(args, "target", None), getattr(args, "sample_weight", None)
        color = getattr(args, "color", None)
        carried, dropped = beside or ([], [])
        remembered = carried + dropped
        if args.command != "inverse":  # in a file without a header, such a name is only a place
            remembered = [name for name in remembered if not re.fullmatch(r"column\d+", name)]
        self._whole = whole = open_input(args, remembered)
        self.paths = list(whole.paths)
        every = np.arange(whole.shape[1])
        kept = every if args.columns is None else self.positions(args.columns, "--columns")
        if picked and picked.width == len(every) and args.columns is args.drop is None:
            kept = self.positions(picked.columns, "the model")
        if args.drop is not None:
            kept = kept[~np.isin(kept, self.positions(args.drop, "--drop"))]
        self.fit_options = {}
        if weights:
            places, source = self._column_or_file(weights, "--weights")
            kept = kept[~np.isin(kept, places)]
            self.fit_options["sample_weight"] = _vector(source, "--weights")
        self.y: Any = None
        places = np.empty(0, int)
        if target:
            places, self.y = self._column_or_file(target, "-y")
        self._features = kept[~np.isin(kept, places)]
        if not len(self._features):
            raise ValueError(f"no columns of {whole.name} are left to use")
        self.color = self._colours(color) if color else None
        hidden = [name for name in dropped if name not in (args.labels or [])]
        hidden += [name for name in args.drop or [] if name in whole.label_names]
        if hidden:
            whole = without_labels(whole, hidden)
        first = whole.shards[0]
        hidden += [first.column_names[j] for j in first.not_numeric if first.column_names]
        self.beside = Beside(whole.label_names, hidden)
        self.features = whole.select(self._features)
        is_plain = whole.column_names or np.array_equal(self._features, every)
        self.picked = None if is_plain else Picked(len(every), self._features.tolist())
        # As a column of the source, a target costs no second read.
        if len(places) == 1 or (len(places) and whole.column_names):
            is_in_order = (np.diff(kept) > 0).all()
            kept = np.concatenate([kept, places[~np.isin(places, kept)]])
            kept = np.sort(kept) if is_in_order else kept
            several = [(whole.column_names or [])[j] for j in places if len(places) > 1]
            self.y = several or int(np.flatnonzero(kept == places[0])[0])
        else:
            kept = self._features
        self.source = whole.select(kept)

    def positions(self, chosen: Selection, flag: str) -> Array:
        """Where columns lie in the file."""
        whole, count = self._whole, self._whole.shape[1]
        known = whole.column_names or []
        places = {name: j for j, name in enumerate(known)}
        found: list[int] = []
        for column in chosen:
            if isinstance(column, slice):
                found += range(count)[column]
            elif isinstance(column, int) and -count <= column < count:
                if places.get(str(column), column % count) != column % count:
                    raise ValueError(
                        f"{flag}: {column} is both a position and another column's name in "
                        f"{whole.name}; write '\"{column}\"' for the name, or "
                        f"{column}:{column + 1} for the position"
                    )
                found.append(column % count)
            elif str(column) in places:
                found.append(places[str(column)])
            elif column in whole.label_names and flag == "--drop":
                continue
            elif column in whole.label_names:
                raise ValueError(f"{flag}: {column!r} is a label in {whole.name}, not numbers")
            else:
                has = listed(known) if known else f"numbered, as in 0,1 or 0:{count}"
                nor = ", and no file has that name" * (flag in _MAY_BE_FILES and "." in str(column))
                raise ValueError(
                    f"{flag}: {whole.name} has no column {column!r}{nor}; its columns are {has}"
                )
        return np.array(found, int)

    def among_features(self, chosen: Selection, flag: str) -> list[int]:
        """Where columns of the file lie among those that a model sees."""
        places = {place: j for j, place in enumerate(self._features.tolist())}
        wanted = self.positions(chosen, flag).tolist()
        if not places.keys() >= set(wanted):
            raise ValueError(f"{flag} names a column that is the target, or is left out")
        return [places[place] for place in wanted]

    def _column_or_file(self, text: str, flag: str) -> tuple[Array, Source]:
        whole = self._whole
        if text in whole.label_names:
            values = self._label(text, flag)
            if values.dtype.kind != "f":
                raise ValueError(f"{flag}: {text!r} is a label in {whole.name}, not numbers")
            return np.empty(0, int), as_source(values[:, None], f"{text!r} of {whole.name}")
        is_name = text in (whole.column_names or [])
        if is_name or not names_files(text):
            places = self.positions([text] if is_name else columns(text), flag)
            if not len(places):
                raise ValueError(f"{flag}: {text} picks no column of {whole.name}")
            return places, whole.select(places)
        source = lowdim.scan(text, shape=(-1, 1) if holds_vector(text) else None)
        if len(source) != len(whole):
            raise ValueError(
                f"{flag}: {source.name} has {len(source):,} rows, but the data has {len(whole):,}"
            )
        self.paths += source.paths
        return np.empty(0, int), source

    def _label(self, name: str, flag: str) -> Array:
        """As float64 if every cell is a number or empty, and else as it is stored."""
        pa = require("pyarrow", "arrow", "Reading labels")
        require_memory(32 * len(self._whole), f"{flag} for {len(self._whole):,} rows")
        place = self._whole.label_names.index(name)
        parts = [batch.column(place) for batch in self._whole.label_batches()]
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            parts = [part.cast(pa.float64(), safe=False) for part in parts]
        return np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts] or [[]])

    def _colours(self, text: str) -> Array:
        if text in self._whole.label_names:
            return self._label(text, "--color")
        if text.lower().endswith(".npy") and Path(text).is_file():  # it may hold text
            self.paths.append(Path(text))
            values = np.load(text, mmap_mode="r")
            if values.shape not in [(len(self._whole),), (len(self._whole), 1)]:
                raise ValueError(
                    f"--color: {text} must hold {len(self._whole):,} values, one a row"
                )
            return values
        return _vector(self._column_or_file(text, "--color")[1], "--color")


def _vector(source: Source, flag: str) -> Array:
    if source.shape[1] != 1:
        raise ValueError(f"{flag} takes one column, but got {source.shape[1]:,} of {source.name}")
    if len(source.paths) == 1 and holds_vector(source.paths[0]):
        return np.load(source.paths[0], mmap_mode="r")
    require_memory(16 * len(source), f"{flag} for {len(source):,} rows", "Give a 1-D .npy file. ")
    return source.read(0, len(source))[:, 0]
