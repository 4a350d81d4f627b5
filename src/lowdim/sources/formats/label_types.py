"""One Arrow type for each label column, though shards may store it in several."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lowdim.sources.source import Source


def plain_labels(source: Source) -> Iterator[Any]:
    """Tables without dictionaries or views, which differ from one batch to the next."""
    for batch in source.label_batches():
        yield pa.table(list(map(_plain, batch.columns)), source.label_names)


def _plain(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = _plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def common_types(source: Source) -> list[Any]:
    """For each column, the type that holds all its values unchanged, which may have to be text."""
    found = dict.fromkeys(tuple(table.schema.types) for table in plain_labels(source))
    return [_common_type(source, j, kinds) for j, kinds in enumerate(zip(*found, strict=True))]


def _common_type(source: Source, place: int, kinds: tuple[Any, ...]) -> Any:
    if len(set(kinds)) == 1:
        return kinds[0]
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        schemas = [pa.schema({"": kind}) for kind in kinds]
        (widest,) = pa.unify_schemas(schemas, promote_options="permissive").types
        # A cast raises if a value would change, except that it rounds decimals to floats.
        if not (pa.types.is_floating(widest) and any(map(pa.types.is_decimal, kinds))):
            for table in plain_labels(source):
                table.column(place).cast(widest)
            return widest
    return pa.string()


def converted(column: Any, kind: Any) -> Any:
    return as_text(column) if kind == pa.string() else column.cast(kind)


def is_scalar(kind: Any) -> bool:
    """Whether Arrow prints it as a number, a time or a truth value."""
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def as_text(column: Any) -> Any:
    if is_scalar(column.type) or column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.string())
    return pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())
