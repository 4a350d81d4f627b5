"""Peak resident memory of the readers that decode, on files of twice the budget."""

import sys

import pytest

from benchmarks.format_files import FORMATS
from tests.reference import sample

SCRIPT = """
    import sys
    import lowdim
    from tests.peaks import resident_mib

    lowdim.set_config(memory="48MiB", threads=2)
    for name in sys.argv[1:]:
        lowdim.PCA(4).fit("small." + name)
        print(resident_mib(lowdim.PCA(4).fit, name))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_long_files(python, tmp_path):
    names = ["columns.parquet", "lists.parquet", "lists.arrow", "zstd.zarr"]
    X = sample(500, 48, "f4").repeat(1000, axis=0)
    for name in names:
        FORMATS[name].write(str(tmp_path / f"small.{name}"), X[::10].copy())
        FORMATS[name].write(str(tmp_path / name), X)
    assert max(map(float, python(SCRIPT, *names).split())) <= 48
