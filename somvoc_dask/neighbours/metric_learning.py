"""Learning a linear metric from the differences between nearest neighbours, without labels."""

import numpy as np

from ..numerics.normalisation import normalise_rows
from .edge_weights import compute_edge_weights
from .top_k_accumulator import TopKAccumulator

# Few enough that a class of five images supplies all of them.
_NEIGHBOUR_COUNT = 4
# Each iteration searches in the previous one's metric, where more neighbours are of one class.
_ITERATION_COUNT = 3
# Added to each axis's variance, as a share of the mean variance between neighbours.
_MIN_REGULARISATION = 0.1
_MIN_CORRELATION = 1e-3
# Axes without correlation keep up to this share of the variance, since outliers differ along them.
_MIN_NOISE_SHARE = 0.05


def learn_metric(
    points: np.ndarray, query_indices: np.ndarray, dimensions: int, min_top_correlation: float
) -> np.ndarray | None:
    """Return the axes along which nearest neighbours agree most.

    This is linear discriminant analysis with neighbours in place of classes. Each axis is scaled to
    unit variance between neighbours, which shrinks pose and background. It is then weighted by the
    correlation between neighbours along it, which shrinks noise.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_features)
        Unit vectors of centred features.
    query_indices : ndarray of shape (n_queries,)
        The points whose neighbours are searched among all of `points`.
    dimensions : int
        The maximum number of axes.
    min_top_correlation : float
        The correlation that at least one axis must reach.

    Returns
    -------
    ndarray of shape (n_features, n_axes), or None
        The axes, by descending correlation. None if none reaches `min_top_correlation`.
    """
    from scipy.linalg import eigh

    point_count, feature_count = points.shape
    axes = np.eye(feature_count, dtype=np.float32)
    if point_count <= 2 * _NEIGHBOUR_COUNT:
        return axes[:, :dimensions]
    total_covariance = (points.T @ points).astype(float) / point_count
    # With few points for each axis, an unregularised metric would only memorise their neighbours.
    regularisation = _MIN_REGULARISATION + feature_count / len(query_indices)
    for _ in range(_ITERATION_COUNT):
        covariance = _compute_neighbour_covariance(points, query_indices, axes)
        ridge = regularisation * max(covariance.diagonal().mean(), 1e-9) * np.eye(feature_count)
        variance_ratios, eigenvectors = eigh(total_covariance + ridge, covariance + ridge)
        correlations = np.maximum(1 - 1 / variance_ratios, _MIN_CORRELATION)
        if correlations[-1] < min_top_correlation:
            return None
        weights = _compute_axis_weights(correlations[-dimensions:], variance_ratios[-dimensions:])
        axes = (eigenvectors[:, -dimensions:] * weights)[:, ::-1].astype(np.float32)
    return axes


def _compute_axis_weights(correlations: np.ndarray, variances: np.ndarray) -> np.ndarray:
    weights = correlations / (1 + correlations)
    min_weight = np.sqrt(_MIN_NOISE_SHARE * np.mean(np.square(weights) * variances))
    return np.maximum(weights, min(min_weight, weights.max()))


def _compute_neighbour_covariance(
    points: np.ndarray, query_indices: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Return half the covariance of the differences between neighbours, searched along `axes`."""
    embeddings = normalise_rows(points @ axes)
    accumulator = TopKAccumulator(embeddings[query_indices], _NEIGHBOUR_COUNT, query_indices)
    accumulator.add_candidates(embeddings, 0, np.arange(len(query_indices)))
    neighbours, similarities = accumulator.get_result()
    # Much more distant neighbours lie outside a small class, and would shrink its own axis.
    weights = np.minimum(2 * compute_edge_weights(similarities), 1)
    differences = (points[query_indices, None] - points[neighbours]) * weights[..., None]
    differences = differences.reshape(-1, points.shape[1])
    return (differences.T @ differences).astype(float) / (2 * np.square(weights).sum())
