"""Opening and validating arrays of precomputed vectors."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ...errors import SomvocError, UsageError
from ...io.paths import unescape_path
from ...storage.fingerprints import compute_fingerprint

# The source of vectors that were passed as an array.
IN_MEMORY_SOURCE = "array://vectors"

# A 2-D NumPy, Dask or Zarr array, or a `_NpyFile`.
type VectorArray = Any


class _NpyFile:
    """A memory-mapped array that is sent to workers as its path, and not as its data."""

    def __init__(self, path: str) -> None:
        mapped = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype, self.ndim = path, mapped.shape, mapped.dtype, mapped.ndim
        self._offset, self._is_fortran_order = mapped.offset, mapped.flags.fnc

    def __getitem__(self, selection: slice | tuple[slice, ...]) -> np.ndarray:
        mapped = np.memmap(
            self.path,
            self.dtype,
            "r",
            self._offset,
            self.shape,
            "F" if self._is_fortran_order else "C",
        )
        return np.array(mapped[selection])


def is_vector_file(source: str) -> bool:
    path = unescape_path(source)
    metadata_files = (os.path.join(path, name) for name in ("zarr.json", ".zarray"))
    return path.lower().endswith(".npy") or any(map(os.path.exists, metadata_files))


def compute_source_version(source: str, path_list: str | None) -> str:
    """Return a text that changes whenever the file of vectors or `path_list` does."""
    roots = [Path(unescape_path(root)) for root in (source, path_list) if root]
    files = [path for root in roots for path in (root, *sorted(root.rglob("*"))) if path.is_file()]
    return compute_fingerprint(
        [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    )


def open_vector_file(source: str) -> VectorArray:
    path = unescape_path(source)
    try:
        return _NpyFile(path) if path.lower().endswith(".npy") else zarr.open_array(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise SomvocError(
            f"cannot read vectors from {source} ({error}); name a .npy file of numbers, "
            "or a Zarr array and not a group"
        ) from None


def validate_vectors(vectors: object) -> VectorArray:
    """Return the array inside `vectors`, or raise UsageError unless it is a matrix of numbers."""
    from ...som.partitions import unwrap_array

    array = unwrap_array(vectors)
    if len(array.shape) != 2 or not all(array.shape) or array.dtype.kind not in "biuf":
        raise UsageError(
            f"the vectors have shape {array.shape} and type {array.dtype}; "
            "give a 2-D array of numbers, with one row for each image"
        )
    return array
