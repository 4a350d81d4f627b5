"""The disk cache, on a copy of the package."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import lowdim

COUNTING = """
import numpy as np
from numba.core import event
import lowdim
with event.install_recorder("numba:compile") as recorder:
{}
print("compiled" if recorder.buffer else "cached")
"""
SOLVE = COUNTING.format("    print(lowdim.kernels.project_rows(*np.ones((2, 1)), np.ones((1, 1))))")


@pytest.fixture
def package(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(lowdim.__file__).parent, tmp_path / "lowdim", ignore=ignore)


def test_the_cache_is_used_and_is_never_stale(python, package):
    def run(**environment):
        return python(SOLVE, NUMBA_CACHE_DIR=None, **environment).split()

    assert run() == ["[0.]", "compiled"]
    assert run() == ["[0.]", "cached"]
    assert run(NUMBA_BOUNDSCHECK=1) == ["[0.]", "compiled"]
    other_file = package / "kernels" / "_simd.py"
    other_file.write_text(other_file.read_text() + "# an upgrade\n")
    assert run() == ["[0.]", "compiled"]
    for entry in package.glob("kernels/__pycache__/*.nbc"):
        os.truncate(entry, 100)
    assert run() == ["[0.]", "compiled"]


def test_with_nowhere_to_write_it_runs_and_reads_an_earlier_cache(python, package, tmp_path):
    # Permissions do not bind root, so the script is told that it has none.
    read_only = "import os; os.access = lambda *_: False\n" + SOLVE
    environment = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": tmp_path / "home"}
    assert python(read_only, **environment).split() == ["[0.]", "compiled"]
    assert not list(tmp_path.rglob("*.nbc"))
    python(SOLVE, **environment)
    assert python(read_only, **environment).split() == ["[0.]", "cached"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_cold_compile_says_so_on_a_terminal(python, tmp_path):
    script = f"""
        import pty, sys
        pty.spawn([sys.executable, "-c", {SOLVE!r}], stdin_read=lambda _: b"")
    """
    assert python(script, NUMBA_CACHE_DIR=tmp_path).count("lowdim: compiling") == 1
    assert "compiling" not in python(script, NUMBA_CACHE_DIR=tmp_path)


def test_after_warmup_a_job_needs_no_other_kernel(python):
    job = """
    import numpy as np, scipy.sparse, lowdim
    from lowdim.cli import main
    from lowdim.kernels._cache import KernelCache

    main(["warmup", "float32"])

    def refuse(self, signature, _):
        raise AssertionError(f"{self} was not compiled for {signature}")

    KernelCache.load_overload = refuse
    X = np.random.default_rng(0).normal(size=(70_001, 77)).astype("f4").T.copy().T
    X.flags.writeable = False
    pca = lowdim.PCA(5, whiten=True).fit(X).partial_fit(X[0])
    pca.inverse_transform(pca.transform(X, out="z.npy"))
    lowdim.linalg.jacobi_eigh(X[:999, :5, None] * X[:999, None, :5])
    lowdim.linalg.top_eigh(X[:400] @ X[:400].T, 4)
    lowdim.CorrelationFilter().fit_transform(X)
    lowdim.SubsetSelector("best", criterion="cv").fit(X[:, :30], X[:, 40])
    lowdim.SubsetSelector().fit(X[:900].T, X[0] + X[1])
    lowdim.Isomap(12, 3).fit(X[:1500, :3]).transform(X[:99, :3])
    lowdim.Isomap(n_landmarks=50).fit(X[:3000]).transform(X[:99])
    for wide in (X[:3000].T, scipy.sparse.csr_array(X * (X > 2))):
        for solver in ("gram" if wide.shape[0] < 99 else "covariance", "lanczos"):
            lowdim.PCA(3, solver=solver, missing="mean").fit_transform(wide)
    lowdim.Ridge().fit(X[:50, :3], X[:50, 4])
    print("done")
    """
    assert python(job).endswith("done\n")
