"""Passes: fold or map a kernel over a source, on threads and within the memory budget."""
