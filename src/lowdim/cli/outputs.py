"""The files that a command writes: all are checked before the work, and reported after it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowdim._summaries import summarise
from lowdim._summaries.text import Summary, listed, printable
from lowdim.cli.inputs import Data
from lowdim.cli.options import refuse
from lowdim.passes.affine import FLOAT64
from lowdim.sources import Source, as_source
from lowdim.sources.arrays import FrameShard
from lowdim.sources.outputs import check_output_path, check_result_path, make_output

_TABLES = "scores", "loadings", "covariance", "correlation", "predictions", "output"
_NO_ROWS = as_source(np.empty((0, 1)))


class Outputs:
    def __init__(self, args: argparse.Namespace, inputs: Sequence[Path]) -> None:
        self._args = args
        named = [name for name in ("model", *_TABLES, "plot") if hasattr(args, name)]
        self._paths = {name: getattr(args, name) for name in named}
        self._given = {name: path for name, path in self._paths.items() if path is not None}
        targets = [
            (check_result_path if name in _TABLES else check_output_path)(path, inputs)
            for name, path in self._given.items()
        ]
        for i, target in enumerate(targets):
            if target in targets[:i]:
                raise ValueError(f"two outputs name the same file, {target}")
            if any(target.is_relative_to(other) for other in targets if other != target):
                raise ValueError(f"the output {target} lies inside another; choose another path")
            if target.exists() and not args.force:
                raise ValueError(f"{target} exists; use --force to replace it")
        tables = [path for name, path in self._given.items() if name in _TABLES]
        for path in tables:
            make_output(path, (1, 1), args.out_dtype, FLOAT64, _NO_ROWS)
        if not tables:
            refuse(args, ["out_dtype"], "unless a table is written")
        if "plot" in self._given:
            from lowdim.cli.pictures import check_format

            check_format(args.plot)
        else:
            refuse(args, ["panels", "color"], "without --plot")

    def options(self, name: str) -> dict[str, Any]:
        """The keywords with which a method writes the table `name`."""
        dtype = self._args.out_dtype
        return {"out": self._given[name]} | ({"dtype": dtype} if dtype else {})

    def write(self, name: str, matrix: Any, rows: Sequence[str], headers: Sequence[str]) -> None:
        """Write a matrix that is in memory. A table's first column has the names of the `rows`."""
        path, dtype = self._given[name], self._args.out_dtype
        shard = FrameShard(matrix, name)
        # Untitled, as pandas and R write it, so that names such as 400 are not read as numbers.
        shard.label_names, shard.label_columns = [""], [list(map(str, rows))]
        output = make_output(path, matrix.shape, dtype, FLOAT64, Source([shard]), headers)
        if (largest := max(matrix.max(), -matrix.min())) > float(np.finfo(output.dtype).max):
            raise ValueError(f"values reach {largest:.3g}, which {output.dtype} cannot hold")
        with output.opened():
            output.write(0, matrix)

    def save(self, model: Any, origin: Any) -> None:
        """Straight after the fit, so that a later failure does not lose it.

        `origin` is the `Data` that was fitted, or the model that this one came from.
        """
        if isinstance(origin, Data):
            model._picked, model._beside = origin.picked, origin.beside
        else:
            model._picked, model._beside = origin._picked, origin._beside
        if "model" in self._given:
            model.save(self._given["model"])

    def finish(self, model: Any, data: Data | None, summary: Summary | None = None) -> Summary:
        """Draw the picture, and add to the summary, which by default is the model's."""
        args = self._args
        if "plot" in self._given:
            from lowdim.cli.pictures import draw

            draw(args, model, data)
        values, lines = summary or summarise(model, args.max_rows)
        labels = data.source.label_names if data else []
        notes = [f"label columns, not used as numbers: {listed(labels)}"] if labels else []
        notes += [f"wrote {printable(path)}" for path in self._given.values()]
        values = values | ({"label_names": labels} if data else {}) | self._paths
        if model._picked:
            values["columns"] = model._picked.columns
        return Summary(values, lines + [""] * bool(notes and summary is None) + notes)
