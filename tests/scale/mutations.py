"""Open damaged files under caps on memory and time: `python mutations.py COUNT`.

Each must give a ValueError that names it, be refused for the budget, or be usable.
"""

import collections
import io
import json
import re
import resource
import signal
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import safetensors.numpy
import scipy.sparse

import lowdim

SECONDS, MEMORY = 5, 2**28
NUMBERS = [
    0,
    1,
    -1,
    2,
    7,
    255,
    2**15,
    2**24,
    2**31 - 1,
    2**31,
    2**32 - 1,
    10**12,
    2**63 - 1,
    10**30,
]
JUNK = [
    *NUMBERS,
    None,
    True,
    0.5,
    1e308,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    [-1],
    [10**9],
    {},
    {"a": 1},
]
ROWS = np.arange(24, dtype="f4").reshape(6, 4)


def written(save, *arguments):
    save(file := io.BytesIO(), *arguments)
    return file.getvalue()


def arrow(file):
    table = pa.table(list(ROWS.T), list("abcd"))
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, 4)


Path("case.fam").write_text("f i 0 0 0 0\n" * 6)
Path("case.bim").write_text("".join(f"1 v{j} 0 1 A C\n" for j in range(3)))
DATA = [
    ("case.npy", written(np.save, ROWS)),
    ("case.npy", written(np.lib.format.write_array, ROWS.T, (2, 0))),
    ("case.npz", written(np.savez, ROWS)),
    ("case.npz", written(np.savez_compressed, ROWS)),
    ("case.npz", written(scipy.sparse.save_npz, scipy.sparse.csr_array(ROWS), False)),
    ("case.safetensors", safetensors.numpy.save({"x": ROWS})),
    ("case.fvecs", np.column_stack([np.full(6, 4, "i4").view("f4"), ROWS]).tobytes()),
    ("case.bed", b"\x6c\x1b\x01" + bytes(range(6))),
    ("case.arrow", written(arrow)),
]
SAVED = sorted((Path(__file__).parents[1] / "saved").glob("*.npz"))


def choose(random, options):
    return options[random.integers(len(options))]


def mutate_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        # Headers are at the start, and the directories of archives at the end.
        reach = min(choose(random, [16, 128, 400, len(content)]), len(content))
        at, kind = int(random.integers(reach + 1)), random.integers(6)
        at = len(content) - at if random.random() < 0.3 else at
        if kind == 0:
            del content[at : at + choose(random, [1, 8, len(content)])]
        elif kind == 1:
            content[at:at] = random.bytes(choose(random, [1, 8]))
        elif kind == 2:
            size = choose(random, [2, 4, 8])
            content[at : at + size] = (choose(random, NUMBERS) % 256**size).to_bytes(size, "little")
        elif kind == 3 and (found := list(re.finditer(rb"\d+", bytes(content[:128])))):
            (low, high), number = choose(random, found).span(), b"%d" % choose(random, NUMBERS)
            rest = content[high:].replace(b" " * (len(number) - (high - low)), b"", 1)
            content[low:] = number + rest
        else:
            content[at : at + 1] = random.bytes(1)
    return bytes(content)


def mutate_json(random, value):
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return choose(random, JUNK)
    key = choose(random, list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.15:
        del value[key]
    else:
        value[key] = mutate_json(random, value[key])
    return value


def mutate_member(random, content):
    """With right checksums, so that the damage gets past the archive."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, kind = choose(random, list(members)), random.integers(4)
    if kind == 0:
        members[name] = mutate_bytes(random, members[name])
    elif kind == 1 or "lowdim.npy" not in members:
        array = np.atleast_1d(np.load(io.BytesIO(members[name])))
        changes = [array[1:], array[:0], array.T, array[None], array.ravel(), array.astype("U3")]
        changes += [np.full_like(array, choose(random, NUMBERS[:9])), array[::-1]]
        members[name] = written(np.save, choose(random, changes))
    else:
        header = json.loads(str(np.load(io.BytesIO(members["lowdim.npy"]))))
        members["lowdim.npy"] = written(np.save, json.dumps(mutate_json(random, header)))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()


def read_data(name):
    source = lowdim.scan(name).admitting_missing()
    # A sparse matrix may rightly be very wide.
    blocks = source.blocks(4, sparse=source.is_sparse)
    assert sum(rows.shape[0] for _, rows in blocks) == len(source)


def use_model(name):
    model = lowdim.load(name)
    rows = np.ones((2, min(model.n_features_in_, 100)))
    for method in ("transform", "predict"):
        if hasattr(model, method):
            try:
                assert len(getattr(model, method)(rows)) == 2
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    getattr(model, "covariance_", None)


def too_slow(*_):
    raise SystemExit(f"mutation {seed} of {name} took more than {SECONDS} s")


for name, content in DATA:
    Path(name).write_bytes(content)
    read_data(name)
for path in SAVED:
    use_model(path)
warnings.simplefilter("ignore")
signal.signal(signal.SIGPROF, too_slow)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY,) * 2)
outcomes, faults = collections.Counter(), []
for seed in range(int(sys.argv[1])):
    random, is_model = np.random.default_rng(seed), seed % 2
    origin = choose(random, SAVED if is_model else DATA)
    name, content = ("model.npz", origin.read_bytes()) if is_model else origin
    is_inside = name.endswith(".npz") and random.random() < 0.7
    Path(name).write_bytes((mutate_member if is_inside else mutate_bytes)(random, content))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        (use_model if is_model else read_data)(name)
        outcomes["read"] += 1
    except Exception as error:
        outcomes["refused"] += 1
        is_named = isinstance(error, ValueError) and name in str(error)
        if not (is_named or (isinstance(error, MemoryError) and "budget" in str(error))):
            faults.append(f"mutation {seed} of {origin.name if is_model else name}: {error!r}")
    signal.setitimer(signal.ITIMER_PROF, 0)
assert not faults, "\n".join(faults)
print(f"{outcomes['read']} read, {outcomes['refused']} refused")
