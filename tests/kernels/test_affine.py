import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowdim.passes.affine import AffineMap, working_dtype
from lowdim.sources import scan
from tests.reference import DTYPES, layouts, sample


def check(X, k):
    rng, p = np.random.default_rng(k), X.shape[1]
    centre, matrix, offset = (
        X.astype(float).mean(axis=0),
        rng.normal(size=(p, k)),
        rng.normal(size=k),
    )
    source = scan(X)
    affine = AffineMap(centre, matrix, offset, working_dtype(source.dtype))
    expected = (X - centre) @ matrix + offset
    tol = 20 * np.finfo(affine.dtype).eps
    result = affine.map(source, None, None, "")
    np.testing.assert_allclose(result, expected, rtol=0, atol=tol * (abs(expected).max() + 1))
    return affine, ((expected @ matrix.T + centre - X) ** 2).sum(axis=1), matrix.T


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout(dtype):
    for X in layouts(sample(203, 37, dtype)).values():
        check(X, 5)


@given(st.integers(1, 120), st.integers(1, 80), st.integers(1, 90), st.sampled_from(["f4", "f8"]))
def test_any_shape_far_from_the_origin(n, p, k, dtype):
    X = sample(n, p, dtype) + 5000
    affine, errors, back = check(X, k)
    np.testing.assert_allclose(affine.round_trip_errors(scan(X), back, None), errors, 1e-3, 1e-6)
