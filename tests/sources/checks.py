"""What every reader must do."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal


def rows_of(source, block_rows=37, **span):
    return np.vstack([rows.copy() for _, rows in source.blocks(block_rows, **span)])


def assert_reads(source, X):
    """Whole, in part, as a sample, by columns, after pickling, and from several threads."""
    n, p = X.shape
    assert source.shape == X.shape
    source = pickle.loads(pickle.dumps(source))
    with ThreadPoolExecutor(2) as pool:
        for rows in pool.map(lambda length: rows_of(source, length), [37, n]):
            assert rows.dtype == source.dtype
            assert_array_equal(rows, X)
    assert_array_equal(rows_of(source, start=n // 3, stop=n - 1), X[n // 3 : n - 1])
    assert_array_equal(rows_of(source, 3, every=50), X[np.arange(n) % 50 < 3])
    for columns in slice(p // 3, p - 1), [p - 1, 0, p // 2, 0]:
        assert_array_equal(rows_of(source.select(columns)), X[:, columns])
        assert_array_equal(rows_of(source.select(columns), n), X[:, columns])
