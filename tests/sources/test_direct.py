import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowdim
from lowdim.sources import direct
from tests.reference import sample

pytestmark = pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="needs O_DIRECT")


@pytest.fixture
def path(tmp_path, monkeypatch):
    np.save(path := tmp_path / "rows.npy", sample(30_011, 13, "f4"))
    if not (file := direct.open_direct(path)):
        pytest.skip("this file system does not allow O_DIRECT")
    file.close()
    monkeypatch.setattr(direct, "physical_memory", lambda: 10**6)
    return path


@pytest.mark.parametrize("block_rows", [7, 1000, 5000])
def test_a_file_larger_than_memory_gives_the_same_rows(path, block_rows):
    with lowdim.config(memory="4MiB"):
        source = lowdim.scan(path, columns=[5, 2])
    assert source.shards[0].reader_bytes
    blocks = [rows.copy() for _, rows in source.blocks(block_rows, 3)]
    assert_array_equal(np.vstack(blocks), np.load(path)[3:, [5, 2]])


def test_one_that_shrinks_is_an_error(path):
    with lowdim.config(memory="4MiB"):
        blocks = lowdim.scan(path).blocks(100)
    next(blocks)
    os.truncate(path, 1_000_001)
    with pytest.raises(OSError, match=r"rows\.npy shrank"):
        list(blocks)
