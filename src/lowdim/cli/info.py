"""What a data file holds."""

from pathlib import Path
from typing import Any

import numpy as np

from lowdim._config import format_bytes
from lowdim._summaries.text import (
    Column,
    Summary,
    counted,
    listed,
    name_column,
    printable,
    table,
)
from lowdim.passes.columns import Columns, Tally, pool_totals
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.passes.weights import NO_WEIGHTS
from lowdim.sources import Source
from lowdim.sources.remote import RemotePath
from lowdim.sources.shard import Array

_FIRST_ROWS = 3
Totals = tuple[Array, Array]  # as `Columns` has them; and the least, the largest and the infinite


def describe(source: Source, stats: bool, max_rows: int | None) -> Summary:
    (n, p), shards = source.shape, source.shards
    size = sum(map(_bytes_on_disk, set(source.paths)))
    paths: list[Any] = [shard.path for shard in shards]
    remote = {path.key: path for path in paths if isinstance(path, RemotePath)}
    size += sum(path.ask("du") for path in remote.values())
    values: dict[str, Any] = {
        "shards": [{"name": shard.name, "n_samples": shard.shape[0]} for shard in shards],
        "bytes": size,
        "n_samples": n,
        "n_features": p,
        "dtype": str(source.dtype),
        "sparse": source.is_sparse,
        "feature_names": source.column_names,
        "label_names": source.label_names,
        "missing_value": source.missing_code,
    }
    more = f" and {counted(len(shards) - 1, 'more file')}" * (len(shards) > 1)
    lines = [
        f"{printable(source.name)}{more}, {format_bytes(size)}",
        f"{counted(n, 'row')}, {counted(p, 'column')} of {source.dtype}",
    ]
    if source.is_sparse and n:
        lines.append(f"sparse, with about {source.entries() / (n * p):.2%} of the entries stored")
    if source.label_names:
        lines.append(f"label columns: {listed(source.label_names, max_rows)}")
    if source.missing_code is not None:
        lines.append(f"{source.missing_code} stands for a missing value")
    if stats and n:
        values |= (found := _statistics(source))
        columns = [
            Column(key, entries, ",d" if entries.dtype.kind == "i" else ".6g")
            for key, entries in found.items()
            if key != "infinite" or entries.any()
        ]
    else:
        first = source.read(0, min(n, _FIRST_ROWS))
        columns = [Column(f"row {i}", row) for i, row in enumerate(first)]
    names = [name_column("name", source.column_names)] if source.column_names else []
    return Summary(
        values, lines + table([Column("column", range(p), "d"), *names, *columns], max_rows)
    )


def _bytes_on_disk(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def _statistics(source: Source) -> dict[str, Array]:
    """Of each column's finite values. Unlike a fit, this takes any value, so as to count them."""
    p = source.shape[1]

    def lane(blocks: Blocks) -> Totals:
        tally, ends = Tally(p, np.nan), np.array([[np.inf], [-np.inf], [0]]).repeat(p, axis=1)
        for _, rows in blocks:
            values = rows.astype(np.float64)
            ends[2] += np.isinf(values).sum(axis=0)
            values[np.isinf(values) | (values == source.missing_code)] = np.nan
            tally.add(values, NO_WEIGHTS)
            np.fmin(ends[0], np.fmin.reduce(values), out=ends[0])
            np.fmax(ends[1], np.fmax.reduce(values), out=ends[1])
        return tally.result().totals, ends

    def merge(a: Totals, b: Totals) -> Totals:
        ends = np.fmin(a[1][0], b[1][0]), np.fmax(a[1][1], b[1][1]), a[1][2] + b[1][2]
        return pool_totals(a[0], b[0]), np.array(ends)

    plan = plan_sweep(source, Cost(200 * p, 300 * p, 12 * p), f"Statistics of {p:,} columns")
    totals, (low, high, infinite) = fold(source, plan, lane, merge, "statistics")
    count, mean, squares = (columns := Columns(totals)).weights, columns.mean, columns.squares
    return {
        "min": np.where(count, low, np.nan),
        "max": np.where(count, high, np.nan),
        "mean": np.where(count, mean, np.nan),
        "deviation": np.sqrt(squares / np.where(count > 1, count - 1, np.nan)),
        "missing": (len(source) - count - infinite).astype(np.int64),
        "infinite": infinite.astype(np.int64),
    }
