"""Time adelie, in an environment of its own, on the problem that jobs/regression.py wrote."""

import os
import sys
import time
from pathlib import Path

import numpy as np


def main(folder):
    import adelie
    import scipy.sparse

    y, alphas, (ratio,), X = (
        np.fromfile(folder / name) for name in ("y", "alphas", "l1_ratio", "X")
    )
    if (folder / "indptr").exists():
        indices, starts = (np.fromfile(folder / name, np.int32) for name in ("indices", "indptr"))
        X = scipy.sparse.csc_matrix((X, indices, starts), (len(y), len(starts) - 1))
        X = adelie.matrix.sparse(X, n_threads=os.cpu_count())
    else:
        X = X.reshape(-1, len(y)).T
    options = {"intercept": False, "early_exit": False, "progress_bar": False, "tol": 1e-14}
    options |= {"alpha": ratio, "max_iters": 10**7, "n_threads": os.cpu_count()}
    start = time.perf_counter()
    state = adelie.grpnet(X, adelie.glm.gaussian(y), lmda_path=alphas, **options)
    print(time.perf_counter() - start)
    state.betas.toarray().tofile(folder / "result")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
