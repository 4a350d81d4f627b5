import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import lowdim
from lowdim import classical_mds
from tests.manifold.shapes import assert_close, cloud, scaling

X = cloud(75, 4)
D = cdist(X, X)


@given(st.integers(1, 100), st.integers(1, 6), st.integers(0, 2**32 - 1))
def test_euclidean_distances_come_back_and_spare_columns_are_zero(n, p, seed):
    points = cloud(n, p, seed)
    Y = classical_mds(cdist(points, points), min(p + 2, n))
    assert_allclose(cdist(Y, Y), cdist(points, points), atol=1e-8)
    assert not Y[:, min(p, n - 1) :].any()


@pytest.mark.parametrize("k", [1, 3, 12])
def test_other_distances_match_lapack(k):
    blocks = cdist(cloud(200, 8), cloud(200, 8), "cityblock")
    assert_close(classical_mds(blocks, k), scaling(blocks, k))


def test_every_copy_of_a_repeated_eigenvalue_is_found():
    corners = (np.arange(128)[:, None] >> np.arange(7) & 1).astype(float)
    Y = classical_mds(cdist(corners, corners), 8)
    assert_allclose(Y.T @ Y, np.diag([32] * 7 + [0]), atol=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_distances_whose_squares_are_out_of_range(scale):
    assert_close(classical_mds(D * scale) / scale, scaling(D, 2))


def test_files_frames_and_narrow_types(tmp_path):
    np.save(tmp_path / "D.npy", D)
    for same in tmp_path / "D.npy", pd.DataFrame(D), D.tolist(), np.asfortranarray(D):
        assert_array_equal(classical_mds(same), classical_mds(D))
    narrow = classical_mds(D.astype(np.float32))
    assert narrow.dtype == np.float32
    assert_close(narrow, scaling(D, 2), 1e-6)


def test_rounding_is_not_asymmetry():
    noisy = D + 1e-9 * np.random.default_rng(0).random(D.shape)
    assert_close(classical_mds(noisy), scaling(D, 2))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((70, 3), np.nan, "NaN in D, row 70, column 3"),
        ((3, 70), np.inf, "infinity in D, row 3, column 70"),
        ((40, 2), -1, "negative distance -1 in D, row 40, column 2"),
        ((50, 50), 1, "from itself must be 0.* row 50, column 50"),
        ((2, 66), 99, "symmetric, but D, row 66, column 2"),
        ((35, 34), 99, "symmetric, but D, row 35, column 34"),
    ],
)
def test_a_bad_entry_is_named(place, value, message):
    bad = D.copy()
    bad[place] = value
    with pytest.raises(ValueError, match=message):
        classical_mds(bad)


def test_what_cannot_be_scaled_is_refused():
    for matrix, k, message in [
        (X, 2, "square.*75, 4"),
        (D, 76, "more than the 75"),
        (D, 0, "n_components"),
        (scipy.sparse.csr_array(D), 2, "sparse"),
    ]:
        with pytest.raises(ValueError, match=message):
            classical_mds(matrix, k)
    with pytest.raises(ValueError, match="squareform"):
        classical_mds(np.ones(6))
    with pytest.raises(MemoryError, match="100,000 points"):
        classical_mds(np.broadcast_to(0.0, (100_000, 100_000)))
    with lowdim.config(memory="1MiB"):
        assert classical_mds(D).shape == (75, 2)
