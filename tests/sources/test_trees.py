"""HDF5, Zarr and AnnData, and sparse `.npz`."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.sources.formats.pieces import Cursor
from tests.reference import sample, svd_pca
from tests.sources.checks import assert_reads, rows_of

X = sample(300, 12, "f4")
COUNTS = np.random.default_rng(0).poisson(0.3, (300, 12)).astype("f4")
COUNTS[100:180] = 0


def save_hdf5(folder, arrays, chunks=None):
    with h5py.File(folder / "x.h5", "w", userblock_size=512) as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, chunks=chunks, compression=chunks and "gzip")
    return folder / "x.h5"


def save_zarr(folder, arrays, chunks=None):
    group = zarr.open_group(folder / "x.zarr", mode="w")
    for key, array in arrays.items():
        group.create_array(key, data=array, chunks=chunks or "auto")
    return folder / "x.zarr"


both = pytest.mark.parametrize("save", [save_hdf5, save_zarr])


@given(st.integers(1, 9), st.lists(st.tuples(st.integers(0, 29), st.integers(1, 20))))
def test_a_cursor_cuts_any_range(size, ranges):
    values = np.arange(30)
    cursor = Cursor(lambda row: (row - row % size, values[row - row % size :][:size]))
    for start, count in ranges:
        assert_array_equal(cursor.take(start, min(start + count, 30)), values[start:][:count])


@both
@pytest.mark.parametrize("chunks", [None, (70, 5), (300, 2)])
def test_any_chunks(tmp_path, save, chunks):
    source = lowdim.scan(save(tmp_path, {"group/x": X}, chunks))
    assert source.shards[0].column_major == (chunks == (300, 2))
    assert_reads(source, X)


@both
@pytest.mark.parametrize("chunks", [(70, 2), (2, 40)])
def test_a_band_of_chunks_beyond_the_budget_is_unpacked(tmp_path, save, chunks):
    matrix = X if chunks[0] > 2 else X.T[:5]
    source = lowdim.scan(save(tmp_path, {"x": matrix}, chunks))
    with lowdim.config(memory=12_000):
        assert source.shards[0].reader_bytes <= 4000
        assert_reads(source, matrix)


def save_tensors(folder, arrays, chunks=None):
    safetensors.numpy.save_file(arrays, folder / "x.safetensors")
    return folder / "x.safetensors"


@pytest.mark.parametrize("save", [save_hdf5, save_zarr, save_tensors])
@pytest.mark.parametrize("chunks", [None, (70, 2, 3)])
def test_a_stack_of_images(tmp_path, save, chunks):
    path = save(tmp_path, {"images": X.reshape(-1, 3, 4)}, chunks)
    assert_reads(lowdim.scan(path, shape=(-1, 12)), X)
    for shape in None, (-1, 4), (299, 12):
        with pytest.raises(ValueError, match=r"shape=\(-1, 12\) makes a row"):
            lowdim.scan(path, shape=shape)


@pytest.mark.parametrize("save", [save_hdf5, save_zarr, save_tensors])
def test_labels_do_not_pass_for_the_images_beside_them(tmp_path, save):
    path = save(tmp_path, {"images": X.reshape(-1, 3, 4), "labels": X[:, :2].copy()})
    with pytest.raises(ValueError, match=r"pick one of \['images', 'labels'\]"):
        lowdim.scan(path)


def test_values_packed_as_xarray_and_netcdf_pack_them(tmp_path):
    stored = np.array([[2, -99], [4, 6], [-98, 0]], "i2")
    packing = {"scale_factor": 0.5, "add_offset": 1e9, "missing_value": -98}
    meant = np.array([[1, np.nan], [2, 3], [np.nan, 0]])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = stored
        file["x"].attrs.update({k: [v] for k, v in (packing | {"_FillValue": -99}).items()})
    marked = packing | {"_ARRAY_DIMENSIONS": ["a", "b"]}
    zarr.create_array(
        tmp_path / "2.zarr", data=stored, zarr_format=2, fill_value=-99, attributes=marked
    )
    for name in "x.h5", "2.zarr":
        assert_reads(lowdim.scan(tmp_path / name), meant + 1e9)
    floats = np.nan_to_num(meant, nan=-9999).astype("f4")
    zarr.create_array(tmp_path / "3.zarr", data=floats, attributes={"_FillValue": "AAAAAICHw8A="})
    assert_reads(lowdim.scan(tmp_path / "3.zarr"), meant)


def test_hdf5_that_needs_another_library_says_which(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (4, 4), "f4", compression=32015, allow_unknown_filter=True)
    with pytest.raises(ValueError, match=r"filter 32015.*hdf5plugin"):
        lowdim.scan(tmp_path / "x.h5")
    with h5py.File(save_hdf5(tmp_path, {"t/block0_values": X, "t/block1_values": X}), "a") as file:
        file["t"].attrs["pandas_type"] = "frame"
    with pytest.raises(ValueError, match="read_hdf"):
        lowdim.scan(tmp_path / "x.h5")


@pytest.mark.parametrize("dtype", ["f2", ">f8", "i1", "?"])
@pytest.mark.parametrize("chunks", [None, (70, 5)])
def test_hdf5_types(tmp_path, dtype, chunks):
    assert_reads(
        lowdim.scan(save_hdf5(tmp_path, {"x": sample(99, 6, dtype)}, chunks)), sample(99, 6, dtype)
    )


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {"shards": (200, 12)}])
def test_a_bare_zarr_array_and_our_own(tmp_path, options):
    zarr.create_array(tmp_path / "bare", data=X, chunks=(100, 6), **options)
    assert_reads(lowdim.scan(tmp_path / "bare"), X)
    pca = lowdim.PCA(2).fit(tmp_path / "bare")
    scores = pca.transform(tmp_path / "bare", out=tmp_path / "z.zarr")
    assert_array_equal(rows_of(lowdim.scan(scores)), pca.transform(X))


@both
def test_keys(tmp_path, save):
    path = save(tmp_path, {"a": X, "g/b": COUNTS, "y": X[:, 0]})
    for key in None, "c", "g":
        with pytest.raises(ValueError, match=r"\['a', 'g/b'\]"):
            lowdim.scan(path, key=key)
    with pytest.raises(ValueError, match="must be 2-D"):
        lowdim.scan(path, key="y")
    assert_array_equal(rows_of(lowdim.scan(path, key="/g/b")), COUNTS)


def test_changes_are_errors(tmp_path):
    source = lowdim.scan(save_zarr(tmp_path, {"x": X}, (70, 5)))
    (tmp_path / "x.zarr/x/c/2/1").unlink()
    with pytest.raises(OSError, match="changed after it was scanned"):
        rows_of(source)
    with lowdim.config(memory=2**18):
        blocks = lowdim.scan(save_hdf5(tmp_path, {"x": X}, (70, 12))).blocks(10)
        next(blocks)
        with open(tmp_path / "x.h5", "r+b") as file:
            file.truncate(6000)
        with pytest.raises(OSError, match="changed after it was scanned"):
            list(blocks)
    with pytest.raises(ValueError, match=r"x\.h5 cannot be read"):
        lowdim.scan(tmp_path / "x.h5")


def test_values_in_another_file_are_not_taken_for_zeros(tmp_path):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(tmp_path / "absent.h5", "x", (3, 2))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(ValueError, match="in other files"):
        lowdim.scan(tmp_path / "x.h5")


def cells(matrix):
    obs = pd.DataFrame(
        {"kind": pd.Categorical(["T", None, "β"] * 100), "age": pd.array([1, 2, None] * 100)},
        [f"cell{i}" for i in range(300)],
    )
    return anndata.AnnData(
        matrix, obs, pd.DataFrame(index=list("abcdefghijkl")), obsm={"e": X[:, :4]}
    )


@pytest.mark.filterwarnings("ignore:.*zarr v2:UserWarning")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("packing", [None, "gzip", "zarr"])
def test_anndata(tmp_path, form, packing):
    data, path = cells(form(COUNTS)), tmp_path / ("x.zarr" if packing == "zarr" else "x.h5ad")
    data.write_zarr(path) if packing == "zarr" else data.write_h5ad(path, compression=packing)
    source = lowdim.scan(path, labels=["kind", "age"])
    assert (source.column_names, source.is_sparse) == (list(data.var_names), form is not np.asarray)
    assert_reads(source, COUNTS)
    pca = lowdim.PCA(3).fit(source.map(np.log1p))
    assert_allclose(pca.explained_variance_, svd_pca(np.log1p(COUNTS))[0][:3], rtol=1e-5)
    scores = pd.read_parquet(pca.transform(source.map(np.log1p), out=tmp_path / "z.parquet"))
    assert list(scores["obs_names"]) == list(data.obs_names)
    assert list(scores["kind"].fillna("")[:3]) == ["T", "", "β"]
    assert_array_equal(scores["age"][:3], [1, 2, np.nan])
    assert_array_equal(rows_of(lowdim.scan(path, key="obsm/e")), X[:, :4])


@pytest.mark.parametrize(
    ("part", "value"), [("indices", 12), ("indices", -1), ("indptr", 10**6), ("indptr", -1)]
)
def test_bad_indices_are_refused(tmp_path, part, value):
    cells(scipy.sparse.csr_matrix(COUNTS)).write_h5ad(tmp_path / "x.h5ad")
    with h5py.File(tmp_path / "x.h5ad", "r+") as file:
        file["X"][part][200] = value
    with pytest.raises(ValueError, match=r"x\.h5ad\[X\].* malformed"):
        lowdim.PCA(2).fit(tmp_path / "x.h5ad")


@pytest.mark.parametrize("compressed", [False, True])
def test_sparse_npz(tmp_path, compressed):
    path = tmp_path / "x.npz"
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(COUNTS), compressed)
    assert_reads(lowdim.scan(path), COUNTS)
    repeated = scipy.sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3]), (2, 3))
    scipy.sparse.save_npz(path, repeated, compressed)
    ((_, rows),) = lowdim.scan(path).blocks(9, sparse=True)
    assert (list(rows.indices), list(rows.data)) == ([0, 2], [2, 5])
    scipy.sparse.save_npz(path, scipy.sparse.csr_array((4, 3)), compressed)
    assert_array_equal(rows_of(lowdim.scan(path)), np.zeros((4, 3)))
