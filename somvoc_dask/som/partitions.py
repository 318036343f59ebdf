"""Partitioning a 2-D array into lazy row blocks whose bounds are independent of its chunks."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask import delayed

from .masks import strip_mask

_TARGET_BLOCK_COUNT = 8
_MIN_BLOCK_ROWS = 4096
_MAX_BLOCK_VALUES = 1 << 23


@dataclass(frozen=True)
class RowPartitions:
    """Rows in fixed partitions, each a lazy or persisted 2-D array."""

    blocks: Sequence[Any]
    sizes: Sequence[int]
    dimensions: int
    # Whether the blocks are in memory, and so cost nothing to read again.
    is_in_memory: bool = True

    @classmethod
    def from_array(cls, array: Any, block_row_count: int) -> RowPartitions:
        """Partition a NumPy, Dask or Zarr array into blocks of `block_row_count` rows."""
        row_slices = [
            slice(start, start + block_row_count)
            for start in range(0, array.shape[0], block_row_count)
        ]
        sizes = [min(row_slice.stop, array.shape[0]) - row_slice.start for row_slice in row_slices]
        if isinstance(array, np.ndarray):
            blocks = [delayed(array[row_slice], name=uuid.uuid4().hex) for row_slice in row_slices]
        else:
            blocks = list(
                convert_to_dask(array, block_row_count)
                .rechunk((block_row_count, -1))
                .to_delayed()
                .ravel()
            )
        return cls(blocks, sizes, array.shape[1], isinstance(array, np.ndarray))


def convert_to_dask(array: Any, block_row_count: int) -> Any:
    """Return `array` if it is a Dask array, else wrap it in chunks of `block_row_count` rows."""
    import dask.array

    if isinstance(array, dask.array.Array):
        return array
    # Named at random, since the content behind a path can change.
    return dask.array.from_array(array, (block_row_count, -1), name=False, inline_array=True)


def unwrap_array(array: Any) -> Any:
    """Return `array` without an xarray wrapper and with a known length. Reject masked values."""
    if hasattr(array, "dims"):
        array = array.data
    if hasattr(array, "compute_chunk_sizes") and np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return strip_mask(array)


def choose_block_row_count(row_count: int, column_count: int) -> int:
    """Return a block size that allows parallelism, amortises task overhead and bounds memory."""
    preferred_row_count = max(_MIN_BLOCK_ROWS, -(-row_count // _TARGET_BLOCK_COUNT))
    return max(1, min(preferred_row_count, _MAX_BLOCK_VALUES // column_count))
