"""Rejecting masked values, which NumPy's conversions replace with the data under the mask."""

from typing import Any

import numpy as np

from ..errors import UsageError


def strip_mask(array: Any, parameter_name: str = "the data") -> Any:
    """Return `array` without its mask, or raise `UsageError` if any value is masked.

    A Dask array is checked when it is computed, since its metadata may not show its chunks' type.
    """
    if hasattr(array, "map_blocks") and hasattr(array, "numblocks"):
        meta = np.empty((0,) * array.ndim, array.dtype)
        return array.map_blocks(_strip_block_mask, parameter_name, meta=meta)
    if isinstance(array, list | tuple) and any(map(np.ma.isMaskedArray, array)):
        array = np.ma.stack(array)
    return _strip_block_mask(array, parameter_name)


def _strip_block_mask(block: Any, parameter_name: str, block_info: Any = None) -> Any:
    if not np.ma.isMaskedArray(block):
        return block
    if np.ma.is_masked(block):
        index = np.argwhere(np.atleast_1d(block.mask))[0]
        if block_info:
            starts = [start for start, _ in block_info[0]["array-location"]]
            index = index + np.nan_to_num(starts).astype(int)
        raise UsageError(
            f"{parameter_name} has a masked value at index {tuple(index.tolist())}; masks are not "
            "supported, so remove or fill the masked values"
        )
    return block.data
