"""Distances between rows and units, and the quality measures of a SOM."""

from dataclasses import replace

import numpy as np

from .model import SomModel
from .precision import MIN_SQUARED_DISTANCE, compute_pair_distances

# Below this fraction of a row's squared norm, a squared distance has lost digits to cancellation.
_MIN_RELATIVE_SQUARE = 1e-6


def compute_unit_distances(model: SomModel, rows: np.ndarray) -> np.ndarray:
    """Return the float64 distance from each row to each unit, as (row_count, unit_count)."""
    origin = model.origin.astype(float)
    points, weights = rows - origin, model.flat_weights - origin
    squared_norms = np.einsum("ij,ij->i", points, points)[:, None]
    squared_distances = points @ (-2 * weights.T)
    squared_distances += squared_norms
    squared_distances += np.einsum("ij,ij->i", weights, weights)
    imprecise = np.flatnonzero(
        squared_distances < _MIN_RELATIVE_SQUARE * squared_norms + MIN_SQUARED_DISTANCE
    )
    row_indices, unit_indices = np.divmod(imprecise, len(weights))
    squared_distances[row_indices, unit_indices] = 0
    distances = np.sqrt(squared_distances, out=squared_distances)
    distances[row_indices, unit_indices] = compute_pair_distances(
        rows, model.flat_weights, unit_indices, row_indices
    )
    return distances


def compute_bmu_distances(model: SomModel, rows: np.ndarray) -> np.ndarray:
    """Return the float64 distance from each of `rows` to its best-matching unit."""
    return compute_pair_distances(rows, model.flat_weights, model.find_bmus(rows))


def has_topographic_error(model: SomModel, rows: np.ndarray) -> np.ndarray:
    """Return, for each of `rows`, whether its two nearest units are not adjacent."""
    units = model.find_nearest_units(rows, min(2, model.grid.unit_count))[0]
    return ~model.grid.are_adjacent(units[:, 0], units[:, -1])


def measure_exact_share(model: SomModel, rows: np.ndarray) -> float:
    """Return the fraction of `rows` whose BMU is as near as the one from an unpruned search."""
    return float(
        np.mean(
            compute_bmu_distances(model, rows)
            <= compute_bmu_distances(replace(model, pruned=False), rows)
        )
    )


def compute_u_matrix(model: SomModel) -> np.ndarray:
    """Return each unit's mean distance to its adjacent units, in the shape of the grid."""
    grid, units = model.grid, np.arange(model.grid.unit_count)
    sums, counts = np.zeros((2, grid.unit_count))
    for offset in {1, grid.columns - 1, grid.columns, grid.columns + 1} - {0}:
        source_units = units[: max(0, grid.unit_count - offset)]
        source_units = source_units[grid.are_adjacent(source_units, source_units + offset)]
        distances = np.linalg.norm(
            model.centred_weights[source_units] - model.centred_weights[source_units + offset],
            axis=1,
        )
        for endpoints in (source_units, source_units + offset):
            sums[endpoints] += distances
            counts[endpoints] += 1
    return (sums / np.maximum(counts, 1)).reshape(grid.shape)
