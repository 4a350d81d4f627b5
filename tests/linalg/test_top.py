import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lowdim
from benchmarks.workloads import with_eigenvalues
from lowdim import ConvergenceWarning
from lowdim.linalg import power_iteration, top_eigh
from tests.reference import (
    SPECTRA,
    needs_data,
    second_difference,
    stcollection,
    tridiagonal,
    with_spectrum,
)

DECAYING = with_eigenvalues(np.arange(1, 301) ** -0.5)
methods = pytest.mark.parametrize("method", ["lanczos", "power"])


def check(A, result, which="largest", tol=1e-10):
    values, vectors, residuals, converged, _ = result
    exact = np.linalg.eigvalsh(A)
    norm, k = abs(exact).max(), len(values)
    size = abs if which == "magnitude" else np.asarray
    assert converged
    assert_allclose(size(values), np.sort(size(exact))[::-1][:k], 10 * tol, 1e-12 * norm)
    true = np.linalg.norm(A @ vectors - vectors * values, axis=0)
    assert_allclose(residuals, true, atol=1e-14 * norm)
    assert (true <= tol * abs(values) + 3e-13 * norm).all()
    assert_allclose(vectors.T @ vectors, np.eye(k), atol=2e-13)
    assert (vectors.max(axis=0) >= -vectors.min(axis=0) * (1 - 1e-8)).all()


@settings(max_examples=300)
@given(
    st.sampled_from(list(SPECTRA)),
    st.sampled_from([1, 2, 5, 14, 23, 40, 90, 170]),
    st.integers(1, 20),
    st.sampled_from(["largest", "magnitude"]),
    st.sampled_from(["auto", "lanczos", "power"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_kind_of_spectrum(kind, n, k, which, method, sparse, seed):
    A = with_spectrum(kind, n, seed)
    given = scipy.sparse.csr_array(A) if sparse else A
    check(A, top_eigh(given, min(k, n), which=which, method=method), which)


@methods
def test_every_form_of_matrix(tmp_path, method):
    np.save(tmp_path / "A.npy", DECAYING)
    forms = [
        scipy.sparse.coo_matrix(DECAYING),
        aslinearoperator(DECAYING),
        LinearOperator(DECAYING.shape, lambda x: np.einsum("ij,j", DECAYING, x), dtype=float),
        np.load(tmp_path / "A.npy", mmap_mode="r"),
        tmp_path / "A.npy",
    ]
    for A in forms:
        check(DECAYING, top_eigh(A, 4, method=method))
        assert_allclose(power_iteration(A).eigenvalue, 1, 1e-12)


def test_a_map_larger_than_the_budget(tmp_path):
    A = np.diag(np.arange(1, 2501) ** -0.5)
    np.save(tmp_path / "A.npy", A)
    with lowdim.config(memory="20MiB"):
        result = top_eigh(np.load(tmp_path / "A.npy", mmap_mode="r"), 3)
    assert_allclose(result.eigenvalues, A.diagonal()[:3])


@methods
@pytest.mark.parametrize("copies", [2, 3, 9, 40])
def test_every_copy_of_a_repeated_eigenvalue_is_found(method, copies):
    values = np.concatenate([np.full(copies, 2.0), np.linspace(1.9, 0, 300)])
    for A in (np.diag(values), with_eigenvalues(values)):
        check(A, top_eigh(A, 12, method=method))


@methods
@pytest.mark.parametrize("k", [2, 10])
def test_a_flat_spectrum(method, k):
    A = with_eigenvalues(np.linspace(1, 0.94, 300))
    check(A, top_eigh(A, k, method=method))


@methods
def test_a_dominant_negative_end_behind_a_cluster(method):
    A = np.diag(np.concatenate([[1.0], np.linspace(-1.001, 0, 400)]))
    assert_allclose(top_eigh(A, 1, which="magnitude", method=method).eigenvalues, [-1.001])
    assert_allclose(top_eigh(A, 1, method=method).eigenvalues, [1])
    assert_allclose(power_iteration(A).eigenvalue, -1.001)


@methods
@pytest.mark.parametrize("scale", [1e307, 1e160, 1e-160, 1e-300])
def test_extreme_scales(method, scale):
    result = top_eigh(DECAYING * scale, 3, method=method)
    assert_allclose(result.eigenvalues / scale, np.arange(1, 4) ** -0.5)


@methods
def test_a_warm_start_saves_products_and_cannot_mislead(method):
    cold = top_eigh(DECAYING, 5, method=method)
    warm = top_eigh(DECAYING, 5, method=method, start=cold.eigenvectors)
    check(DECAYING, warm)
    assert warm.n_iter < cold.n_iter + (method == "power")  # which looks only every few products
    A = np.diag(DECAYING.diagonal())
    wrong = np.eye(len(A))[:, np.argsort(-A.diagonal())[1:4]]
    check(A, top_eigh(A, 3, method=method, start=wrong))
    assert_allclose(power_iteration(A, start=wrong[:, 0]).eigenvalue, A.max())


@methods
def test_running_out_of_products_warns_with_the_residual(method):
    A, _ = second_difference(500)
    with pytest.warns(ConvergenceWarning, match="residual of"):
        result = top_eigh(A, 3, method=method, max_iter=20)
    assert not result.converged
    assert result.n_iter == 20


@methods
@pytest.mark.parametrize("A", [np.ones((20, 20)), np.diag([2, -1] + [0] * 18)])
def test_a_block_wider_than_the_rank(method, A):
    for k in (1, 2, 3):
        check(A, top_eigh(A, k, which="magnitude", method=method), "magnitude")


@methods
@pytest.mark.parametrize("largest", [1e4, 1e7])
def test_one_eigenvalue_that_dwarfs_the_rest(method, largest):
    A = with_eigenvalues(np.r_[largest, np.linspace(0, 1, 399)])
    check(A, top_eigh(A, 3, method=method))


def test_a_start_at_a_close_second_does_not_hide_the_first():
    A = scipy.sparse.diags_array(np.r_[1, 1.3, np.linspace(0, 0.5, 998)] + 100)
    assert_allclose(top_eigh(A, 1, start=np.eye(1000)[0]).eigenvalues, 101.3)
    assert_allclose(power_iteration(np.diag([1, 1.01, 0.5]), start=[1, 0, 0]).eigenvalue, 1.01)


def test_a_search_for_copies_that_is_cut_short_keeps_what_it_had():
    A = scipy.sparse.diags_array(np.r_[[1.0] * 5, np.linspace(0, 0.5, 495)])
    with pytest.warns(ConvergenceWarning):
        result = top_eigh(A, 5, max_iter=30)
    assert_allclose(result.eigenvalues[:2], 1)
    assert result.n_iter == 30


def test_results_repeat_to_the_bit():
    assert_array_equal(top_eigh(DECAYING, 3).eigenvectors, top_eigh(DECAYING, 3).eigenvectors)


def test_an_operator_in_float32_converges_to_its_own_precision():
    single = DECAYING.astype("f4")
    A = LinearOperator(single.shape, lambda x: single @ x.astype("f4"), dtype="f4")
    assert_allclose(top_eigh(A, 3).eigenvalues, np.arange(1, 4) ** -0.5, 1e-6)
    assert_allclose(power_iteration(A).eigenvalue, 1, 1e-6)


def test_power_iteration_traps():
    assert_allclose(power_iteration([[2, -1], [-1, 2]]).eigenvalue, 3)
    zero = power_iteration(np.zeros((3, 3)))
    assert (zero.eigenvalue, zero.converged) == (0, True)
    assert_allclose(np.linalg.norm(zero.eigenvector), 1)
    with pytest.warns(ConvergenceWarning, match="top_eigh"):
        assert not power_iteration(np.diag([4, -4, 1])).converged
    assert_allclose(top_eigh(np.diag([-4, 4, 1]), 2, which="magnitude").eigenvalues, [4, -4])


@needs_data
@methods
@pytest.mark.parametrize("name", stcollection())
def test_stcollection(name, method):
    A, _ = tridiagonal(name)
    check(A, top_eigh(scipy.sparse.csr_array(A), 4, method=method))


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array]
)
@pytest.mark.parametrize("entry", [(1100, 3), (3, 1100)])
@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "finite"), (np.inf, "finite"), (1e-4, "symmetric")]
)
def test_a_bad_entry_is_named(form, entry, value, fault):
    A = np.eye(1200)
    A[entry] = value
    for solve in (power_iteration, lambda A: top_eigh(A, 2)):
        with pytest.raises(
            ValueError, match=rf"not {fault}: .*\({entry[0]}, {entry[1]}\) is {value}"
        ):
            solve(form(A))


def test_other_bad_input():
    malformed = scipy.sparse.csr_array(np.eye(50))
    malformed.indices[7] = 10**6
    for A, options, message in [
        (np.ones((3, 4)), {}, "square"),
        (aslinearoperator(np.triu(DECAYING)), {}, "not symmetric"),
        (aslinearoperator(DECAYING * np.nan), {}, "not finite"),
        (malformed, {}, "malformed"),
        (np.full((2, 2), 1e308), {}, "overflow"),
        (DECAYING * 1j, {}, "Complex"),
        (DECAYING, {"k": 301}, "k must be"),
        (DECAYING, {"which": "LA"}, "which must"),
        (DECAYING, {"tol": -1}, "tol must"),
        (DECAYING, {"start": np.ones(3)}, "start must"),
    ]:
        with pytest.raises(ValueError, match=message):
            top_eigh(A, **{"k": 2} | options)
