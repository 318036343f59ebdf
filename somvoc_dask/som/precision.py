"""Distances without cancellation error, and the float type that a map's weights need."""

from typing import Literal

import numpy as np

# How a map trains. "float32": always in float32. "auto": in float64, with near-ties resolved, if
# the data is ill-conditioned. "exact": as "auto", but near-ties are resolved on any data.
type Precision = Literal["float32", "auto", "exact"]

# Sums of squares below this have lost precision to float64 underflow.
MIN_SQUARED_DISTANCE = 1e-280
_PAIR_BLOCK_VALUES = 1 << 16
_CONDITION_SAMPLE_ROWS = 128
# float32 sums resolve about 1e-6 of a row's magnitude; rows must be much further apart than that.
_MIN_RELATIVE_SPACING = 1e-3
# Squares of smaller magnitudes approach float32 underflow.
_MIN_FLOAT32_MAGNITUDE = 1e-12


def compute_pair_distances(
    rows: np.ndarray, weights: np.ndarray, units: np.ndarray, row_indices: np.ndarray | None = None
) -> np.ndarray:
    """Return the float64 norms of `rows[row_indices] - weights[units]`; by default, of all rows."""
    distances = np.empty(len(units))
    block_size = max(1, _PAIR_BLOCK_VALUES // rows.shape[1])
    for start in range(0, len(units), block_size):
        block = slice(start, start + block_size)
        differences = weights.take(units[block], axis=0).astype(float, copy=False)
        differences -= rows[block] if row_indices is None else rows[row_indices[block]]
        squared_distances = np.einsum("ij,ij->i", differences, differences)
        distances[block] = np.sqrt(squared_distances)
        if (underflows := squared_distances < MIN_SQUARED_DISTANCE).any():
            distances[block][underflows] = np.hypot.reduce(differences[underflows], 1, initial=0)
    return distances


def select_weight_dtype(rows: np.ndarray, origin: np.ndarray) -> type[np.floating]:
    """Return float64 if float32 offsets from `origin` cannot resolve a tenth of sampled `rows`."""
    from scipy.spatial.distance import pdist, squareform

    indices = np.random.default_rng(0).permutation(len(rows))[:_CONDITION_SAMPLE_ROWS]
    sample = rows[indices].astype(float)
    magnitudes = np.abs(sample - origin).max(axis=1)
    if 0 < magnitudes.max() < _MIN_FLOAT32_MAGNITUDE:
        return np.float64
    pair_distances = squareform(pdist(sample, "chebyshev"))
    spacings = pair_distances.min(axis=1, where=pair_distances > 0, initial=np.inf)
    is_unresolved = spacings < _MIN_RELATIVE_SPACING * magnitudes
    return np.float64 if is_unresolved.mean() > 0.1 else np.float32
