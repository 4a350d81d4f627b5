import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim import kernels
from lowdim.linalg import jacobi_eigh
from tests.reference import (
    SPECTRA,
    layouts,
    needs_data,
    second_difference,
    stcollection,
    tridiagonal,
    with_spectrum,
)


def check(A, values, vectors):
    bound = 4 * A.shape[-1] * np.finfo(values.dtype).eps
    A, values, vectors = (a.astype(np.float64) for a in (A, values, vectors))
    exact = np.linalg.eigvalsh(A)
    norm = abs(exact).max(axis=-1, keepdims=True)
    assert (np.diff(values) >= 0).all()
    assert (abs(values - exact) <= bound * norm).all()
    assert (abs(A @ vectors - vectors * values[..., None, :]).max(axis=-1) <= bound * norm).all()
    assert abs(vectors.mT @ vectors - np.eye(A.shape[-1])).max() <= bound
    assert (vectors.max(axis=-2) >= -vectors.min(axis=-2) * (1 - 2e-5)).all()


@given(
    st.integers(1, 20),
    st.sampled_from([1, 2, 37, 70]),
    st.sampled_from(["f4", "f8"]),
    st.integers(0, 99),
)
def test_every_kind_of_spectrum(d, count, dtype, seed):
    kinds = np.random.default_rng(seed).choice(list(SPECTRA), count)
    A = np.array([with_spectrum(kind, d, seed + i) for i, kind in enumerate(kinds)], dtype)
    values, vectors = jacobi_eigh(A)
    assert values.dtype == vectors.dtype == dtype
    check(A, values, vectors)
    assert_array_equal(jacobi_eigh(A, vectors=False), values)
    check(A[0], *kernels.jacobi_eigh(A[0])[:2])


def test_a_matrix_does_not_depend_on_its_neighbours_or_the_threads():
    A = np.array([with_spectrum(kind, 6, seed) for seed in range(700) for kind in SPECTRA])
    with lowdim.config(threads=3):
        forwards = jacobi_eigh(A)
    with lowdim.config(threads=1):
        backwards = jacobi_eigh(A[::-1])
    assert_array_equal(forwards.eigenvectors, backwards.eigenvectors[::-1])


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f8", 1), ("f8", 1e160), ("f8", 1e-160), ("f8", 4e307), ("f4", 1e37), ("f4", 1e-30)],
)
def test_extreme_scales(dtype, scale, count):
    matrix, exact = second_difference(64)
    values = jacobi_eigh(np.tile((matrix * scale).astype(dtype), (count, 1, 1)), vectors=False)
    assert_allclose(values[-1] / scale, exact, 2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("dtype", "decades", "d"), [("f8", 20, 8), ("f8", 140, 11), ("f4", 14, 11)]
)
def test_graded_matrices_keep_the_relative_accuracy_that_lapack_loses(dtype, decades, d):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((12, d, 4 * d))
    scales = rng.permuted(np.tile(np.logspace(0, -decades, d), (12, 1)), axis=1)
    A = (rows @ rows.mT * (scales[:, None] * scales[:, :, None])).astype(dtype)
    A = np.tile(A, (2, 1, 1))
    with mpmath.workdps(2 * decades + 40):
        exact = [mpmath.eigsy(mpmath.matrix(a.tolist()), eigvals_only=True) for a in A[:12]]
        exact = np.sort([[float(value) for value in values] for values in exact])
    tol = 20 * np.finfo(dtype).eps
    assert_allclose(jacobi_eigh(A).eigenvalues[:12], exact, tol)
    assert_allclose(kernels.jacobi_eigh(A[0]).eigenvalues, exact[0], tol)
    assert abs(np.linalg.eigvalsh(A[:12]) / exact - 1).max() > 1


@needs_data
@pytest.mark.parametrize("name", stcollection())
def test_stcollection(name):
    A, exact = tridiagonal(name)
    values, vectors = jacobi_eigh(A)
    check(A, values, vectors)
    assert abs(values - exact).max() <= len(A) * 2.0**-52 * abs(exact).max()


def test_a_large_matrix():
    A = np.array([with_spectrum(kind, 131) for kind in SPECTRA])
    check(A, *jacobi_eigh(A))


def test_layouts_batch_shapes_and_out():
    A = with_spectrum("random", 5)
    for view in layouts(A).values():
        check(A, *jacobi_eigh(view))
    stack = np.arange(1, 25).reshape(2, 3, 4, 1, 1) * np.rint(9 * A).astype("i2")
    out = np.empty((2, 3, 4, 5)), np.empty((2, 3, 4, 5, 5), order="F")
    result = jacobi_eigh(stack.swapaxes(0, 2).swapaxes(0, 2), out=out)
    assert result.eigenvalues is out[0]
    assert result.eigenvectors is out[1]
    check(stack, *out)
    assert jacobi_eigh(np.empty((0, 3, 3))).eigenvectors.shape == (0, 3, 3)


@pytest.mark.parametrize("d", [3, 130])
@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "finite"), (np.inf, "finite"), (1e-3, "symmetric")]
)
def test_one_bad_matrix_is_named(d, value, fault):
    A = np.tile(np.eye(d), (4, 20, 1, 1))
    A[2, 17, 2, 1] = value
    with pytest.raises(ValueError, match=rf"A\[2, 17\] is not {fault}: .*entry \(2, 1\)"):
        jacobi_eigh(A)


def test_other_bad_input():
    A = np.eye(3)
    for args, message in [
        ({"A": np.ones((2, 3))}, "must have shape"),
        ({"A": np.full((2, 2), 1e308)}, "overflow"),
        ({"A": A * 1j}, "Complex"),
        ({"A": A, "out": (np.empty(3), np.empty((3, 2)))}, "out must be"),
        ({"A": A, "out": (np.empty(3), A)}, "share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            jacobi_eigh(**args)
    result = kernels.jacobi_eigh(A * np.nan)
    assert np.isnan(result.eigenvalues).all()
    assert not result.converged
