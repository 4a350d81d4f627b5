"""Values as the CF conventions store them, which is how xarray and netCDF write.

A stored value v means `v * scale_factor + add_offset`, unless it is the `_FillValue` or a
`missing_value`.
"""

import base64
import re
from typing import Any, NamedTuple

import numpy as np

from lowdim.sources.shard import Array, working_dtype


class Packing(NamedTuple):
    scale: float
    offset: float
    missing: Array  # in the stored type
    dtype: np.dtype[Any]  # of the values that are meant

    def undo(self, stored: Array) -> Array:
        values = stored.astype(self.dtype)
        values *= self.scale
        values += self.offset
        for code in self.missing:
            values[stored == code] = np.nan
        return values


def find_packing(array: Any) -> Packing | None:
    """Of an HDF5 or Zarr array. None if its values mean themselves."""
    attributes, stored = array.attrs, np.dtype(array.dtype)
    fill = attributes.get("_FillValue")
    if "_ARRAY_DIMENSIONS" in attributes and fill is None:  # xarray's mark on version 2 of Zarr
        fill = getattr(array, "fill_value", None)
    elif isinstance(fill, str) and re.fullmatch("[A-Za-z0-9+/]{11}=", fill):  # version 3's floats
        fill = np.frombuffer(base64.b64decode(fill), "<f8")
    missing = np.concatenate(
        [_codes(fill, stored), _codes(attributes.get("missing_value"), stored)]
    )
    (scale,) = _numbers(attributes.get("scale_factor"))[:1].tolist() or [1.0]
    (offset,) = _numbers(attributes.get("add_offset"))[:1].tolist() or [0.0]
    if (scale, offset) == (1, 0) and not missing.size:
        return None
    # In float32, an offset would round away the digits that packing kept.
    return Packing(scale, offset, missing, np.dtype("f8") if offset else working_dtype(stored))


def _codes(attribute: Any, stored: np.dtype[Any]) -> Array:
    """Those that a stored number can equal."""
    given = _numbers(attribute)
    with np.errstate(all="ignore"):
        codes = given.astype(stored)
    return codes[~np.isnan(codes) if stored.kind == "f" else codes == given]


def _numbers(attribute: Any) -> Array:
    values = np.ravel(attribute)
    return values if values.dtype.kind in "fiu" else np.empty(0)
