"""The covariance matrix of centred data M as a product that reads the data, from either side.

By rows, vectors have an entry for each column and the matrix is M'M. By columns, they have one
for each row and the matrix is MM', which has the same eigenvalues. Either way one read of each
block serves both of its products.
"""

import abc
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lowdim.passes import scatter
from lowdim.passes.affine import FLOAT32, FLOAT64
from lowdim.passes.columns import (
    BYTES_A_COLUMN,
    Columns,
    Tally,
    gather_columns,
    large_means,
    pool_totals,
)
from lowdim.passes.missing import filled
from lowdim.passes.slabs import add_to, side_by_side, slab_columns
from lowdim.passes.sparse import minus_row
from lowdim.passes.sweep import (
    Blocks,
    Cost,
    NotRepresentable,
    Plan,
    fold,
    plan_sweep,
    sweep,
)
from lowdim.passes.weights import NO_WEIGHTS, Weights
from lowdim.sources import Source
from lowdim.sources.arrays import Mapping
from lowdim.sources.shard import Array
from lowdim.sources.transposed import Transposed

_PILOT_ROWS = 32
_CACHED_BYTES = 2**22
_SCRATCH_BYTES = 2**21


class Data(NamedTuple):
    source: Source
    weights: Weights
    code: float | None  # what is missing, as `missing_code` gives it
    standardize: bool
    rows: int  # those with a positive weight
    weight: float

    @property
    def divisor(self) -> float:
        return self.weight - 1

    def scale(self, columns: Columns) -> Array:
        return columns.scale(self.standardize, self.divisor)


def suits_float32(deviations: Array) -> bool:
    """Whether products of such columns stay well inside its range."""
    return bool(((deviations == 0) | ((deviations > 1e-15) & (deviations < 1e15))).all())


class Side(abc.ABC):
    size: int  # the length of the vectors
    columns: Columns  # known after `survey`
    n_passes = 0

    def __init__(self, data: Data, dtype: np.dtype[Any]) -> None:
        self.data, self.dtype = data, dtype  # the precision of products, which may be raised
        self.mean_weight = data.weight / data.rows
        self.held_bytes = 0  # what the caller holds during a pass

    @abc.abstractmethod
    def survey(self, vectors: Array) -> Array:
        """Find `columns`. Returns the rough product with `vectors` if that comes free, or them."""

    @abc.abstractmethod
    def multiply(self, vectors: Array, out: Array) -> None:
        """Set `out` to the product with the matrix, which is scaled to have trace 1."""

    def components(self, vectors: Array) -> Array:
        """The directions in the data's space of the matrix's eigenvectors."""
        return vectors

    def varying(self) -> Array:
        """Which entries of an eigenvector can be other than zero."""
        return self.columns.squares > 0

    def lane_bytes(self, width: int) -> int:
        """What one thread needs for a product, beside its blocks."""
        return 8 * width * self.size + _SCRATCH_BYTES

    def _learn(self, columns: Columns) -> None:
        self.columns = columns.check(self.data.source)
        self.scale = self.data.scale(columns)
        self.total = float(columns.scaled_variances(self.data.standardize, self.data.divisor).sum())
        if not suits_float32(np.sqrt(columns.squares / self.data.weight)):
            self.dtype = FLOAT64

    def plan(self, source: Source, width: int, more_bytes: int = 0) -> Plan:
        lane_bytes = self.lane_bytes(width) + more_bytes
        lane_bytes += self.data.weights.given * Mapping.resident_bytes
        cost = Cost(2 * width * self.size, lane_bytes, 24, self.held_bytes, 2 * scatter.TILE_ROWS)
        if source.in_memory:  # then so may the vectors be, whatever their size
            cost = cost._replace(lane_bytes=0, shared_bytes=0)
        elif source.by_columns:
            cost = cost._replace(row_bytes=24 + self.size * source.dtype.itemsize)
        if source.is_sparse:
            work = 16 * width * source.entries() / len(source)
            cost = cost._replace(row_work=work, block_rows=2**14 * source.in_memory, sparse=True)
        return plan_sweep(source, cost, f"PCA of {self.data.source.shape[1]:,} columns")

    def _cached(self, plan: Plan, source: Source) -> Plan:
        """Shorter blocks, for a pass that visits each twice."""
        tiles = max(_CACHED_BYTES // (self.size * source.dtype.itemsize) // scatter.TILE_ROWS, 1)
        return plan._replace(block_rows=min(plan.block_rows, tiles * scatter.TILE_ROWS))


class ByRows(Side):
    def __init__(self, data: Data, dtype: np.dtype[Any]) -> None:
        super().__init__(data, dtype)
        self.size = data.source.shape[1]

    def survey(self, vectors: Array) -> Array:
        data, source = self.data, self.data.source
        count, mean_weight = len(vectors), self.mean_weight
        plan = self._cached(self.plan(source, count, BYTES_A_COLUMN * self.size), source)
        # The first rows stand in for the means and the scales. Only the start depends on them.
        tally = Tally(self.size, data.code)
        for first, rows in source.blocks(min(plan.block_rows, _PILOT_ROWS), 0, _PILOT_ROWS):
            tally.add_or_blame(source, first, rows, data.weights.block(first, len(rows)))
        pilot = tally.result()
        spread = np.sqrt(pilot.squares)
        typical = np.median(spread[spread > 0]) if spread.any() else 1.0
        probes = vectors / (np.where(spread > 0, spread, typical) if data.standardize else typical)
        how = scatter.centring(pilot, self.dtype, False, data.code, data.weights.given)
        packed = scatter.pack_dense(probes, self.dtype)

        def lane(blocks: Blocks) -> tuple[Array, Array]:
            tally, product = Tally(len(packed), data.code), scatter.DenseProduct(packed, count)
            for first, rows in blocks:
                weights = data.weights.block(first, len(rows))
                tally.add_or_blame(source, first, rows, weights)
                product.add(rows, how, weights / mean_weight)
            return tally.result().totals, product.sums

        def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
            return pool_totals(a[0], b[0]), add_to(a[1], b[1])

        totals, sums = fold(source, plan, lane, merge, "means")
        self.n_passes += 1
        self._learn(Columns(totals))
        with np.errstate(over="ignore", invalid="ignore"):
            slip = pilot.gap_to(self.columns) * (self.columns.weights / data.weight)
            for row, share in zip(sums, probes @ slip * data.rows, strict=True):
                row -= share * slip
            sums *= (self.columns.squares > 0) / self.scale
        return sums

    def multiply(self, vectors: Array, out: Array) -> None:
        source, weights, count = self.data.source, self.data.weights, len(vectors)
        unit, mean_weight = self.scale * np.sqrt(self.total), self.mean_weight
        how = scatter.centring(self.columns, self.dtype, False, self.data.code, weights.given)
        packed = scatter.pack_dense(np.divide(vectors, unit, out=out), self.dtype)

        def lane(blocks: Blocks) -> Array:
            product = scatter.DenseProduct(packed, count)
            for first, rows in blocks:
                product.add(rows, how, weights.block(first, len(rows)) / mean_weight)
            return product.sums

        self.n_passes += 1
        sums = fold(source, self.plan(source, count), lane, add_to, f"pass {self.n_passes}")
        np.multiply(sums, mean_weight / self.data.divisor / unit, out=out)


class BySparseRows(ByRows):
    """Centred by a correction of rank one, so that only the stored entries are touched."""

    def survey(self, vectors: Array) -> Array:
        data = self.data
        self.plan(data.source, len(vectors))
        self._learn(gather_columns(data.source, data.weights, data.code))
        self.n_passes, self.dtype = 1, FLOAT64
        self._source = filled(data.source, self.columns.mean, data.code, exact=True)
        self._shift = large_means(self.columns)
        self._centre = (self.columns.mean - self._shift) + self.columns.mean_low
        return vectors

    def multiply(self, vectors: Array, out: Array) -> None:
        weights, shift = self.data.weights, self._shift
        inverse = (self.columns.squares > 0) / (self.scale * np.sqrt(self.total))
        packed = scatter.pack_sparse(np.multiply(vectors, inverse, out=out))
        offsets = self._centre @ packed

        def lane(blocks: Blocks) -> Array:
            product = scatter.SparseProduct(packed, offsets)
            for first, rows in blocks:
                product.add(minus_row(rows, shift), weights.block(first, rows.shape[0]))
            return product.sums

        self.n_passes += 1
        plan = self.plan(self._source, len(vectors))
        sums = fold(self._source, plan, lane, add_to, f"pass {self.n_passes}")
        scatter.unpack_sparse(sums, self._centre, out)
        out *= inverse / self.data.divisor


class Slabs:
    """What is done to each slab of whole columns, whose means need no pass of their own."""

    def __init__(self, data: Data) -> None:
        self._data, n = data, len(data.source)
        self._weights = data.weights.block(0, n)
        self.roots = np.sqrt(self._weights * (data.rows / data.weight))
        self.roots = self.roots if data.weights.given else np.ones(n)

    def columns(self, first: int, slab: Array) -> Columns:
        return slab_columns(self._data.source, first, slab, self._weights, self._data.code)

    def centring(self, columns: Columns, dtype: np.dtype[Any], by_row: bool) -> scatter.Centring:
        return scatter.centring(columns, dtype, by_row, self._data.code, self._data.weights.given)

    def centred(self, slab: Array, columns: Columns, dtype: np.dtype[Any]) -> Array:
        """The slab of M: centred, scaled, and with each row times the root of its weight."""
        if dtype == FLOAT32 and not suits_float32(np.sqrt(columns.squares / self._data.weight)):
            raise NotRepresentable("these columns need float64")
        how = self.centring(columns, dtype, False)
        return scatter.centred(slab, how, self.roots, 1 / self._data.scale(columns))

    def each(self, blocks: Blocks) -> Iterator[tuple[int, Array, Columns]]:
        return ((first, rows.T, self.columns(first, rows.T)) for first, rows in blocks)


class ByColumns(Side):
    def __init__(self, data: Data, dtype: np.dtype[Any]) -> None:
        super().__init__(data, dtype)
        self.size, self.slabs = len(data.source), Slabs(data)
        self._source = Source([Transposed(data.source)])

    def survey(self, vectors: Array) -> Array:
        data, slabs, count, dtype = self.data, self.slabs, len(vectors), self.dtype
        packed = scatter.pack_dense(vectors * slabs.roots, dtype)

        def lane(blocks: Blocks) -> tuple[Array, Array]:
            parts, product = [], scatter.DenseProduct(packed, count)
            for _, slab, columns in slabs.each(blocks):
                parts.append(columns.totals)
                product.add(slab.T, slabs.centring(columns, dtype, True), data.scale(columns) ** -2)
            return np.hstack(parts), product.sums

        def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
            return side_by_side(a[0], b[0]), add_to(a[1], b[1])

        plan = self._cached(self.plan(self._source, count), self._source)
        totals, sums = fold(self._source, plan, lane, merge, "means")
        self.n_passes += 1
        self._learn(Columns(totals))
        return self._weighed(sums)

    def varying(self) -> Array:
        return self.slabs.roots > 0

    def _weighed(self, sums: Array) -> Array:
        sums[:, self.slabs.roots == 0] = 0  # such a row may hold anything
        sums *= self.slabs.roots
        return sums

    def multiply(self, vectors: Array, out: Array) -> None:
        count, unit = len(vectors), np.sqrt(self.total)
        packed = scatter.pack_dense(vectors * (self.slabs.roots / unit), self.dtype)
        shift, *flags = self.slabs.centring(self.columns, self.dtype, True)
        factors = self.scale**-2 if self.data.standardize else NO_WEIGHTS

        def lane(blocks: Blocks) -> Array:
            product = scatter.DenseProduct(packed, count)
            for first, rows in blocks:
                part = slice(first, first + len(rows))
                how: Any = shift[:, part], *flags
                product.add(rows, how, factors[part])
            return product.sums

        self.n_passes += 1
        plan = self.plan(self._source, count)
        sums = fold(self._source, plan, lane, add_to, f"pass {self.n_passes}")
        np.multiply(self._weighed(sums), self.mean_weight / self.data.divisor / unit, out=out)

    def components(self, vectors: Array) -> Array:
        """Also finds `columns`. The results are not of unit length."""
        p, slabs, dtype = len(self._source), self.slabs, self.dtype
        left, count = vectors.astype(dtype), len(vectors)
        # For data in memory, the lanes fill one array in place of pieces that are joined.
        whole = np.empty((count, p)) if self._source.in_memory else None

        def lane(blocks: Blocks) -> tuple[Array, ...]:
            totals, pieces = [], []
            for first, slab, columns in slabs.each(blocks):
                width = slab.shape[1]
                piece = (
                    np.empty((count, width)) if whole is None else whole[:, first : first + width]
                )
                np.matmul(left, slabs.centred(slab, columns, dtype), out=piece)
                totals.append(columns.totals)
                pieces.append(piece)
            return np.hstack(totals), np.hstack(pieces) if whole is None else whole

        def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
            return side_by_side(a[0], b[0]), side_by_side(a[1], b[1]) if whole is None else whole

        plan = self.components_plan(count)
        if whole is None:
            totals, components = fold(self._source, plan, lane, merge, "components")
        else:
            totals, components = functools.reduce(
                merge, sweep(self._source, plan, lane, "components")
            )
        self.n_passes += 1
        self._learn(Columns(totals))
        return components

    def components_plan(self, count: int) -> Plan:
        p, n = self._source.shape
        held = (2 * 8 * count + BYTES_A_COLUMN) * p + 3 * 8 * count * n
        held = 0 if self._source.in_memory else held
        cost = Cost(count * n, _SCRATCH_BYTES, 8 * (n + count) + BYTES_A_COLUMN, held, 480)
        return plan_sweep(self._source, cost, f"Finding {count:,} components of {p:,} columns")
