"""Thumbnails, which a table stores as concatenated JPEG files."""

from collections.abc import Sequence

import numpy as np

from .fingerprints import TableKey
from .partitioned_table import PartitionedTable
from .schema import Array

# Thumbnails are read one by one if fewer than one in this many of a block's are needed.
_SPARSE_READ_RATIO = 32


def pack_thumbnails(jpegs: Sequence[bytes]) -> dict[Array, np.ndarray]:
    return {
        Array.THUMBNAIL_SIZE: np.array(list(map(len, jpegs)), np.int32),
        Array.THUMBNAIL: np.frombuffer(b"".join(jpegs), np.uint8),
    }


def read_thumbnails(
    features: PartitionedTable, feature_indices: np.ndarray, verify: bool = True
) -> list[bytes]:
    """Return the JPEG files at `feature_indices`. A vector with no image has an empty one.

    Without `verify`, a few thumbnails of a large block are read alone, with no checksum.
    """
    jpegs, store = [b""] * len(feature_indices), features.store

    def read_block(key: TableKey, indices: np.ndarray, rows: np.ndarray) -> None:
        sizes = store.read_array(key, Array.THUMBNAIL_SIZE)
        ends = np.cumsum(sizes)
        is_sparse = not verify and len(rows) * _SPARSE_READ_RATIO < len(sizes)
        packed = b"" if is_sparse else store.read_array(key, Array.THUMBNAIL).tobytes()
        for index, size, end in zip(
            indices, sizes[rows].tolist(), ends[rows].tolist(), strict=True
        ):
            if is_sparse and size:
                jpegs[index] = store.read_unverified_bytes(key, Array.THUMBNAIL, end - size, end)
            else:
                jpegs[index] = packed[end - size : end]

    list(store.map_in_batches(read_block, features.locate_rows(feature_indices)))
    return jpegs
