"""Map the blocks of a one-shot stream to an output, whose length is known only at the end."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.passes.affine import FLOAT64, copy_source
from lowdim.sources import Source, scan
from lowdim.sources.outputs import make_output
from lowdim.sources.shard import Array, working_dtype
from lowdim.sources.stream import Stream


def map_stream(
    stream: Stream, apply: Callable[[Source], Array], out: Any, dtype: Any, names: Any
) -> Any:
    """Join what `apply` makes of each block: float64 rows, which wait in a temporary file."""
    width, made, is_first = len(names), np.dtype(np.float32), True
    with tempfile.TemporaryDirectory(prefix="lowdim-") as folder:
        with (path := Path(folder, "rows")).open("wb") as file:
            for part in stream:
                if not isinstance(out, np.ndarray) and (is_first or part.paths):
                    make_output(out, (len(part), width), dtype, made, part)  # refuses a bad path
                made, is_first = np.promote_types(made, working_dtype(part.dtype)), False
                apply(part).tofile(file)
        if dtype is None and not isinstance(out, np.ndarray):
            dtype = made
        if out is None:
            return np.fromfile(path).reshape(-1, width).astype(dtype, copy=False)
        rows = scan(path, dtype=FLOAT64, shape=(-1, width))
        return copy_source(rows, rows.shape, out, dtype, names)
