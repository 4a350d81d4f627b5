"""What the selectors share: naming columns, and copying the chosen ones out."""

import copy
import numbers
import os
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from lowdim._sklearn import Transformer
from lowdim._summaries.text import feature_names
from lowdim.passes.affine import map_source
from lowdim.passes.lazy import lazily
from lowdim.passes.sweep import Cost
from lowdim.sources import Source, as_source
from lowdim.sources.dask_shards import is_dask
from lowdim.sources.formats.writers import Typed
from lowdim.sources.outputs import make_output
from lowdim.sources.shard import Array, pick
from lowdim.sources.source import sparse_matrix

_EXACT_INTEGERS = 2.0**53  # float64 holds all that are smaller


class Selector(Transformer):
    """Subclasses set `support_`, a mask of the columns that they keep."""

    support_: Array
    fit: Callable[..., Any]

    def _features(self, X: Any) -> Source:
        return self._match_source(X)

    def get_support(self, indices: bool = False) -> Array:
        """A mask of the kept columns, or their positions."""
        self._check_fitted()
        return np.flatnonzero(self.support_) if indices else self.support_.copy()

    def _output_count(self) -> int:
        return int(self.support_.sum())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the kept columns. Columns without names are `x0`, `x1` and so on."""
        super().get_feature_names_out(input_features)
        names = feature_names(self) if input_features is None else input_features
        return np.asarray(names, dtype=object)[self.support_]

    def fit_transform(self, X: Any, y: Any = None, *, out: Any = None, **options: Any) -> Any:
        """Fit, then return the kept columns of `X` as `transform` does."""
        if (checkpoint := options.pop("checkpoint", None)) is not None:
            with self._checkpointing(checkpoint):
                return self.fit_transform(X, y, out=out, **options)
        if out is None and is_dask(X):
            return self.fit(X, y, **options).transform(X)
        source = as_source(X)
        if isinstance(out, str | os.PathLike):  # refuse a bad path before the long part
            make_output(out, (len(source), 1), None, source.dtype, source)
        fitted = copy.copy(self).fit(source, y, **options)
        result = fitted._transform(fitted._features(source), X, out)
        self.__dict__ = fitted.__dict__
        return result

    def transform(self, X: Any, *, out: Any = None) -> Any:
        """The kept columns of `X`, in the fitted order and X's dtype. Sparse input stays sparse.

        `out` is a file to write or an array to fill, as in `PCA.transform`.
        """
        if out is None and is_dask(X):
            return lazily(self.transform, X)
        return self._transform(self._features(X), X, out)

    def _transform(self, source: Source, X: Any, out: Any) -> Any:
        columns = self.get_support(indices=True)
        if out is not None:
            return _copy_columns(source, columns, out, list(self.get_feature_names_out()))
        empty = self._contain(np.empty((0, len(columns))), None)
        if isinstance(empty, np.ndarray):
            matrix = sparse_matrix(source)
            if matrix is not None and np.isfinite(matrix.data).all():
                return matrix[:, columns]
        elif type(empty) is type(X):  # a frame, whose columns keep their own dtypes
            _copy_columns(source, columns[:0], None)  # checks the values
            frame = getattr(X, "iloc", X)[:, [int(source._numbers[j]) for j in columns]]
            frame.columns = list(empty.columns)
            return frame
        return self._contain(_copy_columns(source, columns, None), X)


def column_labels(names: Any, p: int) -> list[Any]:
    """What results call the columns: their names if those all differ, and else their positions."""
    return list(names) if names is not None and len(set(names)) == p else list(range(p))


def kept_columns(keep: Any, column_names: Any, p: int) -> list[int]:
    """The positions that a `keep` argument means: names, numbers or a mask."""
    if keep is None:
        return []
    names = {} if column_names is None else {name: j for j, name in enumerate(column_names)}
    if isinstance(keep, Set | Iterator):  # could not be saved, or would serve only one fit
        raise ValueError(f"keep must be a list or an array, not a {type(keep).__name__}")
    entries = list(keep) if np.iterable(keep) and not isinstance(keep, str) else [keep]
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != p:
            raise ValueError(f"keep is a mask of {len(entries)} entries, for {p} feature(s)")
        return np.flatnonzero(entries).tolist()
    positions = set()
    for entry in entries:
        if isinstance(entry, str) and entry in names:
            if len(names) < p and list(column_names).count(entry) > 1:
                raise ValueError(f"keep has {entry!r}, which names several columns; use a position")
            positions.add(names[entry])
        elif isinstance(entry, numbers.Integral) and -p <= int(entry) < p:
            positions.add(int(entry) % p)
        else:
            unnamed = ", which have no names" * (isinstance(entry, str) and not names)
            raise ValueError(f"keep has {entry!r}, which is not among the {p} feature(s){unnamed}")
    return sorted(positions)


def support_mask(positions: Any, count: int) -> Array:
    if not all(isinstance(j, int) and 0 <= j < count for j in positions):
        raise ValueError(f"support should be positions among {count} columns")
    mask = np.zeros(count, bool)
    mask[list(positions)] = True
    return mask


def _copy_columns(source: Source, columns: Array, out: Any, names: Sequence[str] = ()) -> Any:
    dtype = out.dtype if isinstance(out, np.ndarray) else source.dtype
    if dtype.kind not in "fiub" or not np.can_cast(source.dtype, dtype):
        raise ValueError(f"out has dtype {dtype}, which cannot hold {source.dtype} values")
    is_path = isinstance(out, str | os.PathLike)
    if is_path and not len(columns) and not os.fspath(out).lower().endswith(".npy"):
        raise ValueError(f"no columns were kept, which {out} cannot show; write an .npy file")

    header, integers = None, []
    if is_path:
        stored = [int(source._numbers[j]) for j in columns]
        kinds = [np.result_type(*{s.column_dtype(j) for s in source.shards}) for j in stored]
        header = Typed(names, kinds)
        if dtype == np.float64:
            holds = (any(s.holds_integers(j) for s in source.shards) for j in stored)
            integers = np.flatnonzero(list(holds)).tolist()

    def apply(rows: Array, result: Array) -> bool:
        result[...] = pick(rows, columns)
        if integers and max(result.max(), -result.min()) >= _EXACT_INTEGERS:
            _refuse_rounded(source, result, integers, names)
        return rows.dtype.kind != "f" or bool(np.isfinite(rows).all())

    cost = Cost(0, row_bytes=len(columns) * dtype.itemsize + source.shape[1])
    shape = len(source), len(columns)
    return map_source(source, apply, dtype, shape, cost, out, None, "transform", header)


def _refuse_rounded(source: Source, rows: Array, integers: list[int], names: Sequence[str]) -> None:
    for j in integers:
        if _EXACT_INTEGERS <= abs(rows[:, j]).max() < np.inf:
            raise ValueError(
                f"column {names[j]!r} of {source.name} has whole numbers of 2^53 or more, which "
                f"would be rounded. To carry it unchanged, scan with labels=[{names[j]!r}], or "
                "make it the frame's index."
            )
