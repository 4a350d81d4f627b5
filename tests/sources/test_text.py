"""CSV and TSV, as people save them."""

import gzip
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import lowdim
from lowdim.sources.formats import text_rows
from tests.reference import sample
from tests.sources.checks import assert_reads, rows_of

HEAD, BODY = "name,a,b\n", "Zoë,1.5,20\nBo,-2.25,31\nCy,3e2,4\n"
CLEAN, VALUES = HEAD + BODY, [[1.5, 20], [-2.25, 31], [300, 4]]


@pytest.fixture
def scan(tmp_path):
    def scanned(content, name="x.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return lowdim.scan(tmp_path / name, **options)

    return scanned


FORMS = {
    "excel": ("\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n") + ";;\r\n", {}),
    "gzip": (gzip.compress(CLEAN.replace(",", "\t").encode()), {"name": "x.tsv.gz"}),
    "title": ("Survey of 2020\n\n" + CLEAN, {}),
    "padded title": ("Survey,,\n,,\n" + CLEAN, {}),
    "mixed ends": (CLEAN.replace("\n", "\r\n", 2), {}),
    "line of spaces": (CLEAN.replace("Bo", "  \nBo"), {}),
    "units": (HEAD + ",kg,m\n" + BODY, {"header": 2}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "cp1252": (("€ list\n" + CLEAN).encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "footer": (CLEAN + "Total,299.25,55\n\nFrom the survey\n", {"footer": 2}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(scan, form):
    source = scan(FORMS[form][0], **FORMS[form][1])
    assert source.column_names == ["a", "b"]
    assert_array_equal(rows_of(source), VALUES)
    assert list(source.read_labels()["name"]) == ["Zoë", "Bo", "Cy"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("31", "#DIV/0!"), r"line 3, column 'b': '#DIV/0!' is text"),
        (HEAD + BODY * 1000 + "Di,n/a,1\n", r"line 3002, column 'a': 'n/a' is text"),
        (HEAD + BODY * 1000 + "7,1,1\n", r"column 'name'.* line 3002 has the number 7"),
        (CLEAN + "Di,1\n", r"line 5: expected 3 fields, but found 2"),
        (HEAD + BODY * 1000 + "Di,1,2,3\n", r"line 3002: expected 3 fields, but found more"),
        (FORMS["units"][0], "header=2"),
        (FORMS["decimal commas"][0], "decimal=','"),
        (CLEAN.encode("cp1252"), "encoding="),
        (FORMS["utf-16"][0], "encoding="),
        (CLEAN + "Total,299.25,55\n", r"line 5 .* footer=1"),
        ("a,b\n" + "1,2.5\n3,4\n" * 3 + "12,19.5\n", r"line 8 .* footer=1"),
        ("400,402,404\n.3,.1,.5\n.2,.7,.1\n", "header=1"),
        ("1.5 2.5\n3.5 0.5\n", "delimiter=' '"),
        (HEAD, "no rows"),
    ],
    ids=range(14),
)
def test_what_is_unclear_is_an_error_with_its_cause(scan, content, message):
    with pytest.raises(ValueError, match=message):
        scan(content)


def test_a_cut_gzip_file_is_an_error(scan):
    rows = "\n".join(f"{i},{i % 7}" for i in range(20_000))
    with pytest.raises(ValueError, match="cannot be read"):
        scan(gzip.compress(f"a,b\n{rows}".encode())[:-5000], "x.csv.gz")


def test_missing_cells_and_chosen_columns(scan):
    dirty = CLEAN.replace("31", "NA").replace("1.5", "")
    assert_array_equal(rows_of(scan(dirty, columns=["a"])), [[np.nan], [-2.25], [300]])
    assert_array_equal(rows_of(scan(dirty, na_values="NA"))[:, 1], [20, np.nan, 4])
    assert list(scan("id,a\n007,1\n010,2\n", labels="id").read_labels()["id"]) == ["007", "010"]


@pytest.mark.parametrize(
    "write",
    [
        lambda X, path: pd.DataFrame(X).to_csv(path, index=False),
        lambda X, path: pd.DataFrame(X, columns=list("abcde")).to_csv(path),
        lambda X, path: pl.DataFrame(X).write_csv(path, separator="\t"),
        lambda X, path: np.savetxt(path, X, delimiter=","),
    ],
    ids=["pandas", "pandas with index", "polars", "numpy"],
)
def test_libraries_files_are_read_to_the_bit(tmp_path, write):
    write(sample(2500, 5), tmp_path / "x.csv")
    assert_reads(lowdim.scan(tmp_path / "x.csv"), sample(2500, 5))


def test_a_file_is_parsed_once_and_a_pickle_can_parse_it_again(scan, monkeypatch):
    source = scan(CLEAN)
    saved = pickle.dumps(source)
    with monkeypatch.context() as patch:
        patch.delattr(text_rows.Text, "query")
        assert lowdim.PCA(1).fit_transform(source).shape == (3, 1)
    del source
    assert_array_equal(rows_of(pickle.loads(saved)), VALUES)


def test_paths_and_names_stay_text(scan, tmp_path):
    (tmp_path / "a');--1.csv").write_text("x,y\n9,9\n")
    source = scan(CLEAN.replace("a,b", '"a""); --",=1+1').replace("Bo", "=2+2"), "a');--[1].csv")
    assert source.column_names == ['a"); --', "=1+1"]
    written = lowdim.PCA(1).fit(source).transform(source, out=tmp_path / "z.csv")
    assert list(pd.read_csv(written)["name"]) == ["Zoë", "'=2+2", "Cy"]


def test_duckdb_loads_no_extensions(scan):
    with scan(CLEAN).shards[0]._dialect._query() as rows:
        asked = (
            "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
        )
        assert rows.query("rows", asked).fetchall() == [("false",)]


def test_a_table_too_wide_for_the_budget_is_refused(scan):
    with lowdim.config(memory="16MiB"), pytest.raises(MemoryError, match="900 columns"):
        scan(("1," * 899 + "2\n") * 2000)


def test_the_advised_footer_reaches_totals_above_empty_rows(scan):
    content = CLEAN + "Total,299.25,55\n,,\n\n,,\n"
    with pytest.raises(ValueError, match=r"line 5 .* footer=3 "):
        scan(content)
    assert_array_equal(rows_of(scan(content, footer=3)), VALUES)


def test_an_empty_delimiter_is_refused(scan):
    with pytest.raises(ValueError, match="delimiter must be a mark"):
        scan(CLEAN, delimiter="")


def test_long_text_counts_towards_the_budget_and_shortens_the_batches(scan):
    content = "text,a\n" + f"{'w' * 2000},1.5\n" * 4500
    with lowdim.config(memory="56MiB"), pytest.raises(MemoryError, match="needs 6"):
        scan(content)
    assert max(batch.nbytes for batch in scan(content).label_batches()) < 2**23 + 2**16
