import matplotlib
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    matplotlib.use("agg")
    return Figure(figsize=(4, 3), dpi=40).subplots()
