"""Open what `model.save` wrote."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import lowdim
from lowdim._model import FORMAT_VERSION, HEADER_KEY, Model, Picked
from lowdim.sources.files import open_zip, read_npy_header
from lowdim.sources.outputs import StrPath


def load(path: StrPath) -> Any:
    """Open a saved model or accumulator. Nothing in the file is unpickled or run."""
    arrays = {}
    with open_zip(Path(path).expanduser()) as archive:
        if f"{HEADER_KEY}.npy" not in archive.namelist():
            raise ValueError(f"{path} is not a lowdim model; to read data from it, use lowdim.scan")
        for member in archive.infolist():
            with archive.open(member) as file:
                read_npy_header(file, member.file_size, f"{path}[{member.filename}]")
                file.seek(0)
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
    try:
        header = json.loads(str(arrays.pop(HEADER_KEY)))
        if header["format"] <= FORMAT_VERSION and _is_model(header["class"]):
            return _rebuild(header, arrays)
        origin = f"a {header['class']} in format {header['format']}, from {header['written_by']}"
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model file: {error!r}") from None
    raise ValueError(f"{path} holds {origin}, which lowdim {lowdim.__version__} predates; upgrade")


def _is_model(name: str) -> bool:
    found = getattr(lowdim, name, None)
    return isinstance(found, type) and issubclass(found, Model)


def _rebuild(header: dict[str, Any], arrays: dict[str, Any]) -> Model:
    model: Model = getattr(lowdim, header["class"])(**header["params"])
    model._set_features(int(header["n_features"]), header["feature_names"])
    model._restore(header["state"] | arrays)
    if picked := header.get("picked"):
        model._picked = Picked(*picked)
    return model
