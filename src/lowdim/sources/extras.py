"""Libraries that are installed only as extras."""

import importlib
from typing import Any


def require(module: str, extra: str, job: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{job} needs {error.name}. Install it from your clone of lowdim with: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
