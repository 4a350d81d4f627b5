"""Text that a spreadsheet would run as a formula, kept as text by an apostrophe before it."""

from typing import Any

import pyarrow.compute as pc

# A spreadsheet runs a cell that starts so, unless it is a plain number.
_SIGNS = "-=+@\uff1d\uff0b\uff0d\uff20"
_FORMULA = rf"^[\t\r\n]|^[\s\x{{a0}}]*[{_SIGNS}]"
_SIGNED_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"


def escaped(text: Any) -> Any:
    """Of an Arrow column of strings."""
    runs = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def unescaped(name: str) -> str:
    """A column's name without the apostrophe that `escaped` gave it, so that models find it."""
    return name[1:] if name[:1] == "'" and name[1:].lstrip().startswith(tuple(_SIGNS)) else name
