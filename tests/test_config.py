from concurrent.futures import ThreadPoolExecutor

import pytest

import lowdim
from lowdim._config import format_bytes, settings
from tests.reference import sample


@pytest.mark.parametrize(
    ("text", "size"), [("256MiB", 2**28), ("1.5 gb", 1_500_000_000), ("2G", 2**31), (1e6, 10**6)]
)
def test_sizes(text, size):
    with lowdim.config(memory=text):
        assert settings().memory == size
    with lowdim.config(memory=format_bytes(size)):
        assert size <= settings().memory < 1.05 * size


@pytest.mark.parametrize(
    "bad", [{"memory": "lots"}, {"memory": 0}, {"threads": 0}, {"progress": "x"}]
)
def test_bad_settings(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        lowdim.set_config(**bad)


def test_blocks_nest_and_belong_to_their_thread(monkeypatch):
    monkeypatch.setattr("lowdim._config._defaults", settings())
    lowdim.set_config(memory=5000)
    with lowdim.config(threads=7), lowdim.config(memory=999), ThreadPoolExecutor(1) as pool:
        assert (settings().threads, settings().memory) == (7, 999)
        assert pool.submit(settings).result().memory == 5000
    assert (settings().threads, settings().memory) == (None, 5000)


def test_progress_is_drawn_when_asked_and_not_into_a_pipe(capsys):
    lowdim.PCA().fit(sample(100, 3))
    assert capsys.readouterr().err == ""
    with lowdim.config(progress=True):
        lowdim.PCA().fit(sample(100, 3))
    assert "100%" in capsys.readouterr().err
