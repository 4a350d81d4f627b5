"""Kill fits at random moments and resume them: `python kills.py COUNT`, in a scratch folder."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import lowdim
from lowdim.passes import checkpoint, sweep

sweep._STRETCH_BYTES, sweep._WORK_A_RESULT_BYTE, checkpoint._PAUSE = 2**19, 0, 0
lowdim.set_config(threads=2)
random = np.random.default_rng(0)
turn = np.linalg.qr(random.normal(size=(24, 24)))[0]
for i in range(3):
    np.save(f"x{i}.npy", random.normal(size=(15_000, 24)) * np.logspace(0, -5, 24) @ turn)
np.save("y.npy", random.normal(size=45_000))
MODELS = [lowdim.PCA(), lowdim.RidgeCV(), lowdim.LassoCV(cv=3, alphas=3, eps=0.1)]


def job(model, **options):
    model.fit("x*.npy", "y.npy", **options).save("model.npz")
    (getattr(model, "transform", None) or model.predict)("x*.npy", out="out.npy")


def outputs():
    with np.load("model.npz") as saved:
        return {key: saved[key].tobytes() for key in saved}, Path("out.npy").read_bytes()


def start(model):
    if child := os.fork():
        return child
    try:
        job(model, checkpoint="progress")
        os._exit(0)
    finally:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


expected, seconds = [], []
for model in MODELS:
    job(model)
    expected.append(outputs())
    began = time.perf_counter()
    assert os.waitpid(start(model), 0)[1] == 0
    seconds.append(time.perf_counter() - began)

kills = resumed = 0
while kills < int(sys.argv[1]):
    which, before = kills % len(MODELS), outputs()
    child = start(MODELS[which])
    time.sleep(random.uniform(0, seconds[which]))
    os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL)
    kills += status != 0
    resumed += any(Path("progress").glob("*.npz"))
    for found, earlier, later in zip(outputs(), before, expected[which], strict=True):
        assert found in (earlier, later)
    for draft in Path().glob(".out.npy*"):
        with contextlib.suppress(ValueError, EOFError):
            np.load(draft)
            assert draft.read_bytes() == expected[which][1]
        draft.unlink()
    job(MODELS[which], checkpoint="progress")
    assert outputs() == expected[which]
    assert not Path("progress").exists()
print(f"{kills} kills, {resumed} of which left saved progress")
