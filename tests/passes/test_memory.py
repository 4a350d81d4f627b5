"""Peak resident memory, mapped pages included, in a fresh process."""

import sys

import numpy as np
import pytest

from tests.reference import sample, with_singular_values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

SCRIPT = """
    import sys
    import numpy as np
    import lowdim
    from tests.peaks import resident_mib

    form, k, budget = sys.argv[1], int(sys.argv[2]), sys.argv[3]

    def job(name):
        data = np.load(name, mmap_mode="r") if "map" in form else name
        data = data[::2, ::3] if form == "strided map" else data
        if form == "windows of a map":
            data = np.lib.stride_tricks.sliding_window_view(data.ravel(), 96)[::90]
        with lowdim.config(memory=budget, threads=4):
            if form == "weights in a map":
                rows = np.broadcast_to(1.0, (data.size, 1))
                return lowdim.StreamingCovariance().fit(rows, sample_weight=data.ravel())
            pca = lowdim.PCA(k).fit(data)
            pca.transform(data, out="scores.npy")
            pca.inverse_transform("scores.npy", out="rebuilt.npy")

    job("small.npy")
    print(resident_mib(job, "large.npy"))
"""


@pytest.mark.parametrize(
    ("form", "dtype", "order"),
    [
        ("file", "f4", "C"),
        ("file", ">f4", "F"),
        ("map", "f2", "C"),
        ("map", "i1", "F"),
        ("strided map", "f4", "C"),
        ("windows of a map", "f4", "C"),
        ("weights in a map", "u1", "C"),
    ],
)
def test_a_long_file(python, tmp_path, form, dtype, order):
    rows = sample(50_000, 96, dtype)
    np.save(tmp_path / "small.npy", np.asarray(rows, order=order))
    np.save(tmp_path / "large.npy", np.asarray(np.tile(rows, (12, 1)), order=order))
    assert float(python(SCRIPT, form, 8, "16MiB")) <= 16


def test_the_costliest_solve(python, tmp_path):
    np.save(tmp_path / "small.npy", with_singular_values(30_000, np.logspace(0, -9, 40)))
    np.save(tmp_path / "large.npy", with_singular_values(3000, np.logspace(0, -9, 900)))
    script = SCRIPT.replace("PCA(k)", "PCA(standardize=True)")
    assert float(python(script, "file", 0, "88MiB")) <= 88


@pytest.mark.parametrize("shape", [(400_000, 60), (600, 40_000)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "model",
    [
        "LassoCV(alphas=20, eps=0.05, cv=3)",
        "ElasticNetCV(l1_ratio=0.1, alphas=12, eps=0.3, cv=3)",
        "RidgeCV()",
    ],
)
def test_regressions(python, tmp_path, shape, model):
    rows = sample(600, shape[1], "f4")
    np.save(tmp_path / "small.npy", np.tile(rows[:, :700], (shape[0] // 6000 + 1, 1)))
    np.save(tmp_path / "large.npy", np.tile(rows, (shape[0] // 600, 1)))
    start, stop = SCRIPT.index("pca = lowdim"), SCRIPT.index('\n\n    job("small')
    job = f"lowdim.{model}.fit(data, 0).predict(data, out='y.npy')"
    assert float(python(SCRIPT[:start] + job + SCRIPT[stop:], "file", 0, "64MiB")) <= 64
