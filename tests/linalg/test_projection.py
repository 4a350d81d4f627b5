import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lowdim.linalg import project
from tests.reference import sample


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 8))
def test_against_least_squares_whatever_the_basis(n, p, k):
    X, basis = sample(n, p), sample(k, p, seed=1)
    expected = scipy.linalg.lstsq(basis.T, X.T)[0].T @ basis
    awkward = np.vstack(
        [basis * np.logspace(-150, 150, k)[:, None], basis.sum(axis=0), np.zeros(p)]
    )
    assert_allclose(project(X, basis), expected, atol=1e-11)
    assert_allclose(project(X, awkward), expected, atol=1e-11)
    assert_allclose(project(X, basis, out=np.empty((n, p))), expected, atol=1e-11)  # not by BLAS


def test_one_row_one_axis_and_files(tmp_path):
    assert_allclose(project([1, 2, 3], [2, 2, 0]), [1.5, 1.5, 0])
    assert not project(np.ones((2, 3), "f4"), np.zeros(3)).any()
    np.save(tmp_path / "X.npy", sample(999, 3, "f4"))
    flat = project(tmp_path / "X.npy", [[1, 1, 0], [1, 0, 0]], out=tmp_path / "out.npy")
    assert_allclose(flat, sample(999, 3, "f4") * [1, 1, 0], atol=1e-5)


def test_bad_input():
    for X, basis, message in [
        (np.eye(3), np.eye(2), r"shape \(k, 3\)"),
        (np.eye(2), [[1, np.nan]], r"entry \(0, 1\)"),
        ([[1, np.inf]], [1, 0], "infinity in X, row 0, column 1"),
        ([[1, 2], [1, np.nan]], [0, 0], "NaN in X, row 1, column 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            project(X, basis)
