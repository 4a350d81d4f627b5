"""The comparison with peers runs, at a small size."""

import re

from benchmarks import compare


def test_it_prints_times_ratios_and_errors(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no peers in other processes
    compare.main(["^fit 5,000|batch 100,000 of 8 x 8$|^Ridge$", "--size", "0.01", "--rounds", "1"])
    report = capsys.readouterr().out
    errors = re.findall(r"lowdim +[\d.e+]+ \w+ +error (\S+)", report)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-12
    assert re.search(r"scikit-learn +[\d.e+]+ \w+ +[\d.]+x", report)
