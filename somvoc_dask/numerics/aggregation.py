"""Grouped sums."""

import numpy as np
import scipy.sparse


def sum_by_key(
    keys: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct `keys`, which are non-negative, and the sums of `rows`."""
    weights = np.ones(len(keys), np.float32) if weights is None else weights
    is_present = np.bincount(keys) > 0
    group_indices = (np.cumsum(is_present) - 1)[keys]
    membership = scipy.sparse.csc_array(
        (weights, group_indices, np.arange(len(keys) + 1)),
        shape=(int(is_present.sum()), len(keys)),
    )
    return np.flatnonzero(is_present), membership @ rows
