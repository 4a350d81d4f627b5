"""A fit from each format, against reading it with its own library and fitting from memory.

The target is 1.25 times the longer of those two, which is the contender "longer of the two".
"""

import time
from functools import partial

import scipy.sparse

import lowdim

from ..format_files import FORMATS, write_file
from ..workloads import reference_variances, relative_error
from . import Job, Race, Timed


def _variances(data):
    return lowdim.PCA(16).fit(data).explained_variance_


def fit(name, size, folder):
    path = str(folder / name)
    X = write_file(name, path, size)

    def longer():
        start = time.perf_counter()
        FORMATS[name].read(path)
        middle = time.perf_counter()
        variances = _variances(X)
        return Timed(max(middle - start, time.perf_counter() - middle), variances)

    reference = reference_variances(X.toarray() if scipy.sparse.issparse(X) else X)
    contenders = {"lowdim": partial(_variances, path), "longer of the two": longer}
    return Race(contenders, partial(relative_error, reference=reference))


JOBS = [Job(f"format {name}", partial(fit, name)) for name in FORMATS]
