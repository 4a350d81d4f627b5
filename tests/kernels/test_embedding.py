"""The public kernels, as users call them."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowdim import kernels
from tests.reference import ROOT, assert_covariance, covariance, sample, svd_pca, with_spectrum


def frozen(array):
    array = np.asfortranarray(array)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("p", [1, 3, 21])
def test_moments_and_pca(p):
    X = frozen(sample(700, p) + 1e8)
    moments, other = kernels.moments_create(p), np.zeros(kernels.moments_shape(p))
    kernels.moments_update(moments, X[:50] * 3)
    kernels.moments_update(moments, X[:99])
    kernels.moments_update(moments, X[99])
    kernels.moments_remove(moments, X[:50] * 3)
    kernels.moments_update_block(other, X[100:], kernels.moments_workspace(p))
    kernels.moments_merge(moments, other)
    assert kernels.moments_count(moments) == len(X)
    assert_allclose(kernels.moments_mean(moments), X.mean(axis=0), 1e-15)
    assert_covariance(kernels.moments_covariance(moments), covariance(X))
    for standardize in (False, True):
        k = (p + 1) // 2
        variances, components, converged = kernels.pca_from_moments(moments, k, standardize)
        assert converged
        assert_allclose(variances, svd_pca(X, standardize)[0][:k], 1e-12)
        assert_allclose(components, svd_pca(X, standardize)[1][:k], atol=1e-10)
    mean = kernels.moments_mean(moments)
    for rows in (X[0], X, X.astype("f4", order="C")):
        assert_allclose(
            kernels.project_rows(rows, mean, components), (rows - mean) @ components.T, atol=1e-12
        )


def test_fading_and_weights():
    X, moments = sample(40, 3), kernels.moments_create(3)
    assert np.isnan(kernels.moments_covariance(moments)).all()
    assert not kernels.pca_from_moments(moments, 1, False).converged
    for row in X:
        kernels.moments_fade(moments, 0.9)
        kernels.moments_update(moments, row, 2.0)
    assert_covariance(
        kernels.moments_covariance(moments, 0.0), covariance(X, 0.9 ** np.arange(40)[::-1], 0)
    )


@given(
    st.sampled_from(["random", "graded", "low rank", "negative", "zero"]),
    st.integers(1, 30),
    st.sampled_from([1, 1e200, 1e-200]),
)
def test_power_iteration(kind, d, scale):
    A = with_spectrum(kind, d)
    values = np.linalg.eigvalsh(A)
    value, vector, residual, _, converged = kernels.power_iteration(A * scale)
    assert converged
    assert_allclose(value / scale, values[abs(values).argmax()], 1e-10)
    assert_allclose(
        np.linalg.norm(A @ vector - value / scale * vector), residual / scale, 1e-3, 1e-14
    )
    assert_allclose(np.linalg.norm(vector), 1)


def test_power_iteration_traps():
    assert not kernels.power_iteration(np.diag([4.0, -4, 1])).converged
    assert not kernels.power_iteration(np.full((2, 2), np.nan)).converged
    A, vector = np.array([[2.0, -1], [-1, 2]]), np.ones(2)  # an eigenvector, but the wrong one
    assert_allclose(kernels.power_iteration_into(A, vector, np.empty((3, 2)))[0], 3)
    assert_allclose(vector, [0.5**0.5, -(0.5**0.5)])


def test_shapes_and_values_are_checked():
    moments, square, wide, row = kernels.moments_create(3), np.eye(3), np.ones((3, 4)), np.ones(3)
    kernels.moments_update(moments, square)
    before = moments.copy()
    for kernel, *args in [
        (kernels.jacobi_eigh, wide),
        (kernels.jacobi_eigh_into, square, row, wide, np.empty(999)),
        (kernels.jacobi_eigh_into, square, row, square, row),
        (kernels.jacobi_eigh_into, square, row, square.astype(int), np.empty(999)),
        (kernels.power_iteration_into, square, row.astype(int), square),
        (kernels.power_iteration, wide),
        (kernels.power_iteration_into, square, row, wide),
        (kernels.moments_update, moments, wide),
        (kernels.moments_update, wide, square),
        (kernels.moments_update, moments, np.diag([1, 1, np.nan])),
        (kernels.moments_update, moments, row, -1.0),
        (kernels.moments_update_block, moments, square, kernels.moments_workspace(2)),
        (kernels.moments_remove, moments, np.ones((4, 3))),
        (kernels.moments_merge, moments, kernels.moments_create(4)),
        (kernels.moments_merge, moments, moments),
        (kernels.moments_mean_into, moments, wide[0]),
        (kernels.moments_covariance_into, moments, wide),
        (kernels.pca_from_moments, moments, 4, False),
        (kernels.project_rows, wide, row, square),
        (kernels.project_rows_into, square, row, square, wide),
    ]:
        with pytest.raises(ValueError, match=r"must|needs|different|cannot|holds"):
            kernel(*args)
    assert_array_equal(moments, before)


@numba.njit
def spread(X):
    moments = kernels.moments_create(X.shape[1])
    kernels.moments_update(moments, X)
    matrix = kernels.moments_covariance(moments)
    return kernels.jacobi_eigh(matrix).eigenvalues[-1] + kernels.power_iteration(matrix)[0]


def test_prange_and_cfunc_give_the_serial_answers(python):
    script = """
        import ctypes, numba, numpy as np
        from tests.kernels.test_embedding import spread

        @numba.njit(parallel=True)
        def parallel(stack):
            out = np.empty(len(stack))
            for i in numba.prange(len(stack)):
                out[i] = spread(stack[i])
            return out

        @numba.cfunc("float64(CPointer(float64), intp, intp)")
        def callback(data, n, p):
            return spread(numba.carray(data, (n, p)))

        stack = np.random.default_rng(0).normal(size=(500, 9, 4))
        serial = [spread(X) for X in stack]
        assert np.allclose(serial[0], 2 * np.linalg.eigvalsh(np.cov(stack[0].T))[-1])
        pointer = stack.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
        print(list(parallel(stack)) == serial, callback.ctypes(pointer, 9, 4) == serial[0])
    """
    assert python(script, PYTHONPATH=ROOT) == "True True\n"


def test_the_buffer_forms_allocate_nothing(python):
    script = """
        import numba, numpy as np
        from numba.core.runtime import rtsys
        from lowdim import kernels as k

        @numba.njit
        def loop(X, times, allocate):
            p = X.shape[1]
            moments, other = k.moments_create(p), k.moments_create(p)
            scratch = k.moments_workspace(p)
            mean, values, vector, scores = np.empty(p), np.empty(p), np.zeros(p), np.empty(p)
            matrix, axes = np.empty((p, p)), np.empty((p, p))
            work, power_work = np.empty(k.pca_work_size(p)), np.empty((3, p))
            coef, on_rows = np.zeros(p), k.elastic_net_workspace(len(X), p)
            on_gram = k.elastic_net_gram_workspace(p)
            for _ in range(times):
                k.moments_update_block(other, X, scratch)
                k.moments_merge(moments, other)
                k.moments_update(moments, X[0])
                k.moments_remove(moments, X[0])
                k.moments_fade(moments, 0.5)
                k.moments_mean_into(moments, mean)
                k.moments_covariance_into(moments, matrix)
                k.jacobi_eigh_into(matrix, values, axes, work)
                k.power_iteration_into(matrix, vector, power_work)
                k.pca_from_moments_into(moments, values, axes, work)
                k.project_rows_into(X[0], mean, axes, scores)
                k.elastic_net_into(X, X[:, 0], coef, on_rows, 0.1)
                k.elastic_net_gram_into(matrix, matrix[0], matrix[0, 0], coef, on_gram, 0.2)
                if allocate:
                    mean = k.moments_mean(moments)

        def allocations(*args):
            before = rtsys.get_allocation_stats().alloc
            loop(X, *args)
            return rtsys.get_allocation_stats().alloc - before

        X = np.random.default_rng(0).normal(size=(50, 5))
        loop(X, 1, False)
        print(*(allocations(100, flag) - allocations(0, flag) for flag in (False, True)))
    """
    assert python(script, NUMBA_NRT_STATS=1) == "0 100\n"
