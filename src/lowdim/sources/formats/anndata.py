"""Finds the matrix in an HDF5 or Zarr tree, with the names that AnnData keeps beside it."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.sources.formats import Options, blaming, check_labels, choose_array, flat_shape
from lowdim.sources.formats.chunked import ChunkedShard, Tree
from lowdim.sources.formats.stored_sparse import PARTS, StoredSparseShard
from lowdim.sources.shard import Shard

_LABEL_ROWS = 2**14
_DEEPEST = 32  # since links can make a group its own member


def open_matrix(tree: Tree, options: Options) -> Shard:
    with blaming(tree.name, *tree.errors), tree.root() as root:
        is_annotated = not _is_array(root) and "obs" in root and "_index" in root["obs"].attrs
        key = options.key.strip("/") if options.key else None
        if key is None and (_is_array(root) or _sparse_layout(root)):
            key = ""
        elif key is None and is_annotated and "X" in root:
            key = "X"
        elif key is None or _is_array(root) or key not in root or not _is_data(root[key]):
            key = _choose(tree, root, key)
        shard = _shard(tree, key, root[key] if key else root, options.shape)
        if is_annotated:
            _annotate(shard, tree, root, key, options.labels or [])
        if not shard.label_names:
            check_labels(options.labels, [], f"{shard.name}, which is without an AnnData obs,")
    return shard


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def _is_data(node: Any) -> bool:
    return _is_array(node) or bool(_sparse_layout(node))


def _sparse_layout(node: Any) -> str | None:
    kind = _text(node.attrs.get("encoding-type", ""))
    return kind.removesuffix("_matrix") if kind in ("csr_matrix", "csc_matrix") else None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _choose(tree: Tree, root: Any, key: str | None) -> str:
    shapes = {} if _is_array(root) else dict(_shapes(tree, root))
    try:
        return choose_array(Path(tree.name), key, shapes)
    except ValueError:
        if key is None and any("pandas_type" in node.attrs for _, node in tree.children(root)):
            raise ValueError(
                f"{tree.name} holds pandas tables in pandas' own layout. Pass "
                "pandas.read_hdf(path), or save that as Parquet."
            ) from None
        raise


def _shapes(tree: Tree, group: Any, prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    """Of every array of numbers below `group`."""
    for name, node in sorted(tree.children(group), key=lambda child: child[0]):
        if _is_array(node):
            if node.dtype.kind in "fiub":
                yield prefix + name, node.shape or ()
        elif _sparse_layout(node):
            yield prefix + name, tuple(node.attrs["shape"])
        elif prefix.count("/") < _DEEPEST:
            yield from _shapes(tree, node, f"{prefix}{name}/")


def _shard(tree: Tree, key: str, node: Any, shape: tuple[int, int] | None) -> Shard:
    name = f"{tree.name}[{key}]" if key else tree.name
    stored = (node.shape or ()) if _is_array(node) else node.attrs["shape"]
    flat_shape(tuple(map(int, stored)), shape, name)
    if _is_array(node):
        chunked = ChunkedShard(tree, key, node)
        return (not chunked.packing and tree.plain_shard(node, chunked)) or chunked
    if _sparse_layout(node) != "csr":
        raise ValueError(
            f"{name} is a CSC matrix, which cannot be read by rows. Save its .tocsr(), or load it "
            "with anndata and pass the matrix."
        )
    if any(len(node[part].shape or ()) != 1 for part in PARTS):
        raise ValueError(f"{name} is a malformed sparse matrix: its parts must be 1-D")
    vectors = [ChunkedShard(tree, f"{key}/{p}".lstrip("/"), node[p]) for p in PARTS]
    shard = StoredSparseShard(tree.path, name, node.attrs["shape"], vectors)
    shard.seeks = vectors[0].seeks
    return shard


def _annotate(shard: Shard, tree: Tree, root: Any, key: str, wanted: list[str]) -> None:
    has_genes = key in ("X", "raw/X") or key.startswith("layers/")
    genes = "raw/var" if key == "raw/X" else "var"
    if has_genes and genes in root:
        index = _Column(tree, root, f"{genes}/{_text(root[genes].attrs['_index'])}", shard.shape[1])
        with index.opened() as read:
            shard.column_names = list(map(str, read(slice(None))[0]))
    if has_genes or key.startswith(("obsm/", "obsp/")):
        index_name = _text(root["obs"].attrs["_index"])
        check_labels(wanted, sorted(root["obs"]), f"the obs of {tree.name}")
        names = list(dict.fromkeys([index_name, *wanted]))
        columns = [_Column(tree, root, f"obs/{name}", shard.shape[0]) for name in names]
        shard.label_names = ["obs_names" if name == "_index" else name for name in names]
        # Of a copy, since a cycle would delay the removal of the shard's temporary file.
        shard.labels = functools.partial(_labels, copy.copy(shard), columns)  # type: ignore[method-assign]


class _Column:
    """A column of `obs` or `var`: an array, codes with categories, or values with a mask."""

    def __init__(self, tree: Tree, root: Any, key: str, length: int) -> None:
        self._tree, node = tree, root[key]
        parts = ("codes", "categories") if "categories" in _members(node) else ("values", "mask")
        self._keys = [key] if _is_array(node) else [f"{key}/{part}" for part in parts]
        if root[self._keys[0]].shape != (length,):
            raise ValueError(f"{tree.name}[{key}] should have {length} entries, as the matrix does")
        for part in self._keys:
            tree.watch(part, root[part])

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield a function of a slice, which gives its values and which of them are missing."""
        with contextlib.ExitStack() as stack:
            main, *other = (stack.enter_context(self._tree.reader(key)) for key in self._keys)
            if not other:
                yield lambda rows: (main((rows,)), None)
            elif self._keys[1].endswith("/mask"):
                yield lambda rows: (main((rows,)), other[0]((rows,)))
            else:
                categories = other[0]((slice(None),))
                if not len(categories):
                    categories = np.array([""])
                yield lambda rows: (categories[(codes := main((rows,)))], codes < 0)


def _members(node: Any) -> Any:
    return () if _is_array(node) else node


def _labels(shard: Any, columns: list[_Column]) -> Iterator[Any]:
    import pyarrow as pa

    def converted(values: Any, missing: Any) -> Any:
        if values.dtype.kind in "OUT":
            return pa.array(values.astype(object), pa.string(), mask=missing)
        return pa.array(values, mask=missing)

    shard._check_unchanged()
    with blaming(shard.name, OSError, IndexError), contextlib.ExitStack() as stack:
        readers = [stack.enter_context(column.opened()) for column in columns]
        for start in range(0, shard.shape[0], _LABEL_ROWS):
            rows = slice(start, start + _LABEL_ROWS)
            yield pa.record_batch([converted(*read(rows)) for read in readers], shard.label_names)
    shard._check_unchanged()
