"""Each format written by its own library, with default settings, and read back whole by it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from .workloads import factor_data


def _counts(X):
    return scipy.sparse.csr_matrix(np.where(X > 1.8, np.rint(4 * X), 0))


def _table(X):
    import pyarrow as pa

    return pa.table({f"x{j}": column for j, column in enumerate(np.asfortranarray(X).T)})


def _lists(X):
    import pyarrow as pa

    return pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


def _write_parquet(path, table):
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, path)


def _read_parquet(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path)


def _write_arrow(path, table):
    import pyarrow as pa

    options = pa.ipc.IpcWriteOptions(compression="lz4")  # as Feather has it
    with pa.ipc.new_file(path, table.schema, options=options) as file:
        file.write_table(table, 2**16)


def _read_arrow(path):
    import pyarrow as pa

    with pa.OSFile(path) as file:
        return pa.ipc.open_file(file).read_all()


def _write_text(path, X):
    import duckdb

    duckdb.connect().from_arrow(_table(X)).write_csv(path)


def _read_text(path):
    import duckdb

    return duckdb.connect().read_csv(path).to_arrow_table()


def _write_hdf5(path, X, **options):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=X, **options)


def _read_hdf5(path):
    import h5py

    with h5py.File(path) as file:
        return file["x"][:]


def _write_h5ad(path, X):
    import anndata

    anndata.AnnData(X).write_h5ad(path, compression="gzip")


def _read_h5ad(path):
    import anndata

    return anndata.read_h5ad(path)


def _write_zarr(path, X):
    import zarr

    zarr.create_array(path, data=X)


def _read_zarr(path):
    import zarr

    return zarr.open_array(path, mode="r")[:]


def _write_safetensors(path, X):
    import safetensors.numpy

    safetensors.numpy.save_file({"x": X}, path)


def _read_safetensors(path):
    import safetensors.numpy

    return safetensors.numpy.load_file(path)


def _write_fvecs(path, X):
    lengths = np.full((len(X), 1), X.shape[1], np.int32)
    np.hstack([lengths.view(np.float32), X]).tofile(path)


def _write_bed(path, X):
    import bed_reader

    bed_reader.to_bed(path, X)


def _read_bed(path):
    import bed_reader

    return bed_reader.open_bed(path).read(dtype="int8")


class Format(NamedTuple):
    write: Callable
    read: Callable
    matrix: Callable = np.asarray  # what the file holds, made from float32 factor data
    cells: int = 2**27  # at full size


FORMATS = {
    "columns.parquet": Format(lambda path, X: _write_parquet(path, _table(X)), _read_parquet),
    "lists.parquet": Format(lambda path, X: _write_parquet(path, _lists(X)), _read_parquet),
    "columns.arrow": Format(lambda path, X: _write_arrow(path, _table(X)), _read_arrow),
    "lists.arrow": Format(lambda path, X: _write_arrow(path, _lists(X)), _read_arrow),
    "plain.csv": Format(_write_text, _read_text, lambda X: X.astype("f8").round(6), 2**25),
    "packed.csv.gz": Format(_write_text, _read_text, lambda X: X.astype("f8").round(6), 2**25),
    "plain.h5": Format(_write_hdf5, _read_hdf5),
    "gzip.h5": Format(lambda path, X: _write_hdf5(path, X, compression="gzip"), _read_hdf5),
    "csr.h5ad": Format(_write_h5ad, _read_h5ad, _counts),
    "zstd.zarr": Format(_write_zarr, _read_zarr),
    "plain.npz": Format(np.savez, lambda path: np.load(path)["arr_0"]),
    "csr.npz": Format(scipy.sparse.save_npz, scipy.sparse.load_npz, _counts),
    "plain.safetensors": Format(_write_safetensors, _read_safetensors),
    "plain.fvecs": Format(_write_fvecs, lambda path: np.fromfile(path, np.float32)),
    "plink.bed": Format(_write_bed, _read_bed, lambda X: np.clip(X, 0, 2).astype("i1")),
}
WIDTH = 128


def write_file(name, path, size):
    """Returns the matrix that was written."""
    form = FORMATS[name]
    X = form.matrix(factor_data(max(int(form.cells * size) // WIDTH, 1000), WIDTH, "float32"))
    form.write(str(path), X)
    return X
