"""A wide sparse matrix as working-set methods see it."""

from typing import Any

import numpy as np
import scipy.sparse

from lowdim.linalg.operators import SparseRows
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.design import THREAD_ENTRIES, Design, Problem, Restriction, gram_bytes
from lowdim.linear_model.subproblem import OnColumns, OnGram, Options, Subproblem
from lowdim.passes.sweep import blame_block
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

# A round of coordinate descent costs as much for each entry as this many dense multiply-adds.
_SWEEPS_WORTH = 30_000


class SparseDesign(Design):
    """A sparse matrix, centred implicitly."""

    needs_gram_room = False

    def __init__(self, data: Dataset, options: Options, team: Team) -> None:
        super().__init__(data, options, team)
        X = scipy.sparse.csc_array(data.sparse, dtype=np.float64)
        kept = data.row_weights > 0
        if not X.has_canonical_format or not kept.all():
            X = X.copy()
            X.sum_duplicates()
            X.data[~kept[X.indices]] = 0
        if not max(X.data.max(initial=0), -X.data.min(initial=0)) < 1e150:
            row = int(X.indices[np.argmax(np.nan_to_num(abs(X.data), nan=np.inf))])
            blame_block(data.X, row, X[[row]].toarray())
        # A full column may have a large mean, which implicit centring would cancel badly.
        self._shift = np.zeros(data.p)
        full = np.flatnonzero((np.diff(X.indptr) == data.n) & options.fit_intercept)
        if len(full):
            X = X.copy()
            for j in full:
                values = X.data[X.indptr[j] : X.indptr[j + 1]]
                self._shift[j] = np.median(values[kept])
                values -= self._shift[j]
        self._X, self.row_cost = X, 10 * (X.nnz + 4 * data.p) / data.n

    def _products(self, values: Array, vectors: Array) -> Array:
        """`vectors @ X`, with `values` for X's entries."""
        X, out = self._X, np.empty((len(vectors), self.data.p))
        SparseRows((X.indptr, X.indices, values), self.data.n).multiply(vectors, out, self.team)
        return out

    def describe(self, problems: list[Problem]) -> None:
        weights, count = [problem.weights for problem in problems], len(problems)
        linear = self._products(self._X.data, np.array(weights + [q.roots * q.y for q in problems]))
        squares = self._products(self._X.data**2, np.array(weights))
        for k, problem in enumerate(problems):
            self._fill_in(problem, self._shift, linear[k], squares[k], linear[count + k])
        self.data.n_passes += 1

    def restrict(
        self, wanted: list[Restriction], exact: list[bool], memory: int
    ) -> list[Subproblem]:
        self._on_columns: list[OnColumns] = []
        subproblems: list[Subproblem] = []
        for (problem, chosen), insist in zip(wanted, exact, strict=True):
            X, columns = self._X[:, chosen], problem.columns.take(chosen, axis=1)
            X.data *= problem.roots[X.indices]
            if not problem.roots.all():
                X.eliminate_zeros()
            means = problem.x_offset[chosen]
            data = X.indptr, X.indices, X.data, means, problem.roots
            self._on_columns.append(OnColumns(data, X.nnz, problem.y, columns))
            size = len(chosen)
            is_cheap = self.data.n * size * (size + 200) < _SWEEPS_WORTH * X.nnz
            if (insist or is_cheap) and gram_bytes(size) <= memory:
                gram = self._gram(X.tocsr(), memory) - np.outer(means, means)
                subproblems.append(
                    OnGram(gram, problem.gradient[chosen], problem.y_squared, columns)
                )
            else:
                subproblems.append(self._on_columns[-1])
        return subproblems

    def _gram(self, X: Any, memory: int) -> Array:
        """Through dense blocks, since the columns that enter a model tend to be the full ones."""
        n, size = X.shape
        gram, step = np.empty((size, size)), max(min(memory // 4, 2**24) // (8 * size + 1), 1)
        for first in range(0, n, step):
            self._add_gram(gram, X[first : first + step].toarray(), first == 0)
        return gram

    def gradients(self, wanted: list[Restriction], coefs: list[Array]) -> tuple[Array, Array]:
        tasks = [(k, coef) for k in range(len(wanted)) for coef in coefs[k]]

        def residual(task: tuple[int, Array]) -> tuple[Array, float]:
            stored, roots = self._on_columns[task[0]].residual(task[1]), wanted[task[0]][0].roots
            centred = stored[:-1] - stored[-1] * roots
            return centred * roots, centred @ centred

        weighted, squares = zip(
            *self.team.map(residual, tasks, self._X.nnz > THREAD_ENTRIES), strict=True
        )
        self.data.n_passes += 1
        return self._products(self._X.data, np.array(weighted)), np.array(squares)
