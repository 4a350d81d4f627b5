import _thread
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import lowdim
from tests.reference import sample

X = sample(60_000, 50, "f4")


def fit(_=None):
    with lowdim.config(threads=2):
        return lowdim.PCA(3).fit(X).components_.tobytes()


def test_concurrent_fits_agree_and_leave_blas_as_found():
    expected, before = fit(), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fit, range(8))) == {expected}
    assert threadpoolctl.threadpool_info() == before


def test_threads_can_transform_at_once_after_partial_fit():
    pca = lowdim.PCA(3).fit(X[:100]).partial_fit(X[100])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: pca.transform(X[i : i + 50]), range(200)))
    assert pca.n_samples_ == 101
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, pca.transform(X[i : i + 50]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits(python):
    script = """
        import multiprocessing, numpy as np, lowdim
        X = np.random.default_rng(0).normal(size=(60_000, 50))
        def fit(_): return lowdim.PCA(3).fit(X).components_.tobytes()
        expected = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(fit, range(2)).get(120) == [expected] * 2)
    """
    assert python(script) == "True\n"


def test_ctrl_c_stops_every_thread_at_its_next_block():
    class Endless:
        shape, dtype = (10**12, 50), X.dtype

        def __getitem__(self, rows):
            if rows.start and threading.current_thread() is threading.main_thread():
                _thread.interrupt_main()
            return X[: rows.stop - rows.start]

    stream, threads = lowdim.StreamingCovariance(), threading.active_count()
    with lowdim.config(threads=3), pytest.raises(KeyboardInterrupt):
        stream.fit(Endless())
    assert threading.active_count() <= threads
    assert not hasattr(stream, "mean_")
