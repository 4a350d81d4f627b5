"""safetensors, `.fvecs` and PLINK."""

import bed_reader
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import lowdim
from tests.reference import DATA, needs_data, sample
from tests.sources.checks import assert_reads, rows_of


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])
    return path


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8", "?", ml_dtypes.bfloat16])
def test_safetensors(tmp_path, dtype):
    X, path = (
        (9 * sample(120, 5, "f4") - 27).astype("i8" if dtype == "u2" else "f4").astype(dtype),
        tmp_path / "x.safetensors",
    )
    safetensors.numpy.save_file({"a": np.ones(3), "x": X}, path, {"note": "text"})
    assert_reads(lowdim.scan(path), X.astype("f8"))
    with pytest.raises(ValueError, match=r"should have [\d,]+ bytes"):
        lowdim.scan(cut_short(path))


def test_safetensors_with_several_matrices(tmp_path):
    path = tmp_path / "x.safetensors"
    safetensors.numpy.save_file({"a": np.eye(3), "b": np.eye(2)}, path)
    with pytest.raises(ValueError, match=r"pick one of \['a', 'b'\]"):
        lowdim.scan(path)
    assert_array_equal(rows_of(lowdim.scan(path, key="b")), np.eye(2))


@pytest.mark.parametrize(("ending", "dtype"), [("fvecs", "f4"), ("bvecs", "u1"), ("ivecs", "i4")])
def test_vecs(tmp_path, ending, dtype):
    records, path = np.empty(120, [("n", "i4"), ("x", dtype, 5)]), tmp_path / f"x.{ending}"
    records["n"], records["x"] = 5, sample(120, 5, dtype)
    records.tofile(path)
    assert_reads(lowdim.scan(path), records["x"])
    records["n"][77] = 4
    records.tofile(path)
    with pytest.raises(ValueError, match="row 77 has 4 values"):
        rows_of(lowdim.scan(path))
    with pytest.raises(ValueError, match="truncated"):
        lowdim.scan(cut_short(path))


@needs_data
@pytest.mark.parametrize(
    ("name", "dtype", "width"), [("query.fvecs", "f4", 128), ("groundtruth.ivecs", "i4", 100)]
)
def test_sift(name, dtype, width):
    path = DATA / "formats" / f"siftsmall_{name}"
    assert_reads(lowdim.scan(path), np.fromfile(path, dtype).reshape(100, width + 1)[:, 1:])


def genotypes(path, n, p, **properties):
    X = np.random.default_rng(0).integers(-1, 3, (n, p), np.int8)
    bed_reader.to_bed(path, np.where(X < 0, np.int8(-127), X), properties)
    return X


@pytest.mark.parametrize("shape", [(101, 9), (120, 2500), (34_003, 4)])
def test_plink(tmp_path, shape):
    X, source = genotypes(tmp_path / "x.bed", *shape), lowdim.scan(tmp_path / "x.bed")
    assert (source.dtype, source.missing_code, source.shards[0].slices_columns) == ("i1", -1, True)
    assert_reads(source.admitting_missing(), X)


def test_plink_names_and_errors(tmp_path):
    path = tmp_path / "x.bed"
    X = genotypes(path, 3, 2, iid=["a", "b", "007"], sid=["rs1", "rs2"], pheno=["1.5", "-9", "NA"])
    source = lowdim.scan(path, columns=["rs2"], labels="phenotype")
    assert_array_equal(rows_of(source), X[:, 1:])
    assert list(source.read_labels()["IID"]) == ["a", "b", "007"]
    assert_array_equal(source.read_labels()["phenotype"], [1.5, np.nan, np.nan])
    with pytest.raises(ValueError, match="should have 5 bytes for the 3 samples"):
        lowdim.scan(cut_short(path))
    path.write_text("chr1\t10\t20\n")
    with pytest.raises(ValueError, match="not a PLINK"):
        lowdim.scan(path)


def test_the_lines_of_a_fam_file_are_counted_and_checked(tmp_path):
    genotypes(tmp_path / "x.bed", 3, 2)
    fam, line = tmp_path / "x.fam", b"f\ti  0 0 1 -9"
    for text in (b"\r\n \n".join([line] * 3), (line + b"\r") * 3, (line + b" more\n") * 3):
        fam.write_bytes(text)
        assert lowdim.scan(tmp_path / "x.bed").shape == (3, 2)
    fam.write_bytes((line + b"\n") * 3 + b"end\n")
    with pytest.raises(ValueError, match="line 4 has 1 fields"):
        lowdim.scan(tmp_path / "x.bed")
