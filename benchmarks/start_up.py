"""asv benchmarks of a new process: the import, a fit that compiles, and one that need not."""

_IMPORT = "import numpy; from lowdim import PCA"
_FIT = "PCA(2).fit(numpy.eye(150, 4))"
_EMPTY_CACHE = (
    "import os, tempfile; folder = tempfile.TemporaryDirectory();"
    "os.environ['NUMBA_CACHE_DIR'] = folder.name"
)


class StartUp:
    repeat = 3

    def setup(self):
        exec(f"{_IMPORT}; {_FIT}", {})  # fills the cache

    def timeraw_import(self):
        return _IMPORT

    def timeraw_help(self):
        return "from lowdim.cli.parser import make_parser; make_parser().format_help()"

    def timeraw_cached_fit(self):
        return _FIT, _IMPORT

    def timeraw_first_fit(self):
        return _FIT, f"{_EMPTY_CACHE}; {_IMPORT}"
