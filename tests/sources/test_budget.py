"""Peak resident memory of the readers that decode, on files of twice the budget."""

import sys

import pytest

from benchmarks.format_files import FORMATS
from tests.reference import sample

SCRIPT = """
    import sys
    import lowdim

    def status(field):
        return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line)

    lowdim.set_config(memory="48MiB", threads=2)
    for name in sys.argv[1:]:
        lowdim.PCA(4).fit("small." + name)
        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")
        idle = status("VmRSS")
        lowdim.PCA(4).fit(name)
        print((status("VmHWM") - idle) / 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_long_files(python, tmp_path):
    names = ["columns.parquet", "lists.parquet", "lists.arrow", "zstd.zarr"]
    X = sample(500, 48, "f4").repeat(1000, axis=0)
    for name in names:
        FORMATS[name].write(str(tmp_path / f"small.{name}"), X[::10].copy())
        FORMATS[name].write(str(tmp_path / name), X)
    assert max(map(float, python(SCRIPT, *names).split())) <= 48
