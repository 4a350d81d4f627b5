"""Blocks of rows from storage and back. No statistics."""

from lowdim.sources.scan import as_source, as_stream, scan
from lowdim.sources.source import Source

__all__ = ["Source", "as_source", "as_stream", "scan"]
