"""Vectorised look-up of integer keys."""

from collections.abc import Callable

import numpy as np

MISSING_INDEX = -1


def make_index_finder(keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps query keys to their indices in `keys`, or to MISSING_INDEX."""
    order = np.argsort(keys)
    sorted_keys = keys[order]

    def find_indices(query_keys: np.ndarray) -> np.ndarray:
        if not len(keys):
            return np.full(len(query_keys), MISSING_INDEX)
        positions = np.minimum(np.searchsorted(sorted_keys, query_keys), len(keys) - 1)
        return np.where(sorted_keys[positions] == query_keys, order[positions], MISSING_INDEX)

    return find_indices
