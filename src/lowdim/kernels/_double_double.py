"""Arithmetic on unevaluated sums `(high, low)` of two float64, good to about 31 digits.

`two_sum`, `add` and `multiply` take scalars or vectors. The methods are those of Dekker,
"A floating-point technique for extending the available precision" (1971).
"""

from typing import Any

from lowdim.kernels._compile import inner
from lowdim.kernels._simd import fma

Pair = tuple[Any, Any]


@inner
def two_sum(a: Any, b: Any) -> Pair:
    """The rounded sum and its exact error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inner
def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


@inner
def multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[0], 0.0 - high) + (a[0] * b[1] + a[1] * b[0])


@inner
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    rest = add(a, multiply((-first, 0.0), b))
    return two_sum(first, rest[0] / b[0])
