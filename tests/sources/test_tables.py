"""Parquet and Arrow, as pyarrow, pandas, Polars and DuckDB write them."""

import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from tests.reference import sample
from tests.sources.checks import assert_reads, rows_of

X = sample(300, 7, "f4")
NAMES = [f"f.{j}" for j in range(7)]
IDS = [f"r{i}" for i in range(300)]


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, 70)


WRITERS = {
    "groups.parquet": lambda table, path: pq.write_table(table, path, row_group_size=70),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb.parquet": lambda table, path: duckdb.connect().from_arrow(table).write_parquet(path),
    "lz4.feather": lambda table, path: write_file(table, path, "lz4"),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "stream.arrow": write_stream,
}


def write_file(table, path, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(path, table.schema, options=options) as file:
        file.write_table(table, 70)


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def write(columns):
        path = str(tmp_path / request.param)
        WRITERS[request.param](pa.table(columns), path)
        return path

    return write


def test_a_column_for_each_feature(save):
    nested = [{"a": 1, "b": "x"}] * 300
    source = lowdim.scan(save({"f": nested, "id": IDS} | dict(zip(NAMES, X.T, strict=True))))
    assert (source.column_names, source.label_names) == (NAMES, ["f", "id"])
    assert source.dtype == "f4"
    assert_reads(source, X)
    assert list(source.read_labels()["id"]) == IDS


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 7)], ids=str)
def test_a_column_of_lists(save, kind):
    source = lowdim.scan(save({"id": np.arange(300), "v": pa.array(list(X), kind)}))
    assert_reads(source, X)
    assert_array_equal(source.read_labels()["id"], np.arange(300))


def test_choosing_the_matrix(save):
    path = save({"a": list(X), "b": list(X[:, :2]), "y": X[:, 0]})
    with pytest.raises(ValueError, match=r"2 matrices; pick one of \['a', 'b'\] with key"):
        lowdim.scan(path)
    assert_array_equal(rows_of(lowdim.scan(path, key="b")), X[:, :2])
    assert_array_equal(rows_of(lowdim.scan(path, columns=["y"])), X[:, :1])


@pytest.mark.parametrize("odd", [[1.0], None])
def test_a_list_of_another_length_is_placed(save, odd):
    with pytest.raises(ValueError, match=r"row 100 has [01] values in column 'v', but 2 were"):
        lowdim.PCA(1).fit(save({"v": [[1.0, 2.0]] * 100 + [odd]}))


def test_nulls_are_nan_whatever_the_type(save):
    path = save({"i": pa.array([1, None, 3], pa.int8()), "b": [True, False, None]})
    assert_array_equal(rows_of(lowdim.scan(path)), [[1, 1], [np.nan, 0], [3, np.nan]])
    with pytest.raises(ValueError, match=r"NaN in .*row 1, column 'i'"):
        lowdim.PCA(1).fit(path)
    path = save({"v": [[1, 2], [None, 4]]})
    assert_array_equal(rows_of(lowdim.scan(path)), [[1, 2], [np.nan, 4]])


def test_mixed_types(save):
    path = save({"d": [decimal.Decimal("1.25")], "i": [2**40 + 1], "f": np.float32([0.1])})
    assert_array_equal(rows_of(lowdim.scan(path)), [[1.25, 2**40 + 1, np.float32(0.1)]])


def test_a_damaged_or_changed_file_is_an_error(save):
    path = save(dict(zip(NAMES, X.T, strict=True)))
    blocks = lowdim.scan(path).blocks(10)
    next(blocks)
    with open(path, "r+b") as file:
        file.truncate(4000)
    with pytest.raises(OSError, match="changed after it was scanned"):
        list(blocks)
    with pytest.raises(ValueError, match="may be damaged"):
        lowdim.scan(path)


def test_float16_and_tensors(tmp_path):
    half, path = X.astype("f2"), tmp_path / "x.parquet"
    for columns in (
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(half)},
        dict(zip(NAMES, half.T, strict=True)),
    ):
        pq.write_table(pa.table(columns), path)
        assert lowdim.scan(path).dtype == "f2"
        assert_reads(lowdim.scan(path), half)


def test_an_index_and_named_labels_stay_labels_through_an_output(tmp_path):
    frame = pd.DataFrame(X, index=np.arange(300) ** 2, columns=NAMES).assign(year=2000)
    frame.to_parquet(tmp_path / "x.parquet")
    source = lowdim.scan(tmp_path / "x.parquet", labels="year")
    pca = lowdim.PCA(2).fit(source)
    scores = lowdim.scan(pca.transform(source, out=tmp_path / "z.parquet"))
    assert scores.label_names == ["year", "__index_level_0__"]
    assert_array_equal(scores.read_labels()["__index_level_0__"], frame.index)
    assert_array_equal(rows_of(scores), pca.transform(frame[NAMES[::-1]]))


def test_columns_too_many_for_the_budget_are_unpacked(save):
    wide = sample(300, 120, "f4")
    source = lowdim.scan(save({f"c{j}": column for j, column in enumerate(wide.T)}))
    with lowdim.config(memory=400_000):
        assert_array_equal(rows_of(source, start=5), wide[5:])


@pytest.mark.parametrize(("memory", "streams"), [("96MiB", True), ("16MiB", False)])
def test_long_pages_are_streamed_if_the_job_leaves_room(tmp_path, memory, streams):
    long = sample(52_000, 60, "f4")
    table = pa.table({f"c{j}": column for j, column in enumerate(long.T)})
    pq.write_table(table, tmp_path / "x.parquet", 25_000, compression="none")
    source = lowdim.scan(tmp_path / "x.parquet")
    copy = source.shards[0]._unpacked
    with lowdim.config(memory=memory, threads=2):
        assert source.room_wanted()
        assert_array_equal(source.select([7, *range(60)]).read(3, 900)[:, 1:], long[3:903])
        assert copy.is_empty
        found = lowdim.StreamingCovariance().fit(source).covariance_
    assert copy.is_empty == streams
    assert_allclose(found, np.cov(long.T, dtype=float), rtol=1e-5, atol=1e-6 * found.max())


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_frames_are_matched_by_name_and_come_back_as_frames(library):
    frame = library.DataFrame(dict(zip(NAMES, X.T, strict=True)) | {"id": IDS})
    pca = lowdim.PCA(2).fit(frame[NAMES]).set_output(transform=library.__name__)
    scores = pca.transform(frame[["id", *NAMES[::-1]]])
    assert (type(scores), list(scores.columns)) == (library.DataFrame, ["pca0", "pca1"])
    assert_array_equal(scores.to_numpy(), pca.transform(X).to_numpy())
    with pytest.raises(ValueError, match=r"yet now missing:\n- f\.0"):
        pca.transform(frame[NAMES[1:]])
    means = pca.mean_
    assert_allclose(pca.partial_fit(frame[NAMES[::-1]]).mean_, means)


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_lists_in_a_batch_larger_than_the_budget(tmp_path, compression):
    columns = {"text": [20 * name for name in IDS], "kind": IDS, "v": list(X)}
    frame = pl.from_arrow(pa.table(columns)).cast({"kind": pl.Categorical})
    frame[3:].write_ipc(tmp_path / "x.arrow", compression=compression)
    source = lowdim.scan(tmp_path / "x.arrow")
    assert source.shards[0]._lists_at
    with lowdim.config(memory=2**16):
        assert_reads(source, X[3:])


def test_isomap_matches_and_names_columns(tmp_path):
    frame = pd.DataFrame(X, columns=NAMES)
    isomap = lowdim.Isomap().fit(frame)
    written = lowdim.scan(isomap.transform(frame[NAMES[::-1]], out=tmp_path / "z.parquet"))
    assert written.column_names == ["isomap0", "isomap1"]
    assert_array_equal(rows_of(written), isomap.transform(frame))


def test_long_ids_beside_a_null_are_not_rounded(tmp_path):
    ids = [2**62 + 1, None, 3]
    pq.write_table(pa.table({"id": ids, "x": [1.0, 2, 3]}), tmp_path / "a.parquet", 2)
    assert list(lowdim.scan(tmp_path / "a.parquet", labels="id").read_labels()["id"]) == ids
