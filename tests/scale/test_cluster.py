"""A real cluster of two worker processes."""

import json
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import lowdim
from benchmarks.clusters import spread
from lowdim._config import settings
from lowdim.cli import main
from lowdim.passes.sweep import Cost, fold, plan_sweep
from tests.reference import sample, svd_pca, with_singular_values
from tests.scale.models import SLABS, TALL, WEIGHTS, WIDE, WIDE_X, WIDE_Y, X, Y, answer, name

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture
def few_tasks(monkeypatch):
    """Scheduling is most of what these small fits cost."""
    monkeypatch.setattr("lowdim.passes.cluster.FEWEST_TASKS", 3)


def save_shards(folder, rows, count=3):
    folder.mkdir(exist_ok=True)
    for i, part in enumerate(np.array_split(rows, count)):
        np.save(folder / f"part{i}.npy", part)
    return str(folder / "part*.npy")


def run_fold(source, lane):
    return fold(source, plan_sweep(source, Cost(1), "A test"), lane, np.append, "test")


def bytes_fetched(client):
    """By all workers from one another, so far."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@pytest.mark.usefixtures("few_tasks")
@pytest.mark.parametrize("case", [TALL[i] for i in (0, 1, 3, 4, 6, 7)], ids=name)
def test_tall_files_and_arrays(client, tmp_path, case):
    expected = answer(case, X, Y)
    with lowdim.config(client=client):
        assert_allclose(answer(case, save_shards(tmp_path, X), Y), expected, atol=1e-10)
        lazy = da.from_array(X, (2500, 7)), da.from_array(Y, 4000)
        assert_allclose(answer(case, *lazy), expected, atol=1e-10)


@pytest.mark.usefixtures("few_tasks")
@pytest.mark.parametrize("case", WIDE[:-1], ids=name)
def test_wide_files_and_arrays(client, tmp_path, case):
    expected = answer(case, WIDE_X, WIDE_Y)
    with lowdim.config(client=client):
        for data in (save_shards(tmp_path, WIDE_X), da.from_array(WIDE_X, (40, 250))):
            assert_allclose(answer(case, data, WIDE_Y), expected, atol=1e-8)


@pytest.mark.usefixtures("few_tasks")
def test_passes_over_slabs(client, tmp_path):
    np.save(tmp_path / "x.npy", SLABS)
    with lowdim.config(client=client):
        found = answer(WIDE[3], tmp_path / "x.npy", WIDE_Y)
    assert_allclose(found, answer(WIDE[3], SLABS, WIDE_Y), atol=1e-8)


@pytest.mark.usefixtures("few_tasks")
@pytest.mark.parametrize("solver", ["gram", "lanczos"])
def test_wide_rows_with_missing_values(client, tmp_path, solver):
    rows = 10 * WIDE_X[:, :1] * WIDE_X[:1] + WIDE_X
    holes = np.random.default_rng(0).random(rows.shape) < 0.05
    holes[:40, 7] = True  # whole shards and chunks have no value here
    rows[holes] = np.nan
    whole = np.where(holes, np.nanmean(rows, axis=0), rows)
    pca = lowdim.PCA(1, solver=solver, missing="mean")
    with lowdim.config(client=client):
        for data in (save_shards(tmp_path, rows), da.from_array(rows, (40, 250))):
            assert_allclose(pca.fit(data).explained_variance_, svd_pca(whole)[0][:1], 1e-9)
            assert_allclose(pca.mean_, whole.mean(axis=0), atol=1e-12)


def test_the_default_client_serves_persisted_arrays_and_frames(client):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=Y, w=WEIGHTS)
    with dask.config.set(scheduler=client):
        array, lazy = da.from_array(X, (1000, 12)).persist(), dd.from_pandas(frame, 3).persist()
        model = lowdim.Ridge().fit(array, lazy.y, lazy.w)
        assert_allclose(model.coef_, lowdim.Ridge().fit(X, Y, WEIGHTS).coef_, atol=1e-11)
        assert_allclose(model.predict(array).compute(), model.predict(X), atol=1e-11)


@pytest.mark.usefixtures("few_tasks")
def test_a_rotated_pass_is_as_accurate_on_workers(client, tmp_path):
    rows = with_singular_values(3000, np.logspace(0, -5, 10))
    with lowdim.config(client=client):
        pca = lowdim.PCA().fit(save_shards(tmp_path, rows))
    assert pca.n_passes_ > 1
    assert_allclose(pca.explained_variance_, svd_pca(rows)[0], rtol=1e-9)


def test_lanes_run_in_order_on_workers_with_one_thread_each(client, tmp_path):
    def lane(blocks):
        first, _ = next(blocks)
        blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return np.array([first, os.getpid(), settings().thread_count(), blas])

    with lowdim.config(client=client, threads=8):
        found = run_fold(lowdim.scan(save_shards(tmp_path, X)), lane).reshape(-1, 4)
        here = run_fold(lowdim.scan(X), lane)
    assert list(found[:, 0]) == list(range(0, 6000, 500))
    assert set(found[:, 1]) == set(client.run(os.getpid).values())
    assert (found[:, 2:] == 1).all()
    assert here[1] == os.getpid()


def test_the_bytes_moved_do_not_grow_with_the_rows(client, tmp_path):
    summary = lowdim.StreamingCovariance().fit(X)._state()["moments"].nbytes
    for rows in (X, np.tile(X, (100, 1))):
        files = save_shards(tmp_path / str(len(rows)), rows)
        before = bytes_fetched(client)
        with lowdim.config(client=client):
            assert lowdim.StreamingCovariance().fit(files).n_samples_seen_ == len(rows)
        assert 0 < bytes_fetched(client) - before < 12 * summary


def test_chunks_and_their_targets_stay_where_they_are(client):
    rows = spread(client, np.tile(X, (100, 1)), 4)
    before = bytes_fetched(client)
    with lowdim.config(client=client):
        lowdim.Ridge().fit(rows, 0)
        lowdim.PCA(2).fit(rows, sample_weight=abs(rows[:, 0]))
    assert bytes_fetched(client) - before < 8 * len(rows) / 4


def test_a_large_argument_reaches_each_worker_once(client, tmp_path):
    large = np.arange(1.5e6)
    before = bytes_fetched(client)
    with lowdim.config(client=client):
        found = run_fold(lowdim.scan(save_shards(tmp_path, X)), lambda _: large[-1:])
    assert list(found) == [large[-1]] * 12
    assert bytes_fetched(client) - before < 1.1 * large.nbytes


def test_errors_come_back_from_workers(client, tmp_path):
    rows = X.copy()
    rows[4321, 9] = np.inf
    source = lowdim.scan(save_shards(tmp_path, rows))
    with lowdim.config(client=client):
        with pytest.raises(ValueError, match=r"infinity in .*part2.npy, row 321, column 9"):
            lowdim.StreamingCovariance().fit(source)
        np.save(tmp_path / "part2.npy", rows[:5])
        with pytest.raises(OSError, match=r"part2.npy changed"):
            lowdim.StreamingCovariance().fit(source)
    with pytest.raises(ValueError, match="client must be"):
        lowdim.set_config(client="tcp://127.0.0.1:1")


@pytest.mark.usefixtures("few_tasks")
def test_other_formats(client, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x")
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1000)
    frame.to_csv(tmp_path / "a.csv", index=False)
    np.savez_compressed(tmp_path / "a.npz", X)
    with lowdim.config(client=client):
        for path in tmp_path.iterdir():
            assert_allclose(lowdim.StreamingCovariance().fit(path).mean_, X.mean(axis=0))


def test_a_checkpoint_spares_workers_the_finished_rounds(client, tmp_path, short_stretches):
    stop, log = tmp_path / "stop", tmp_path / "log"
    rows = np.column_stack([np.arange(40_000.0), sample(40_000, 7)])

    def watched(block):
        if block[0, 0] >= 39_000 and stop.exists():
            raise OSError("the link is down")
        with log.open("a") as file:
            print(block[0, 0], file=file)
        return block

    source = lowdim.scan(save_shards(tmp_path, rows)).map(watched)
    with lowdim.config(client=client):
        expected = lowdim.StreamingCovariance().fit(source).covariance_
        stop.touch()
        with pytest.raises(OSError, match="link"):
            lowdim.StreamingCovariance().fit(source, checkpoint=tmp_path / "c")
        stop.unlink()
        log.unlink()
        resumed = lowdim.StreamingCovariance().fit(source, checkpoint=tmp_path / "c")
    assert_array_equal(resumed.covariance_, expected)
    assert len(np.loadtxt(log)) < 20


def test_the_command_line(client, tmp_path, capsys):
    words = ["pca", save_shards(tmp_path, X), "-k", "2", "--model", str(tmp_path / "m.npz")]
    words += ["--scheduler", client.scheduler.address, "--checkpoint", str(tmp_path / "c")]
    done = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= done + 12
    assert_allclose(lowdim.load(tmp_path / "m.npz").explained_variance_, svd_pca(X)[0][:2])


def test_a_malformed_address_starts_no_client(monkeypatch, tmp_path, capsys):
    monkeypatch.delattr("distributed.Client")
    assert main(["pca", save_shards(tmp_path, X), "--scheduler", "nonsense://x"]) == 1
    assert "unknown address scheme" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_worker_changes_no_bit(client, tmp_path):
    """Last, since the worker's successor starts cold."""
    armed, caller = tmp_path / "armed", os.getpid()

    def deadly(block):
        if os.getpid() != caller and (block == X[4700]).all(axis=1).any() and armed.exists():
            armed.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    source = lowdim.scan(save_shards(tmp_path, X)).map(deadly)
    with lowdim.config(client=client):
        expected = lowdim.LassoCV(cv=3, alphas=5).fit(source, Y)
        armed.touch()
        found = lowdim.LassoCV(cv=3, alphas=5).fit(source, Y)
    assert not armed.exists()
    assert_array_equal(found.mse_path_, expected.mse_path_)
    assert_array_equal(found.coef_, expected.coef_)
