"""What every model and accumulator shares: parameters, checks of later input, and saving."""

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lowdim import __version__, _summaries
from lowdim.passes.checkpoint import checkpointing
from lowdim.sources import Source
from lowdim.sources.outputs import StrPath, atomic_file, check_output_path
from lowdim.sources.scan import as_named_source
from lowdim.sources.shard import Array

FORMAT_VERSION = 1
HEADER_KEY = "lowdim"


class NotFittedError(ValueError, AttributeError):
    """A result was asked for before there was enough data."""


def not_fitted(message: str) -> Exception:
    # Code that has imported scikit-learn catches its class, which has the same bases.
    exceptions = sys.modules.get("sklearn.exceptions")
    return (exceptions.NotFittedError if exceptions else NotFittedError)(message)


@functools.cache
def _defaults(cls: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(cls).parameters.items()}


class Picked(NamedTuple):
    """Where the command line found a model's features, in a file whose columns have no names."""

    width: int
    columns: list[int]


class Beside(NamedTuple):
    """The columns that the command line read as labels: those it carried, and those it dropped."""

    carried: list[str]
    dropped: list[str]


class Model:
    """Subclasses store each constructor argument, unchanged, under its own name."""

    n_features_in_: int
    feature_names_in_: Array
    _inputs: frozenset[Path] = frozenset()
    _picked: Picked | None = None
    _beside: Beside | None = None

    def _keep_params(self, arguments: dict[str, Any]) -> None:
        """Store a long constructor's `locals()`."""
        self.__dict__.update({name: arguments[name] for name in _defaults(type(self))})  # type: ignore[arg-type]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in _defaults(type(self))}  # type: ignore[arg-type]

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for {self!r}. Valid parameters: {list(known)}"
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = _defaults(type(self))  # type: ignore[arg-type]
        params = self.get_params().items()
        changed = [
            f"{name}={value!r}" for name, value in params if repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def summary(self, max_rows: int | None = 30) -> None:
        """Print what the fit found, in tables of at most `max_rows` rows."""
        self._check_fitted()
        print(_summaries.summarise(self, max_rows))

    def save(self, path: StrPath) -> None:
        """Write the fitted model to an `.npz` file, which `lowdim.load` opens."""
        self._check_fitted()
        target = check_output_path(path, self._inputs)
        state = self._state()
        arrays: Any = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
        names = getattr(self, "feature_names_in_", None)
        header = {
            "format": FORMAT_VERSION,
            "written_by": __version__,
            "class": type(self).__name__,
            "params": self.get_params(),
            "n_features": self.n_features_in_,
            "feature_names": None if names is None else list(names),
            "picked": self._picked,
            "beside": self._beside,
            "state": {key: value for key, value in state.items() if key not in arrays},
        }
        arrays[HEADER_KEY] = np.array(json.dumps(header, default=_plain))
        with atomic_file(target) as file:
            np.savez(file, **arrays)

    def _checkpointing(self, path: StrPath) -> contextlib.AbstractContextManager[None]:
        """For `fit(..., checkpoint=path)` to call itself in."""
        return checkpointing(path, type(self).__name__, self.get_params())

    def _state(self) -> dict[str, Any]:
        """What fitting found, as float64 arrays and JSON values."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        """The inverse of `_state`. Raises KeyError or ValueError if `state` is damaged."""
        raise NotImplementedError

    def _is_fitted(self) -> bool:
        return "n_features_in_" in self.__dict__

    def _check_fitted(self) -> None:
        if not self._is_fitted():
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first")

    def _set_features(self, count: int, names: Iterable[str] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("_picked", None)
        self.__dict__.pop("_beside", None)
        if names is not None:
            self.feature_names_in_ = np.array(list(names), dtype=object)

    def _check_features(self, count: int, names: Iterable[str] | None, what: str) -> None:
        """Refuse columns that are not those seen so far."""
        known = self.__dict__.get("feature_names_in_")
        if known is not None and names is not None and list(known) != list(names):
            raise ValueError(_describe_mismatch(list(known), list(names)))
        if count != self.n_features_in_:
            raise ValueError(
                f"{what} has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )

    def _check_source(self, source: Source) -> None:
        self._check_fitted()
        self._check_features(source.shape[1], source.column_names, source.name)

    def _match_source(self, X: Any) -> Source:
        """The fitted columns of `X`, in the fitted order: by name, if both sides have names.

        Give it the user's `X` rather than `as_source(X)`, which refuses a frame with text in it.
        """
        self._check_fitted()
        known = self.__dict__.get("feature_names_in_")
        source = as_named_source(X, None if known is None else list(known))
        self._check_source(source)
        return source


def _describe_mismatch(known: list[str], given: list[str]) -> str:
    """In scikit-learn's words, which its users' tests match."""
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(given) - set(known)), sorted(set(known) - set(given))
    for title, names in [
        ("unseen at fit time", unseen),
        ("seen at fit time, yet now missing", missing),
    ]:
        if names:
            shown = names if len(names) <= 5 else [*names[:5], "..."]
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    return message


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, range) or hasattr(value, "to_numpy"):
        return list(value)
    if hasattr(value, "split"):  # a splitter cannot be rebuilt without running code from the file
        return repr(value)
    raise TypeError(f"the parameter value {value!r} cannot be saved; use a number or a string")


def saved_array(state: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    """An array of a saved state, checked, since kernels trust its shape."""
    array = state[key]
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or array.shape != shape:
        raise ValueError(f"{key} should be a floating-point array of shape {shape}")
    return np.ascontiguousarray(array, np.float64)
