import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import lowdim
from lowdim.linalg.operators import as_operator
from lowdim.passes.threads import Team
from tests.reference import layouts, sample


def check(A, dense, widths):
    with lowdim.config(threads=3), Team() as team:
        operator = as_operator(A, team)
        for width in widths:
            x = np.random.default_rng(width).normal(size=(width, len(dense)))
            out = np.empty_like(x)
            (operator.multiply if width == 1 else operator.multiply_and_check)(x, out)
            assert_allclose(out, x @ dense, atol=1e-11 * abs(out).max())


def symmetric(n, dtype):
    upper = np.triu(sample(n, n, dtype))
    return upper + np.triu(upper, 1).T


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1"])
def test_dense_products(dtype):
    for n in [*range(1, 20), 1103]:
        A = symmetric(n, dtype)
        for view in layouts(A).values():
            check(view, A, [1, 2, 5])


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_products(form):
    for n in (1, 7, 700):
        A = symmetric(n, "f8")
        A[A < 3], A[n // 2], A[:, n // 2] = 0, 0, 0
        check(scipy.sparse.coo_array(A).asformat(form), A, [1, 2, 3, 17])
