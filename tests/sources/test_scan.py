import os
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lowdim
from lowdim import scan
from lowdim.sources.files import FileShard
from tests.reference import DATA, DTYPES, needs_data, sample
from tests.sources.checks import assert_reads, rows_of

X = sample(103, 7, "f4")


def read(source, block_rows=10):
    return np.vstack([rows.copy() for _, rows in source.blocks(block_rows)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_stored_form(tmp_path, dtype, byte_order, order):
    values = np.asarray(sample(103, 7, dtype), byte_order + dtype, order)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "plain.npz", y=np.arange(3), X=values)
    np.savez_compressed(tmp_path / "packed.npz", y=np.arange(3), X=values)
    (tmp_path / "a.bin").write_bytes(b"abc" + values.tobytes(order))
    raw = {"dtype": values.dtype, "shape": (-1, 7), "order": order, "offset": 3}
    forms = [(tmp_path / name, {}) for name in ("a.npy", "plain.npz", "packed.npz")]
    forms += [(tmp_path / "a.bin", raw), (np.load(tmp_path / "a.npy", mmap_mode="r"), {})]
    for what, options in forms:
        for columns in (slice(None), slice(2, 5), [6, 0, -2], np.arange(7) % 2 == 0):
            source = scan(what, columns=columns, **options)
            assert source.dtype == np.dtype(dtype)
            assert_array_equal(read(source), values[:, columns])


@given(st.lists(st.integers(0, 103), max_size=5), st.integers(1, 50), st.integers(0, 102))
def test_uneven_shards_read_as_one(cuts, block_rows, start):
    blocks = list(scan(np.split(X, sorted(cuts))).blocks(block_rows, start))
    assert_array_equal(np.vstack([rows for _, rows in blocks]), X[start:])
    assert all((X[first] == rows[0]).all() for first, rows in blocks)


def test_globs_are_in_natural_order_and_lists_as_given(tmp_path):
    for number, part in [(10, X[50:].astype("f8")), (2, X[:50])]:
        np.save(tmp_path / f"part{number}.npy", part)
    assert_array_equal(read(scan(tmp_path / "part*.npy")), X)
    assert_array_equal(read(scan([tmp_path / "part10.npy", X[:1]])), np.vstack([X[50:], X[:1]]))
    np.save(tmp_path / "part3.npy", X[:, :6])
    with pytest.raises(ValueError, match=r"part3\.npy has 6 columns"):
        scan(tmp_path / "part*.npy")


def test_a_name_that_looks_like_a_glob_and_a_stack_of_images(tmp_path):
    np.save(tmp_path / "run[1].npy", X[:, :6].reshape(-1, 2, 3))
    with pytest.raises(ValueError, match="must be 2-D"):
        scan(tmp_path / "run[1].npy")
    assert_array_equal(read(scan(tmp_path / "run[1].npy", shape=(-1, 6))), X[:, :6])


def test_a_shape_that_would_cut_rows_differently_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", X[:16])
    with pytest.raises(ValueError, match="rows are not 8 wide"):
        scan(tmp_path / "a.npy", shape=(-1, 8))


def test_an_npz_is_checked_and_may_hold_labels(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.tile(X, (9, 1)), labels=np.array(["a", None]))
    assert len(read(scan(tmp_path / "a.npz"))) == 9 * len(X)
    with open(tmp_path / "a.npz", "r+b") as file:
        file.seek(20_000)
        file.write(b"??")
    with pytest.raises(ValueError, match="CRC"):
        read(scan(tmp_path / "a.npz"))


def test_any_sliceable_object():
    class Table:
        shape, dtype = X.shape, X.dtype

        def __getitem__(self, rows):
            return X[rows].tolist()

    assert_array_equal(read(scan(Table())), X)


def test_frames():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False], "d": ["x", "y"]})
    with pytest.raises(ValueError, match="column 'd' of X is not numeric"):
        scan(frame)
    source = scan(frame, columns=["c", "a"])
    assert source.column_names == ["c", "a"]
    assert_array_equal(read(source), [[1, 1], [0, 2]])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([4, None, 6]),
        pd.array([4, None, 6], "Int8"),
        pd.arrays.SparseArray([4, np.nan, 6]),
    ],
)
def test_pandas_never_chooses_a_common_type(column):
    """It would cast a gap among categories to an integer, and warn of unlike sparse columns."""
    for other in [1, 0, 3], pd.arrays.SparseArray([True, False, True]), column:
        frame = pd.DataFrame({"a": column, "b": other})
        assert_array_equal(read(scan(frame)), np.c_[[4, np.nan, 6], frame["b"].astype(float)])


def test_changes_in_a_copy_on_write_map_count_and_survive(tmp_path):
    np.save(tmp_path / "a.npy", X)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="c")
    mapped[5] = 99
    assert (read(scan(mapped))[5] == 99).all()
    assert (mapped[5] == 99).all()


def test_wrong_sizes_give_expected_and_actual_bytes(tmp_path):
    np.ones((10, 7)).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"should have 576 bytes .* but has 560"):
        scan(tmp_path / "a.bin", dtype="f8", shape=(-1, 8))
    np.save(tmp_path / "a.npy", X)
    os.truncate(tmp_path / "a.npy", 1000)
    with pytest.raises(
        ValueError, match=r"a\.npy should have 3,012 bytes .* has 1,000: .*truncated"
    ):
        scan(tmp_path / "a.npy")


def test_a_file_that_changes_is_an_error(tmp_path):
    np.save(tmp_path / "a.npy", X)
    source = scan(tmp_path / "a.npy")
    blocks = source.blocks(10)
    next(blocks)
    os.truncate(tmp_path / "a.npy", 500)
    with pytest.raises(OSError, match="shrank"):
        list(blocks)
    with pytest.raises(OSError, match="changed after it was scanned"):
        read(source)


def test_pickles_are_never_loaded(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.array([[{}]]), allow_pickle=True)
    monkeypatch.delattr(pickle, "load")
    with pytest.raises(ValueError, match="pickled"):
        scan(tmp_path / "a.npy")


@needs_data
def test_numpys_own_pickled_files_are_refused():
    paths = list((DATA / "formats").glob("*objarr*"))
    assert paths
    for path in paths:
        with pytest.raises(ValueError, match="pickled"):
            scan(path)


def test_unclear_requests_name_the_remedy(tmp_path):
    np.savez(tmp_path / "two.npz", train=X, test=X[:5])
    (tmp_path / "a.bin").write_bytes(bytes(80))
    (tmp_path / "a.npz").write_bytes(bytes(80))
    assert len(scan(tmp_path / "two.npz", key="test")) == 5
    for what, options, message in [
        (tmp_path / "two.npz", {}, r"pick one of \['train', 'test'\]"),
        (tmp_path / "two.npz", {"key": "x"}, "no matrix 'x'"),
        (tmp_path / "a.npz", {}, "not an .npz"),
        (tmp_path / "a.bin", {}, "give its dtype and shape"),
        (tmp_path / "none*.npy", {}, "No file matches"),
        (tmp_path, {}, "is a folder"),
        (X, {"columns": [7]}, "no column 7"),
        (X, {"dtype": "f8"}, "are for files"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            scan(what, **options)


def test_a_nan_is_placed_in_its_own_file_and_column(tmp_path):
    bad = X.copy()
    bad[-1, 5] = np.nan
    np.save(tmp_path / "1.npy", X), np.save(tmp_path / "2.npy", bad)
    with pytest.raises(ValueError, match=r"NaN in .*2\.npy, row 102, column 5"):
        lowdim.PCA().fit(scan(tmp_path / "*.npy", columns=[5, 1]))


def test_more_than_two_to_the_31_elements(tmp_path):
    rows = 2**25 + 1
    with open(tmp_path / "holes.bin", "wb") as file:
        file.seek(rows * 64 - 1)
        file.write(b"\xc8")
    mapped = np.memmap(tmp_path / "holes.bin", "u1", "c", shape=(rows, 64))
    for what in (scan(tmp_path / "holes.bin", dtype="u1", shape=(-1, 64)), mapped):
        np.testing.assert_allclose(lowdim.PCA(1).fit(what).explained_variance_, 200**2 / rows)


@pytest.mark.parametrize(("shape", "most_reads"), [((900, 30), 1), ((300, 500), 15)])
def test_short_columns_are_read_many_at_a_time(tmp_path, monkeypatch, shape, most_reads):
    values = np.asfortranarray(np.random.default_rng(0).normal(size=shape))
    np.save(tmp_path / "x.npy", values)
    source, reads, read = lowdim.scan(tmp_path / "x.npy"), [], FileShard._read
    monkeypatch.setattr(FileShard, "_read", lambda *args: reads.append(read(*args)))
    assert_array_equal(rows_of(source, 120), values)
    assert len(reads) <= most_reads
    shuffled = np.random.default_rng(0).integers(3, shape[1], shape[1])
    assert_array_equal(rows_of(source.select(shuffled), 120), values[:, shuffled])
    assert_reads(source, values)
