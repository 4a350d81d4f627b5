"""Kills, full disks, inputs that change and damaged files."""

import io
import json
import os
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lowdim
from lowdim._model import Model
from tests.scale.models import X

HERE = Path(__file__).parent
SAVED = HERE.parent / "saved"
RUN_SCRIPT = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0])"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")


@on_linux
def test_killed_fits_resume(python, request):
    count = request.config.getoption("--kills")
    report = python(RUN_SCRIPT, HERE / "kills.py", count)
    print(report)
    assert report.startswith(f"{count} kills")


@on_linux
def test_damaged_files_are_refused_or_read(python, request):
    count = request.config.getoption("--mutations")
    report = python(RUN_SCRIPT, HERE / "mutations.py", count)
    print(report)
    assert sum(map(int, report.split()[::2])) == count


@on_linux
def test_another_process_resumes_after_ctrl_c(python):
    script = """
        import os, signal, sys, numpy as np, lowdim
        from lowdim.passes import checkpoint, sweep
        sweep._STRETCH_BYTES, sweep._WORK_A_RESULT_BYTE, checkpoint._PAUSE = 2**14, 0, 0
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        kinds = {"a", "b", "c"}

        def watched(rows):
            os.write(1, b"%d " % rows[0, 0])
            if rows[0, 0] >= 5500 and len(kinds) and "STOP" in os.environ:
                signal.raise_signal(signal.SIGINT)
            return rows

        if not os.path.exists("x.npy"):
            np.save("x.npy", np.arange(6000.0)[:, None] ** [1, 0.5, 0.2, 0.1])
        try:
            lowdim.Ridge().fit(lowdim.scan("x.npy").map(watched), 1, checkpoint="c")
        except KeyboardInterrupt:
            pass
        print(os.path.exists("c"))
    """
    assert python(script, STOP=1, PYTHONHASHSEED=1).split()[-2:] == ["5500", "True"]
    *blocks, is_left = python(script, PYTHONHASHSEED=2).split()
    assert "5500" in blocks
    assert is_left == "False"


@on_linux
def test_a_full_disk_and_shrinking_maps(python):
    script = """
        import os, resource, signal, numpy as np, pytest, lowdim
        from pathlib import Path
        from lowdim.sources.pages import copy_mapped

        X = np.random.default_rng(0).normal(size=(60_000, 6))
        for order, mode in ["Cr", "Fr", "Cc"]:
            np.save("x.npy", np.asarray(X, order=order))
            mapped = np.load("x.npy", mmap_mode=mode)
            blocks = lowdim.scan(mapped).blocks(1000)
            _, rows = next(blocks)
            os.truncate("x.npy", 100)
            assert (rows == X[:1000]).all()
            for read in [
                lambda: next(blocks),
                lambda: lowdim.PCA().fit(mapped),
                lambda: lowdim.Ridge().fit(X, mapped[:, 0]),
                lambda: lowdim.Ridge().fit(X, 0, sample_weight=mapped[:, 0]),
                lambda: lowdim.linalg.top_eigh(mapped[-6:], 1),
                lambda: copy_mapped(mapped[-9:], X[:9].copy(), "x.npy"),  # past the size check
            ]:
                with pytest.raises(OSError, match="x.npy shrank"):
                    read()

        pca = lowdim.PCA().fit(X)
        writers = {"m.npz": pca.save}
        for name in ("z.npy", "z.csv", "z.parquet"):
            writers[name] = lambda path: pca.transform(X[:500], out=path)
        for name, write in writers.items():
            write(name)
        before = {file: file.read_bytes() for file in Path().iterdir()}
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for name, write in writers.items():
            with pytest.raises(OSError, match="too large"):
                write(name)
        print({file: file.read_bytes() for file in Path().iterdir()} == before)
    """
    assert python(script) == "True\n"


@pytest.mark.parametrize("form", ["file", "memmap"])
def test_a_change_in_a_pass_or_between_two_is_an_error(tmp_path, form):
    np.save(path := tmp_path / "x.npy", X)
    os.utime(path, (0, 0))
    source = lowdim.scan(path if form == "file" else np.load(path, mmap_mode="r"))
    blocks = source.blocks(1000)
    next(blocks)
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))
    for read in (lambda: list(blocks), lambda: lowdim.PCA().fit(source)):
        with pytest.raises(OSError, match=r"x\.npy changed"):
            read()


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("map") / "x.npy", np.arange(1.5e6).reshape(1500, 1000))
    return np.load(path, mmap_mode="r")


@given(rows=st.slices(1500), columns=st.slices(1000), turned=st.booleans())
def test_any_view_of_a_map_is_read_rightly(mapped, rows, columns, turned):
    view = mapped[rows, columns].T if turned else mapped[rows, columns]
    if view.size:
        assert_array_equal(lowdim.scan(view).read(0, len(view)), view)


def test_every_model_class_has_a_saved_file_that_opens():
    public = [getattr(lowdim, name) for name in lowdim.__all__ if name[0].isupper()]
    opened = {type(lowdim.load(path)) for path in SAVED.glob("*.npz")}
    assert opened == {kind for kind in public if issubclass(kind, Model)}


def test_absurd_headers_are_refused(tmp_path):
    def header(shape):
        fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
        return file.getvalue()

    for content, message in [
        (header((10**9, 10**9)), "should have 8,000,000,000,000,000,128 bytes"),
        (header((0, 10**9)), "claims 1,000,000,000 columns"),
        (b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**32 - 1), "not a valid .npy"),
    ]:
        (tmp_path / "x.npy").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            lowdim.scan(tmp_path / "x.npy")

    arrays, path = dict(np.load(SAVED / "CorrelationFilter-1.npz")), tmp_path / "m.npz"
    np.savez(path, lowdim=json.dumps(json.loads(str(arrays["lowdim"])) | {"n_features": 10**12}))
    with pytest.raises(ValueError, match="claims 1000000000000 features"):
        lowdim.load(path)
    np.savez_compressed(path, **arrays, bomb=np.zeros(10**6))
    with pytest.raises(ValueError, match="was compressed"):
        lowdim.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("lowdim.npy", header((10**6, 10**6)))
    with pytest.raises(ValueError, match="should have"):
        lowdim.load(path)
