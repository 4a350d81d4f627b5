"""Every example in the docs runs."""

import re

import pytest
from PIL import Image

import lowdim
from tests.reference import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]
RUN_SCRIPT = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(python, page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert python("\n".join([*blocks, "print('done')"])).endswith("done\n")


def test_the_site_builds_and_has_every_public_name(python, tmp_path):
    build = "from mkdocs.__main__ import cli; cli()"
    python(build, "build", "--strict", "-f", ROOT / ".mkdocs.yml", "--site-dir", tmp_path / "site")
    pages = "".join(page.read_text("utf-8") for page in tmp_path.glob("site/reference/*.html"))
    modules = lowdim, lowdim.kernels, lowdim.linalg, lowdim.plot
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public <= set(re.findall(r'id="([\w.]+)"', pages))


def test_the_surface_normals(python):
    report = python(RUN_SCRIPT, ROOT / "docs/examples/normals.py")
    assert float(re.search(r"largest error: (.*) degrees", report)[1]) < 1


def test_the_rolling_pca(python):
    report = python(RUN_SCRIPT, ROOT / "docs/examples/rolling_pca.py")
    assert float(re.search(r"fresh fit: (.*)", report)[1]) < 1e-13


def test_the_digits(python, tmp_path):
    python(RUN_SCRIPT, ROOT / "docs/examples/digits.py")
    with Image.open(tmp_path / "digits.png") as picture:
        assert picture.size == (810, 360)


def test_the_photograph(python, tmp_path):
    report = python(RUN_SCRIPT, ROOT / "docs/examples/photo.py")
    assert float(re.search(r"variance kept: (.*)%", report)[1]) > 90
    assert float(re.search(r"peak memory: +(\d+)", report)[1]) <= 32
    assert float(re.search(r"agree to (.*)", report)[1]) < 1e-5
    assert (tmp_path / "rebuilt.png").exists()
