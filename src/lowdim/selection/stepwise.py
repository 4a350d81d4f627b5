"""Searches that move one column at a time: forward, backward, and stepwise with swaps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowdim.kernels import stepwise as moves
from lowdim.selection.gram import RESOLUTION, Gram, tie
from lowdim.sources.shard import Array

# The table is rebuilt once it has been this much worse conditioned than it now is.
_MOST_LOSS = 1e3
_MOST_BARRED = 3


class Subset(NamedTuple):
    """A model, in the units of a `Gram`."""

    columns: Array
    slopes: Array
    rss: float


class Walk:
    """A model that starts from the kept columns, and the best that it has been at each size.

    Kept columns that depend on each other add nothing to a fit, so sizes here count only the
    columns that were chosen beside them.
    """

    def __init__(self, gram: Gram, keep: Sequence[int]) -> None:
        self.gram, self._k, self._inflation = gram, 0, 1.0
        self._table = moves.new_table(0, gram.floors)
        self._returns: set[int] = set()  # hashes of models, so that rounding cannot cause a cycle
        self.reserve(len(keep))
        self._restart(keep)
        self.n_forced = self._k
        self.best: list[Subset] = [self.current()]

    @property
    def size(self) -> int:
        return self._k - self.n_forced

    @property
    def rss(self) -> float:
        return float(self._table.left[-1])

    @property
    def _members(self) -> Array:
        return self._table.members[: self._k]

    def current(self) -> Subset:
        return Subset(self._members.copy(), self._table.slopes[: self._k, -1].copy(), self.rss)

    def forward(self, largest: int, swaps: bool) -> None:
        """Go on until the path has `largest` columns, or no independent column is left.

        With `swaps`, each addition is followed by the best swaps, and by drops where they give a
        better model than the path had at that size.
        """
        self.reserve(self.n_forced + largest)
        while self.size < largest and self._add_best():
            if swaps:
                self._settle()
                self._step_back_if_worse()
            else:
                self._record()

    def escape(self) -> None:
        """Look past single swaps for a better model of the present size.

        The cheapest column, then two, then three, are barred while others take their places.
        Swaps among all columns follow.
        """
        size = self.size
        if self.rss <= RESOLUTION:
            return
        self._return_to(self.best[size])
        for count in range(1, min(size, _MOST_BARRED) + 1):
            record = self.best[size]
            self._replace_cheapest(count)
            self._swap()
            if self.size == size and self.rss < record.rss - tie(record.rss):
                self._settle()
                self.forward(size, swaps=True)
            self._return_to(self.best[size])

    def fill(self) -> None:
        """Add every column that does not depend on those before it."""
        self.reserve(self.gram.p)
        for column in range(self.gram.p):
            self.add(column)

    def backward(self) -> None:
        """Make the path that of dropping the cheapest column, again and again."""
        path = [self.current()]
        while self.size:
            self._drop_cheapest()
            path.append(self.current())
        self.best = path[::-1]

    def add(self, column: int) -> bool:
        """Add a column, unless it depends on the model's. There must be room for it."""
        if not moves.is_independent(self._table, self._k, column, -1):
            return False
        products = self.gram.row(column, self._promise, self._members)
        moves.add_column(self._table, self._k, column, products)
        self._k += 1
        return True

    def _add_best(self) -> bool:
        entrant = moves.best_entrant(self._table, self._k, tie(self.rss))
        return entrant >= 0 and self.add(entrant)

    def _drop_cheapest(self) -> int:
        """Returns the column."""
        position, _ = moves.cheapest_member(self._table, self.n_forced, self._k, tie(self.rss))
        column = int(self._table.members[position])
        self._drop(position)
        return column

    def _replace_cheapest(self, count: int) -> None:
        size, floors = self.size, self._table.floors
        barred = [self._drop_cheapest() for _ in range(count)]
        usual, floors[barred] = floors[barred], np.inf  # so that they count as dependent
        while self.size < size and self._add_best():
            pass
        self._swap()
        floors[barred] = usual
        while self.size < size and self._add_best():
            pass

    def _settle(self) -> None:
        """Swap, and drop while that improves on the path."""
        while True:
            self._swap()
            self._record()
            if not self._drop_if_better():
                return

    def _step_back_if_worse(self) -> None:
        """After drops, the walk may pass a size's record by, and then do worse with more."""
        if not self.size:
            return
        smaller, here = self.best[self.size - 1], self.best[self.size]
        if here.rss > smaller.rss + tie(smaller.rss) and here.rss > RESOLUTION:
            key = hash(tuple(smaller.columns.tolist()))
            if key not in self._returns:
                self._returns.add(key)
                self._restart(smaller.columns.tolist())

    def _return_to(self, subset: Subset) -> None:
        if set(columns := subset.columns.tolist()) != set(self._members.tolist()):
            self._restart(columns)

    def _drop(self, position: int) -> None:
        self._inflation = max(self._inflation, moves.largest_inflation(self._table, self._k))
        moves.drop_member(self._table, self._k, position)
        self._k -= 1
        if self._inflation > _MOST_LOSS * moves.largest_inflation(self._table, self._k):
            self._restart(self._members.tolist())

    def _swap(self) -> None:
        while self.rss > RESOLUTION:
            position, entrant = moves.best_swap(self._table, self.n_forced, self._k, tie(self.rss))
            if entrant < 0:
                return
            before = self.current()
            self._drop(position)
            self.add(entrant)
            if self._k < len(before.columns) or self.rss > before.rss - tie(before.rss) / 2:
                self._restart(before.columns.tolist())  # the gain was rounding
                return

    def _drop_if_better(self) -> bool:
        if self.size < 2 or (record := self.best[self.size - 1].rss) <= RESOLUTION:
            return False
        position, cost = moves.cheapest_member(self._table, self.n_forced, self._k, tie(self.rss))
        if self.rss + cost >= record - tie(record):
            return False
        key = hash(frozenset(np.delete(self._members, position).tolist()))
        if key in self._returns:
            return False
        self._returns.add(key)
        self._drop(position)
        return True

    def _record(self) -> None:
        if self.size == len(self.best):
            self.best.append(self.current())
        elif self.rss < self.best[self.size].rss:
            self.best[self.size] = self.current()

    def _restart(self, columns: Sequence[int]) -> None:
        self._k, self._inflation = 0, 1.0
        self._table.left[:], self._table.shared[:] = self.gram.norms > 0, self.gram.target
        self._table.left[-1] = self._table.shared[-1]
        self._waiting = list(columns)
        for column in columns:
            self.add(column)
        self._waiting = []

    def _promise(self) -> Array:
        """What each column would gain if it were added now."""
        left, shared = self._table.left[:-1], self._table.shared[:-1]
        gains = shared**2 / np.where(left > self.gram.floors[:-1], left, np.inf)
        gains[self._waiting] = 2.0
        return gains

    def reserve(self, count: int) -> None:
        """Make room for so many columns in all."""
        if count < len(self._table.members):
            return
        self.gram.check_room(count)
        old, self._table = self._table, moves.new_table(count + 1, self.gram.floors)
        for before, after in zip(old[:-1], self._table[:-1], strict=True):
            after[tuple(map(slice, before.shape))] = before
