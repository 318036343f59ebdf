"""Kohonen's online rule: each row in turn moves its BMU and that unit's neighbours towards it."""

from dataclasses import replace

import numpy as np

from .bmu_search import centre_and_augment
from .model import SomModel
from .schedule import TrainingStep

_RUN_LENGTH_RANGE = 8, 32


def update_online(
    model: SomModel, rows: np.ndarray, sample_weight: np.ndarray | None, step: TrainingStep
) -> SomModel:
    """Return `model` after one update for each of `rows`, in an order seeded by `step.index`."""
    order = np.random.default_rng(step.index).permutation(len(rows))
    centred_weights = model.centred_weights
    points = centre_and_augment(rows[order], model.origin, centred_weights.dtype)[:, :-1]
    multipliers = np.ones(len(rows)) if sample_weight is None else sample_weight[order]
    learning_rates = np.minimum(1, step.learning_rate * multipliers)
    units = np.arange(model.grid.unit_count)
    coordinates = model.grid.compute_coordinates(units).T.astype(np.float32, order="C")
    run_length = int(np.clip(rows.shape[1], *_RUN_LENGTH_RANGE))
    # Tracking coefficients relies on inner products, which ill-conditioned data makes imprecise.
    update_run = (
        _update_by_coefficients if centred_weights.dtype == np.float32 else _update_sequentially
    )
    for start in range(0, len(rows), run_length):
        run = slice(start, start + run_length)
        centred_weights = update_run(
            centred_weights, points[run], learning_rates[run].tolist(), coordinates, step.radius
        )
    return replace(model, centred_weights=centred_weights)


def _update_sequentially(
    weights: np.ndarray,
    points: np.ndarray,
    learning_rates: list[float],
    coordinates: np.ndarray,
    radius: float,
) -> np.ndarray:
    """Return `weights` updated by each of `points`, with each BMU found from differences."""
    for point, learning_rate in zip(points, learning_rates, strict=True):
        differences = point - weights
        bmu = np.hypot.reduce(differences, axis=1, initial=0).argmin()
        grid_offsets = coordinates - coordinates[:, [bmu]]
        squared_grid_distances = np.square(grid_offsets).sum(axis=0)
        exponents = -0.5 * squared_grid_distances / max(radius, 0.01) ** 2
        influence = learning_rate * np.exp(exponents) * (exponents > -12.5)
        weights = weights + influence[:, None] * differences
    return weights


def _update_by_coefficients(
    weights: np.ndarray,
    points: np.ndarray,
    learning_rates: list[float],
    coordinates: np.ndarray,
    radius: float,
) -> np.ndarray:
    """Return the result of `_update_sequentially`, computed from inner products.

    Each unit remains a linear combination of its initial weights and `points`. Tracking the
    coefficients gives the same BMUs, at a cost per point that is independent of the column count.
    """
    (y, x), exponent_scale = coordinates, -0.5 / max(radius, 0.01) ** 2
    unit_products, point_products = points @ weights.T, points @ points.T
    squared_norms = np.einsum("ij,ij->i", weights, weights)
    point_coefficients = np.zeros_like(unit_products)
    initial_coefficients = np.ones_like(squared_norms)
    for index, learning_rate in enumerate(learning_rates):
        products = (
            initial_coefficients * unit_products[index]
            + point_products[index, :index] @ point_coefficients[:index]
        )
        bmu = (2 * products - squared_norms).argmax()
        exponents = exponent_scale * ((y - y[bmu]) ** 2 + (x - x[bmu]) ** 2)
        # The Gaussian is truncated, which also keeps denormal numbers out.
        bounded_exponents = np.maximum(exponents, -13)
        gaussian = np.exp(bounded_exponents)
        influence = point_coefficients[index] = learning_rate * gaussian * (exponents > -12.5)
        retention = 1 - influence
        squared_norms = retention * (retention * squared_norms + 2 * influence * products)
        squared_norms += influence**2 * point_products[index, index]
        point_coefficients[:index] *= retention
        initial_coefficients *= retention
    return initial_coefficients[:, None] * weights + point_coefficients.T @ points
