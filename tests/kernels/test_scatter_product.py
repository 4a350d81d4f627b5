import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from lowdim.passes import scatter
from lowdim.passes.columns import Tally
from lowdim.passes.weights import NO_WEIGHTS


@pytest.mark.parametrize(("n", "p", "count"), [(1, 1, 1), (203, 811, 19), (400, 47, 50)])
def test_a_dense_product_by_rows_and_by_columns(n, p, count):
    rng, real = np.random.default_rng(0), np.dtype("f4")
    X = rng.integers(0, 3, (n, p), np.int8)
    X[1:][rng.random((n - 1, p)) < 0.1] = -1
    holes = np.where(X < 0, np.nan, X)
    M = np.nan_to_num(holes - np.nanmean(holes, axis=0))
    for rows in (X, np.asfortranarray(X)):
        (tally := Tally(p, -1.0)).add(rows, NO_WEIGHTS)
        assert_allclose(tally.result().squares, (M**2).sum(axis=0))
    for rows, centred, by_row in [(X, M, False), (X.T.copy(), M.T, True)]:
        V, factors = rng.normal(size=(count, rows.shape[1])), rng.random(len(rows))
        product = scatter.DenseProduct(scatter.pack_dense(V, real), count)
        product.add(rows, scatter.centring(tally.result(), real, by_row, -1.0, False), factors)
        expected = V @ centred.T * factors @ centred
        assert_allclose(product.sums, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("p", [30, 9000])
def test_a_sparse_product(p):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((50, p), density=0.05, format="csr", rng=rng)
    V, centre, out = rng.normal(size=(7, p)), rng.normal(size=p), np.empty((7, p))
    packed = scatter.pack_sparse(V)
    product = scatter.SparseProduct(packed, centre @ packed)
    product.add(X, NO_WEIGHTS)
    scatter.unpack_sparse(product.sums, centre, out)
    M = X.toarray() - centre
    assert_allclose(out, V @ M.T @ M, atol=1e-8)
