"""Reinitialising dead units (those with no hits), and restoring topological order afterwards."""

from itertools import product

import numpy as np

from .grid import Grid

_MAX_DEAD_CANDIDATES = 32
_WINDOW_SIDE = 14
_REORDERING_RADII = 2.0, 2.0, 1.5, 1.5, 1.0, 1.0


def reinitialise_dead_units(
    grid: Grid,
    centred_weights: np.ndarray,
    hit_counts: np.ndarray,
    distance_sums: np.ndarray,
    seed: int,
) -> None:
    """Split each high-error unit with a dead unit near it on `grid`, in place.

    The pair get opposite perturbations of the same weights, so each takes about half of the rows.
    `hit_counts` and `distance_sums` have one value per unit.
    """
    from scipy.spatial import KDTree

    dead_units = np.flatnonzero(hit_counts == 0)
    mean_distances = distance_sums / np.maximum(hit_counts, 1e-30)
    errors = distance_sums * mean_distances * (hit_counts > 1)
    split_count = min(len(dead_units), np.count_nonzero(errors))
    high_error_units = np.argsort(-errors, kind="stable")[:split_count]
    if not len(high_error_units):
        return
    ranks = list(range(1, min(len(dead_units), _MAX_DEAD_CANDIDATES) + 1))
    tree = KDTree(grid.compute_coordinates(dead_units))
    _, nearest_indices = tree.query(grid.compute_coordinates(high_error_units), ranks)
    nearest_dead_units = dead_units[nearest_indices]
    target_by_dead_unit: dict[int, int] = {}
    for target, candidates in zip(
        high_error_units.tolist(), nearest_dead_units.tolist(), strict=True
    ):
        dead_unit = next((unit for unit in candidates if unit not in target_by_dead_unit), None)
        if dead_unit is not None:
            target_by_dead_unit[dead_unit] = target
    moved_units, split_units = np.array(list(target_by_dead_unit.items())).T
    perturbations = np.random.default_rng(seed).standard_normal(
        (len(target_by_dead_unit), centred_weights.shape[1]), np.float32
    )
    perturbations *= 0.05 * mean_distances[split_units, None] / centred_weights.shape[1] ** 0.5
    centred_weights[moved_units] = centred_weights[split_units] + perturbations
    centred_weights[split_units] -= perturbations


def reorder_units(grid: Grid, centred_weights: np.ndarray) -> None:
    """Permute `centred_weights` in place, window by window, so that adjacent units are similar."""
    from scipy.optimize import linear_sum_assignment

    units = np.arange(grid.unit_count).reshape(grid.shape)
    for pass_index, radius in enumerate(_REORDERING_RADII):
        neighbour_directions = grid.apply_gaussian_blur(centred_weights, radius) - centred_weights
        neighbour_directions /= np.maximum(
            np.linalg.norm(neighbour_directions, axis=1, keepdims=True), 1e-20
        )
        shift = pass_index * 5 % _WINDOW_SIDE
        for top, left in product(*(range(-shift, side, _WINDOW_SIDE) for side in grid.shape)):
            bottom, right = top + _WINDOW_SIDE, left + _WINDOW_SIDE
            window = units[max(top, 0) : bottom, max(left, 0) : right].ravel()
            similarities = neighbour_directions[window] @ centred_weights[window].T
            _, order = linear_sum_assignment(similarities, maximize=True)
            centred_weights[window] = centred_weights[window[order]]
