import os

import pytest

from lowdim.passes import sweep


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Two worker processes of one thread each, on loopback."""
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # it depends on timing
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("workers"),
            env={"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_arrays_stay_on_dask(monkeypatch):
    monkeypatch.setattr("lowdim.sources.dask_shards.SMALL_BYTES", 0)


@pytest.fixture
def short_stretches(monkeypatch):
    """Small inputs take many rounds, and each is saved."""
    monkeypatch.setattr(sweep, "_STRETCH_BYTES", 2**16)
    monkeypatch.setattr(sweep, "_WORK_A_RESULT_BYTE", 0)
    monkeypatch.setattr("lowdim.passes.checkpoint._PAUSE", 0)
