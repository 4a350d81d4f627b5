"""fsspec URLs, against an S3 server on loopback."""

import io
import os
import pickle
import traceback

import anndata
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse
import zarr
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.cli import main
from lowdim.sources.remote import without_secrets
from tests.reference import sample

X = sample(300, 4, "f4")
SECRET = "a-dummy-secret"
NO_LOOK_UPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def options():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in NO_LOOK_UPS.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "dummy", "secret": SECRET, "endpoint_url": endpoint}
        options["client_kwargs"] = {"region_name": "eu-west-1"}
        patch.setitem(fsspec.config.conf, "s3", options)
        fsspec.filesystem("s3").mkdir("data")
        yield options
        server.stop()


@pytest.fixture
def upload(options, tmp_path):
    """Copies the test's folder to the store, and returns its URL."""

    def run():
        store = fsspec.filesystem("s3")
        for file in filter(os.path.isfile, tmp_path.rglob("*")):
            store.pipe(f"data/{file.relative_to(tmp_path.parent).as_posix()}", file.read_bytes())
        return f"s3://data/{tmp_path.name}"

    return run


def values(source):
    return source.read(0, len(source))


def test_globs_layouts_and_models(upload, tmp_path):
    for i, part in zip([1, 2, 10], np.split(X, 3), strict=True):
        np.save(tmp_path / f"part{i}.npy", part if i != 2 else np.asfortranarray(part))
    np.save(tmp_path / "y.npy", X[:, 0] ** 2)
    X.tofile(tmp_path / "x.bin")
    local = lowdim.Ridge().fit(tmp_path / "part*.npy", tmp_path / "y.npy")
    local.save(tmp_path / "model.npz")
    url = upload()
    assert_array_equal(values(lowdim.scan(f"{url}/x.bin", dtype="f4", shape=(-1, 4))), X)
    remote = lowdim.Ridge().fit(f"{url}/part*.npy", f"{url}/y.npy", checkpoint=tmp_path / "c")
    assert_array_equal(remote.coef_, local.coef_)
    assert_array_equal(lowdim.load(f"{url}/model.npz").coef_, local.coef_)
    assert SECRET.encode() not in pickle.dumps(remote)
    assert_array_equal(values(lowdim.scan(f"file://{tmp_path}/part*.npy")), X)
    assert main(["pca", f"{url}/part*.npy", "--scores", str(tmp_path / "z.npy")]) == 0
    assert main(["info", f"{url}/part*.npy"]) == 0
    assert_allclose(np.load(tmp_path / "z.npy"), lowdim.PCA().fit_transform(X), atol=1e-4)


def test_every_format(upload, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(tag="t")
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=100)
    frame.to_feather(tmp_path / "x.arrow")
    frame.to_csv(tmp_path / "x.csv.gz", index=False)
    np.savez(tmp_path / "x.npz", X)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_array(X))
    safetensors.numpy.save_file({"x": X}, tmp_path / "x.safetensors")
    np.column_stack([np.full(300, 4, "i4").view("f4"), X]).tofile(tmp_path / "x.fvecs")
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(200, 4))
    anndata.AnnData(scipy.sparse.csr_matrix(X)).write_h5ad(tmp_path / "x.h5ad")
    for name, chunks in [("plain.h5", None), ("chunked.h5", (100, 4))]:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=X, chunks=chunks)
    (tmp_path / "x.bed").write_bytes(b"\x6c\x1b\x01\xe0\x0b")
    names = os.listdir(tmp_path)
    (tmp_path / "x.fam").write_text("f i 0 0 0 0\n" * 4)
    (tmp_path / "x.bim").write_text("1 u 0 1 A C\n1 v 0 2 A C\n")
    url = upload()
    for name in names:
        remote, local = lowdim.scan(f"{url}/{name}"), lowdim.scan(tmp_path / name)
        assert_array_equal(values(remote), values(local), err_msg=name)
        assert remote.column_names == local.column_names
        np.testing.assert_equal(remote.read_labels(), local.read_labels())


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_rows_added_to_a_zarr_group_after_it_was_consolidated(upload, tmp_path):
    array = zarr.open_group(tmp_path / "x.zarr").create_array("X", data=X[:100])
    zarr.consolidate_metadata(tmp_path / "x.zarr")
    array.append(X[100:])
    assert_array_equal(values(lowdim.scan(f"{upload()}/x.zarr")), X)


def test_workers_read_the_store(client, upload, options, tmp_path):
    np.save(tmp_path / "x.npy", X)
    client.run(lambda: os.environ.update(NO_LOOK_UPS))
    source = lowdim.scan(f"{upload()}/x.npy", storage_options=options)
    with lowdim.config(client=client):
        assert_allclose(lowdim.StreamingCovariance().fit(source).mean_, X.mean(0, "f8"))


def test_errors_never_quote_a_signed_address(monkeypatch, capsys):
    url, content = f"http://me:{SECRET}@127.0.0.1/x.npy?signature={SECRET}", io.BytesIO()
    np.save(content, X)

    class Store(fsspec.AbstractFileSystem):
        protocol, cachable, failure = "http", False, None
        _strip_protocol = classmethod(lambda _, path: path)

        def info(self, path):
            if self.failure:
                raise self.failure(path)
            return {"type": "file", "size": content.tell()}

        def cat_file(self, path, start, end):
            return content.getvalue()[start:end]

        def du(self, path):
            raise RuntimeError(path)

    monkeypatch.setattr("fsspec.core.url_to_fs", lambda url: (Store(), url))
    assert main(["info", url]) == 1
    assert capsys.readouterr().err == "lowdim: cannot read http://127.0.0.1/x.npy: RuntimeError\n"
    source = lowdim.scan(url)
    for Store.failure in (FileNotFoundError, RuntimeError):
        for fit in (lambda: lowdim.PCA().fit(source), lambda: lowdim.Ridge().fit(X, url)):
            with pytest.raises((OSError, ValueError), match=r"http://127.0.0.1/x.npy") as raised:
                fit()
            assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_errors(upload, tmp_path):
    def write(rows):
        np.save(tmp_path / "x.npy", rows)
        zarr.create_array(tmp_path / "x.zarr", data=rows, overwrite=True)
        return upload()

    url = write(X)
    sources = [lowdim.scan(f"{url}/x.{ending}") for ending in ("npy", "zarr")]
    write(X[::-1].copy())
    for source in sources:
        with pytest.raises(OSError, match=r"s3://data/.* changed after it was scanned"):
            lowdim.PCA().fit(source)
    with pytest.raises(FileNotFoundError, match="s3://data/none"):
        lowdim.scan("s3://data/none*.npy")
    with pytest.raises(IsADirectoryError, match="name its files"):
        lowdim.scan(url)
    with pytest.raises(ValueError, match="must be a local path"):
        lowdim.PCA().fit_transform(X, out=f"{url}/z.npy")
    assert without_secrets("https://me:pw@host/x.npy?sig=1") == "https://host/x.npy"
