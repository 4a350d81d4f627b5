import datetime
import os
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from tests.reference import sample

X = sample(40_000, 30, "f4")


@pytest.fixture(scope="module")
def pca():
    return lowdim.PCA(4).fit(X)


def test_every_kind_of_output(pca, tmp_path):
    expected = pca.transform(X)
    mapped = np.lib.format.open_memmap(tmp_path / "m.npy", "w+", "f4", expected.shape, True)
    with lowdim.config(threads=3, memory="16MiB"):
        for out in (tmp_path / "z.npy", np.empty_like(expected), np.empty((4, len(X))).T, mapped):
            assert_allclose(pca.transform([X[:7], X[7:]], out=out), expected, atol=1e-5)
    assert_allclose(np.load(tmp_path / "m.npy"), expected, atol=1e-5)
    half = pca.transform(X, out=tmp_path / "h.npy", dtype="float16")
    assert_array_equal(half, expected.astype("f2"))
    rebuilt = pca.inverse_transform(tmp_path / "z.npy", out=tmp_path / "back.npy")
    errors = pca.reconstruction_error(X, out=tmp_path / "e.npy")
    assert_allclose(errors, ((X - rebuilt) ** 2).sum(axis=1), 1e-4)
    assert pca.transform(X[:0], out=tmp_path / "none.npy").shape == (0, 4)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e9, "overflows")])
def test_a_failure_leaves_the_earlier_output_and_no_draft(pca, tmp_path, value, message):
    (tmp_path / "z.npy").write_text("earlier")
    bad = X.copy()
    bad[-1, 3] = value
    with pytest.raises(ValueError, match=f"{message}.* row 39999, column 3"):
        pca.transform(bad, out=tmp_path / "z.npy", dtype="float16")
    assert os.listdir(tmp_path) == ["z.npy"]
    assert (tmp_path / "z.npy").read_text() == "earlier"


def test_an_output_never_replaces_an_input(pca, tmp_path):
    path = tmp_path / "X.npy"
    np.save(path, X)
    os.link(path, tmp_path / "alias.npy")
    for what in (path, np.load(path, mmap_mode="r")[5:]):
        for out in (path, tmp_path / "alias.npy"):
            with pytest.raises(ValueError, match="also an input"):
                pca.transform(what, out=out)
    with pytest.raises(ValueError, match="also an input"):
        lowdim.PCA(2).fit(path).save(path)
    with pytest.raises(ValueError, match="shares memory"):
        pca.transform(X, out=X[:, :4])
    assert_array_equal(np.load(path), X)


def test_bad_outputs_are_refused_before_any_work(pca, tmp_path, monkeypatch):
    unfitted = lowdim.PCA(2)
    for out, message in [
        (tmp_path / "z.xls", "end in .npy"),
        (tmp_path / "no" / "z.npy", "folder"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            unfitted.fit_transform(X * np.nan, out=out)
    with pytest.raises(ValueError, match="must have shape"):
        unfitted.fit_transform(X, out=np.empty((3, 2)))
    assert not hasattr(unfitted, "components_")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 8, 1))
    with pytest.raises(OSError, match="needs 625KiB"):
        pca.transform(X, out=tmp_path / "z.npy")


def test_a_files_result_must_fit_the_budget_or_go_to_a_file(pca, tmp_path):
    np.save(tmp_path / "z.npy", pca.transform(X))
    with lowdim.config(memory="3MiB"):
        with pytest.raises(MemoryError, match="Pass out="):
            pca.inverse_transform(tmp_path / "z.npy")
        assert pca.inverse_transform(tmp_path / "z.npy", out=tmp_path / "x.npy").shape == X.shape


def test_labels_keep_their_values_where_shards_differ_in_type(tmp_path):
    day, hour = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 5)
    cases = {  # the first shard's value, the second's, and what is written
        "same": ([1], [2], [1, 2]),
        "code": ([1], ["007"], ["1", "007"]),
        "empty": ([None], ["=a"], [None, "=a"]),
        "narrow": (pa.array([1], "int8"), [300], [1, 300]),
        "single": (pa.array([1], "float32"), [2.0**24 + 1], [1, 2**24 + 1]),
        "gap": ([1], [0.5], [1, 0.5]),
        "long": ([2**60 + 1], [0.5], [str(2**60 + 1), "0.5"]),
        "exact": ([Decimal("0.10000000000000000001")], [0.5], ["0.10000000000000000001", "0.5"]),
        "flag": ([True], [5], ["true", "5"]),
        "time": ([day], [hour], ["2020-01-02", "2020-01-02 05:00:00.000000"]),
    }
    for i in range(2):
        columns = {name: case[i] for name, case in cases.items()} | {"x": [2.0 * i]}
        pq.write_table(pa.table(columns), tmp_path / f"part{i}.parquet")
    source = lowdim.scan(tmp_path / "part*.parquet", labels=list(cases))
    model = lowdim.PCA().fit(source)
    found = pq.read_table(model.transform(source, out=tmp_path / "z.parquet")).to_pydict()
    assert found == {name: case[2] for name, case in cases.items()} | {"pca0": [-1, 1]}
    _, _, last = model.transform(source, out=tmp_path / "z.csv").read_text().splitlines()
    assert last.startswith("""2,"007","'=a",300,16777217,""")


def test_long_labels_are_read_and_written_a_little_at_a_time(pca, tmp_path):
    texts, rows = [f"{i:<4000}" for i in range(1500)], X[:1500]
    table = pa.table({"text": texts, "row": pa.FixedSizeListArray.from_arrays(rows.ravel(), 30)})
    pq.write_table(table, tmp_path / "x.parquet", write_batch_size=16)
    with lowdim.config(memory="32MiB"):
        source = lowdim.scan(tmp_path / "x.parquet")
        assert max(batch.nbytes for batch in source.label_batches()) < 2**20
        found = pq.ParquetFile(pca.transform(source, out=tmp_path / "z.parquet"))
    assert found.num_row_groups >= 3
    assert found.read()["text"].to_pylist() == texts
    assert_allclose(found.read()["pca0"], pca.transform(rows)[:, 0], atol=1e-5)
