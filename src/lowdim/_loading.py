"""Open what `model.save` wrote."""

import json
from pathlib import Path
from typing import Any

import lowdim
from lowdim._model import FORMAT_VERSION, HEADER_KEY, Beside, Model, Picked
from lowdim.passes.sweep import require_memory
from lowdim.sources.archives import open_zip, read_arrays
from lowdim.sources.files import MOST_COLUMNS
from lowdim.sources.outputs import StrPath
from lowdim.sources.paths import matching_paths
from lowdim.sources.remote import RemotePath, is_url

_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


def load(path: StrPath) -> Any:
    """Open a saved model or accumulator. Nothing in the file is unpickled or run."""
    is_remote = is_url(path) or isinstance(path, RemotePath)
    path, *others = matching_paths(path) if is_remote else [Path(path).expanduser()]
    if others:
        raise ValueError(f"load opens one model, but both {path} and {others[0]} match")
    with open_zip(path) as archive:
        if f"{HEADER_KEY}.npy" not in archive.namelist():
            raise ValueError(f"{path} is not a lowdim model; to read data from it, use lowdim.scan")
    arrays = read_arrays(path)
    try:
        header = json.loads(str(arrays.pop(HEADER_KEY)))
        if header["format"] <= FORMAT_VERSION and _is_model(header["class"]):
            return _rebuild(header, arrays)
        origin = f"a {header['class']} in format {header['format']}, from {header['written_by']}"
    except _DAMAGE as error:
        raise ValueError(f"{path} is a damaged model file: {error!r}") from None
    raise ValueError(f"{path} holds {origin}, which lowdim {lowdim.__version__} predates; upgrade")


def _is_model(name: str) -> bool:
    found = getattr(lowdim, name, None)
    return isinstance(found, type) and issubclass(found, Model)


def _rebuild(header: dict[str, Any], arrays: dict[str, Any]) -> Model:
    model: Model = getattr(lowdim, header["class"])(**header["params"])
    count, names = header["n_features"], header["feature_names"]
    if type(count) is not int or not 1 <= count <= MOST_COLUMNS:
        raise ValueError(f"it claims {count} features, and the limit is {MOST_COLUMNS:,}")
    if names is not None and (len(names) != count or {*map(type, names)} != {str}):
        raise ValueError(f"it should name its {count} features")
    if not arrays:  # then the file's size does not vouch for the count
        require_memory(8 * count, f"A model of {count:,} features")
    model._set_features(count, names)
    model._restore(header["state"] | arrays)
    if picked := header.get("picked"):
        model._picked = Picked(*picked)
    if beside := header.get("beside"):
        model._beside = Beside(*(list(map(str, names)) for names in beside))
    return model
