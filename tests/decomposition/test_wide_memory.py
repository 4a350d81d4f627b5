"""Peak resident memory of the routes for wide files, in a fresh process."""

import sys

import numpy as np
import pytest

from benchmarks.workloads import genotypes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

SCRIPT = """
    import sys
    import lowdim
    from tests.peaks import resident_mib

    def job(name):
        with lowdim.config(memory="64MiB", threads=4):
            pca = lowdim.PCA(4, solver=sys.argv[1], missing="mean", missing_value=-1)
            pca.set_params(sketch_size=8).fit(name).transform(name, out="scores.npy")
        return pca

    passes = job("large.npy").n_passes_
    import ctypes; ctypes.CDLL(None).malloc_trim(0)
    print(resident_mib(job, "large.npy"), passes)
"""


@pytest.mark.parametrize(
    ("solver", "order", "rows", "passes"),
    [
        ("lanczos", "C", 2500, 5),
        ("lanczos", "F", 2500, 5),
        ("gram", "C", 600, 2),
        ("sketch", "C", 600, 2),
    ],
)
def test_a_wide_file(python, tmp_path, solver, order, rows, passes):
    X = genotypes(rows, 40_000, 6, 0.1)
    np.save(tmp_path / "large.npy", np.asarray(X, order=order))
    peak, taken = map(float, python(SCRIPT, solver).split())
    assert peak <= 64
    assert taken <= passes
