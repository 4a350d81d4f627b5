"""What the pictures share: Matplotlib, labels that stay text, and checks of arguments."""

import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowdim._summaries.text import short_name
from lowdim.sources import extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# Matplotlib would otherwise typeset what lies between dollar signs, or hand a label to TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "zorder": 1}
_LABEL_LENGTH = 28


def matplotlib(module: str) -> Any:
    return extras.require(f"matplotlib.{module}", "plot", "A picture")


def axes(ax: Axes | None) -> Axes:
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def label(name: Any) -> str:
    return short_name(name, _LABEL_LENGTH)


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[Any], beside: bool = False) -> Any:
    """The names are set afterwards, since Matplotlib skips those that begin with an underscore."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False} if beside else {}
    box = ax.legend(handles, ["."] * len(handles), fontsize="small", **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=label(name), **PLAIN)
    return box


def whole_ticks(axis: Any) -> None:
    locator = matplotlib("ticker").MaxNLocator
    axis.set_major_locator(locator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def require(model: Any, attribute: str, expected: str) -> None:
    if hasattr(model, "_check_fitted"):
        model._check_fitted()
    if not hasattr(model, attribute):
        raise TypeError(f"this picture needs {expected}, not this {type(model).__name__}")


def positions(chosen: Any, count: int, what: str) -> list[int]:
    """One or more places among `count`, checked and made non-negative."""
    places = list(np.atleast_1d(chosen))
    if not places or not all(isinstance(place, numbers.Integral) for place in places):
        raise ValueError(f"{what}s are chosen by one or more integers, not {chosen!r}")
    for place in places:
        if not -count <= place < count:
            raise ValueError(f"there is no {what} {place} among {count:,}, counted from 0")
    return [int(place) % count for place in places]


def largest(sizes: Any, top: int) -> Any:
    """The places of the `top` largest sizes, largest first."""
    if not isinstance(top, numbers.Integral) or top < 0:
        raise ValueError(f"top must be an integer that is not negative, not {top!r}")
    return np.argsort(-sizes, kind="stable")[:top]


def component_title(model: Any, component: int) -> str:
    if hasattr(model, "explained_variance_ratio_"):
        return f"PC{component + 1} ({model.explained_variance_ratio_[component]:.1%})"
    return f"{'coordinate' if hasattr(model, 'embedding_') else 'component'} {component + 1}"
