"""Gram-Schmidt for bases so small that calls to BLAS would cost more than the work."""

import math

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import lane_sum, lanes, load_first, multiply_add, splat, store_first
from lowdim.kernels.moments import Floats

_WIDE = (0.0,) * 32  # several registers, to hide the additions' latency


@inner
def _dot(vectors: Floats, a: int, b: int) -> float:
    n, total = vectors.shape[1], splat(0, _WIDE)
    for j in range(0, n, lanes(_WIDE)):
        x, y = load_first(vectors, (a, j), _WIDE, n - j), load_first(vectors, (b, j), _WIDE, n - j)
        total = multiply_add(x, y, total)
    return lane_sum(total)


@inner
def _add_multiple(vectors: Floats, a: int, factor: float, b: int, own: float) -> None:
    """Set row a to `own` times itself plus `factor` times row b."""
    n = vectors.shape[1]
    for j in range(0, n, lanes(_WIDE)):
        x, y = load_first(vectors, (a, j), _WIDE, n - j), load_first(vectors, (b, j), _WIDE, n - j)
        store_first(vectors, (a, j), multiply_add(y, factor, x * own), n - j)


@kernel
def orthonormalize_last(vectors: Floats, coefficients: Floats, first: int) -> bool:
    """As `linalg.basis.orthonormalize_last`, into zeroed `coefficients`.

    The rows from `first` on are taken out first. Returns False, with the rows spoilt, if one of
    them is all but dependent.
    """
    known = len(vectors) - len(coefficients)
    for row in range(known, len(vectors)):
        given = left = _dot(vectors, row, row)
        for sweep in range(3):
            for other in range(0 if sweep else first, row):
                share = _dot(vectors, row, other)
                coefficients[row - known, other] += share
                _add_multiple(vectors, row, -share, other, 1.0)
            before, left = left, _dot(vectors, row, row)
            if (sweep or not first) and left > before / 2:
                break
        if not left > 1e-13 * given:
            return False
        coefficients[row - known, row] = math.sqrt(left)
        _add_multiple(vectors, row, 0.0, row, 1 / math.sqrt(left))
    return True
