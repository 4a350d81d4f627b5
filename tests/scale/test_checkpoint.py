import errno
import functools
import os
import sys
import threading
import types

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import lowdim
from lowdim.passes import checkpoint, sweep
from lowdim.passes.fingerprint import Fingerprints
from tests.reference import assert_covariance, covariance
from tests.scale.models import SLABS, TALL, WEIGHTS, WIDE, WIDE_X, WIDE_Y, X, Y, answer, name

pytestmark = pytest.mark.usefixtures("short_stretches")


@pytest.fixture
def saves(monkeypatch):
    """Logs each save. Ctrl-C comes after the save whose number is `saves.fatal`."""

    class Log(list):
        fatal = None

    log, save = Log(), checkpoint.Entry.save

    def logged(self, done, *arguments, **options):
        save(self, done, *arguments, **options)
        log.append(done)
        if len(log) == log.fatal:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Entry, "save", logged)
    return log


@pytest.fixture
def interrupt(saves, tmp_path, monkeypatch):
    """Stop a fit, which keeps its progress in the folder `c`."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)

    def run(fit, *arguments, after=2):
        saves.fatal = len(saves) + after
        with pytest.raises(KeyboardInterrupt):
            fit(*arguments, checkpoint="c")

    return run


def check_resume(saves, interrupt, fit):
    expected = fit()
    assert_array_equal(fit(checkpoint="c"), expected)
    count = len(saves)
    for after in {1, count // 2 + 1, count}:
        saves.clear()
        interrupt(fit, after=after)
        assert_array_equal(fit(checkpoint="c"), expected)
        assert len(saves) == count  # nothing was done twice
        assert not os.path.exists("c")


@pytest.mark.parametrize("case", TALL, ids=name)
def test_tall_fits_resume_to_the_same_bits(saves, interrupt, case):
    check_resume(saves, interrupt, functools.partial(answer, case, "x.npy", Y))
    assert len(saves) > 3


@pytest.mark.parametrize("case", WIDE, ids=name)
def test_wide_fits_resume_to_the_same_bits(saves, interrupt, monkeypatch, case):
    monkeypatch.setattr("lowdim.decomposition.costs.is_worth_holding", lambda _: False)
    np.save("wide.npy", WIDE_X)
    check_resume(saves, interrupt, functools.partial(answer, case, "wide.npy", WIDE_Y))


@pytest.mark.parametrize("form", ["array", "memmap", "dask", "sparse", "csv", "parquet", "mapped"])
def test_each_kind_of_input_resumes(saves, interrupt, form):
    frame = pd.DataFrame(X).add_prefix("x").assign(tag="t")
    if form in ("csv", "parquet"):
        getattr(frame, f"to_{form}")(f"x.{form}", index=False)
    make = {
        "array": X.copy,
        "memmap": lambda: np.load("x.npy", mmap_mode="r"),
        "dask": lambda: da.from_array(X, (150, 12)),
        "sparse": lambda: scipy.sparse.csr_array(X),
        "mapped": lambda: lowdim.scan("x.npy").map(lambda rows: rows * WEIGHTS[:12]),
    }.get(form, lambda: f"x.{form}")
    check_resume(saves, interrupt, lambda **options: answer(TALL[0], make(), None, **options))


def test_passes_over_slabs_resume(saves, interrupt):
    np.save("wide.npy", SLABS)
    check_resume(saves, interrupt, functools.partial(answer, WIDE[3], "wide.npy", WIDE_Y))


def test_a_path_resumes(saves, interrupt):
    check_resume(saves, interrupt, lambda **options: lowdim.lasso_path("x.npy", Y, **options)[1])


def test_rounds_give_the_right_answer_on_several_threads(monkeypatch):
    monkeypatch.setattr(sweep, "_THREAD_WORK", 1)
    with lowdim.config(threads=4):
        found = lowdim.StreamingCovariance().fit(X, sample_weight=WEIGHTS)
    assert_covariance(found.covariance_, covariance(X, WEIGHTS))


def test_fit_transform_keeps_the_fit_until_the_output_is_written(saves, interrupt):
    for model in (lowdim.PCA(2), lowdim.CorrelationFilter()):
        with lowdim.config(memory="3MiB"):
            interrupt(functools.partial(model.fit_transform, "x.npy", out="z.npy"))
            found = model.fit_transform("x.npy", out="z.npy", checkpoint="c")
            assert_array_equal(found, model.fit_transform("x.npy"))


def test_changes_are_refused_and_the_checkpoint_stays(interrupt):
    def fit(data=None, y=Y, weights=WEIGHTS, alpha=1.0, limit=90, model=lowdim.Ridge, **options):
        source = lowdim.scan(data or "x.npy").map(lambda rows: rows.clip(-limit, limit))
        return model(alpha).fit(source, y, weights, **options)

    np.save("other.npy", X)
    interrupt(fit)
    one_changed = np.arange(len(X)) == 5555
    for change, message in [
        ({"data": "other.npy"}, "the input"),
        ({"limit": 91}, "a function mapped over it"),
        ({"y": Y + one_changed}, "y, the weights"),
        ({"weights": WEIGHTS + one_changed}, "y, the weights"),
        ({"alpha": 2.0}, "the parameter alpha changed"),
        ({"model": lowdim.Lasso}, "the model changed from Ridge to Lasso"),
    ]:
        with pytest.raises(ValueError, match=f"cannot resume.*{message}"):
            fit(checkpoint="c", **change)
    for setting in ({"memory": "1GiB"}, {"threads": 999}):
        with lowdim.config(**setting), pytest.raises(ValueError, match=next(iter(setting))):
            fit(checkpoint="c")
    assert_array_equal(fit(checkpoint="c").coef_, fit().coef_)

    interrupt(fit)
    np.save("x.npy", X + one_changed[:, None])
    with pytest.raises(ValueError, match="the input"):
        fit(checkpoint="c")


@pytest.mark.parametrize("model", [lowdim.Ridge(missing="mean"), lowdim.RidgeCV()], ids=repr)
def test_targets_count_though_the_first_pass_reads_none(interrupt, model):
    fit = functools.partial(model.fit, da.from_array(WIDE_X, 30))
    interrupt(fit, WIDE_Y, after=1)
    with pytest.raises(ValueError, match="y, the weights"):
        fit(WIDE_Y + 1, checkpoint="c")


@pytest.mark.parametrize("model", [lowdim.PCA(2), lowdim.Ridge(), lowdim.StreamingCovariance()])
def test_rows_of_every_input_are_compared(interrupt, model):
    def fit(rows=X, weights=WEIGHTS, **options):
        rows, weights = da.from_array(rows, name="x"), da.from_array(weights, name="w")
        model.fit(rows, Y, sample_weight=weights, **options)

    interrupt(fit, after=1)
    for change in ({"rows": X + 1}, {"weights": WEIGHTS + 1}):
        with pytest.raises(ValueError, match="cannot resume"):
            fit(checkpoint="c", **change)


def test_a_fit_without_passes_leaves_the_progress_of_another(interrupt):
    interrupt(lowdim.PCA(2).fit, "x.npy")
    saved = sorted(os.listdir("c"))
    lowdim.PCA(2).fit(X[:50], checkpoint="c")
    assert sorted(os.listdir("c")) == saved


def test_wide_least_squares_resumes_within_a_pass(saves, interrupt):
    np.save("wide.npy", rows := np.tile(SLABS, 2))
    fit = functools.partial(answer, (lowdim.PCR(3), "coef_"))
    with lowdim.config(memory="3MiB"):
        check_resume(saves, interrupt, functools.partial(fit, "wide.npy", WIDE_Y))
        found = fit("wide.npy", WIDE_Y)
    assert len(saves) > 10
    assert_allclose(found, fit(rows, WIDE_Y), atol=1e-12)


def test_folds_that_are_drawn_afresh_are_refused(interrupt):
    fit = functools.partial(lowdim.LassoCV(cv=KFold(3, shuffle=True)).fit, "x.npy", Y)
    interrupt(fit)
    with pytest.raises(ValueError, match="the folds"):
        fit(checkpoint="c")


def test_functions_count_with_all_that_they_name():
    def made(text, **names):
        exec(text, scope := {"__name__": "__main__", "np": np, "lock": threading.Lock()} | names)
        return Fingerprints().of(scope["f"])

    helper = "def g(x): return g(x) * {} if lock else k\nf = lambda x: g(x)"
    scaler = "class S:\n def __call__(s, x): return x * {}\nf = S(); f.k = k"
    cases = [(text.format(n), k) for text in (helper, scaler) for n, k in [(1, 1), (2, 1), (1, 2)]]
    cases += [("f = lambda x: np.log(x)", 1), ("f = lambda x: np.exp(x)", 1), ("f = np.exp", 1)]
    cases += [("f = lambda x: x @ k", k) for k in (X[:3, :3].copy(), X[:3, :3].copy().T)]
    prints = [made(text, k=k) for text, k in cases]
    assert len(set(prints)) == len(cases)
    assert prints == [made(text, k=k) for text, k in cases]


@pytest.mark.parametrize(
    "text",
    [
        "f = lambda x: x * project.options.LIMIT",
        "f = (lambda held: lambda x: x * held.LIMIT)(project.options)",
        "def f(x):\n from project.options import LIMIT\n return x * LIMIT",
        "f = lambda x: x * f.limit; f.limit = project.options.LIMIT",
    ],
)
def test_values_in_the_users_modules_count(monkeypatch, text):
    project = types.ModuleType("project")
    project.options = types.ModuleType("project.options")
    monkeypatch.setitem(sys.modules, "project.options", project.options)
    prints = []
    for project.options.LIMIT in (1, 2, 1):
        exec(text, scope := {"__name__": "__main__", "project": project})
        prints.append(Fingerprints().of(scope["f"]))
    assert prints[0] == prints[2] != prints[1]


def test_damage_and_foreign_paths(interrupt, tmp_path):
    fit = functools.partial(lowdim.PCA().fit, "x.npy")
    interrupt(fit)
    for file in sorted((tmp_path / "c").iterdir()):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0x80
        file.write_bytes(content)
        with pytest.raises(ValueError, match=r"is damaged.*Delete it"):
            fit(checkpoint="c")
    with pytest.raises(ValueError, match="is a file"):
        fit(checkpoint="x.npy")
    os.mkdir("cache")
    np.savez(f"cache/{'a' * 32}.npz", X[:1])
    for folder in (".", "cache"):
        with pytest.raises(ValueError, match="not a checkpoint"):
            fit(checkpoint=folder)
    assert_array_equal(np.load("x.npy"), X)


def test_the_folder_stays_within_its_limit(tmp_path):
    source = lowdim.scan(X)
    plan = sweep.Plan(1, len(X))
    with lowdim.config(memory="1MiB"), checkpoint.checkpointing(tmp_path / "c", "test", {}):
        for i in range(9):
            sweep.fold(source, plan, lambda _, i=i: np.full(2**15, i), np.add, "test")
        assert 2**19 < sum(file.stat().st_size for file in (tmp_path / "c").iterdir()) < 2**20


def test_a_full_disk_keeps_the_earlier_progress(saves, interrupt, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fit = functools.partial(answer, TALL[1], "x.npy", None)
    interrupt(fit)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            fit(checkpoint="c")
    assert len(os.listdir("c")) == 2
    assert_array_equal(fit(checkpoint="c"), fit())
    assert saves[:4] == [1, 2, 3, 4]
