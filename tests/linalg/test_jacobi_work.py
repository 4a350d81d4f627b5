import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lowdim import kernels
from tests.reference import sample


@pytest.mark.parametrize("d", [10, 11, 16, 17])
def test_work_may_be_dirty_and_start_anywhere(d):
    A, size = sample(d, d), kernels.jacobi_work_size(d)
    expected, values, vectors = kernels.jacobi_eigh(A), np.empty(d), np.empty((d, d))
    for start, dirt in enumerate([np.nan, np.inf, 1e300, -1.0] * 2):
        buffer = np.full(size + 32, dirt)
        assert kernels.jacobi_eigh_into(A, values, vectors, buffer[start : start + size])
        assert_array_equal(values, expected.eigenvalues)
        assert_array_equal(vectors, expected.eigenvectors)
        assert_array_equal(np.delete(buffer, slice(start, start + size)), dirt)
