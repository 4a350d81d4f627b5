"""The comparison with peers runs, and the asv suite measures what it says."""

import re

import pytest

from benchmarks import compare, measures


def test_it_prints_times_ratios_and_errors(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no peers in other processes
    compare.main(["^fit 5,000|batch 100,000 of 8 x 8$|^Ridge$", "--size", "0.01", "--rounds", "1"])
    report = capsys.readouterr().out
    errors = re.findall(r"lowdim +[\d.e+]+ \w+ +error (\S+)", report)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-12
    assert re.search(r"scikit-learn +[\d.e+]+ \w+ +[\d.]+x", report)


def test_memory_is_the_peak_of_the_job_without_its_input(python):
    # In a process of its own, since other tests' threads would count too.
    script = """
        import numpy as np
        from benchmarks import measures
        print(measures.memory_of(lambda X: (X + 1).sum())(np.ones(10**6)))
    """
    assert int(python(script)) == pytest.approx(8e6, 0.01)


def test_errors_at_the_level_of_rounding_are_all_equal():
    track = measures.error(lambda value: value)
    assert track(0.0) == track(3e-16) < track(1e-12) == 1e-12
