"""Principal component analysis (PCA), which reduces features to short unit vectors."""

import numpy as np

from .normalisation import normalise_rows

# Each axis is divided by this power of its singular value; 1 would be full whitening.
_WHITENING_EXPONENT = 0.2
_OVERSAMPLING_COUNT = 32
_POWER_ITERATION_COUNT = 3
# A row is an outlier if its norm or distance differs from the reference by more than this factor.
_OUTLIER_FACTOR = 8
# More distant rows than this, of ordinary norm, may be a category and are left unchanged.
_MAX_ISOLATED_ROWS = 3


def shrink_outliers(sample: np.ndarray) -> np.ndarray:
    """Return `sample` with its outlying rows moved in to a typical distance from the median.

    One such row would otherwise determine the mean, and so every other row's direction from it.
    Up to a quarter of the rows can be outliers if their norms are atypical too.
    """
    median = np.median(sample, axis=0)
    distances, norms = (
        np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))
        for rows in (sample - median, sample)
    )
    typical_distance, typical_norm = np.quantile(distances, 0.75, method="lower"), np.median(norms)
    is_rescaled = (norms > _OUTLIER_FACTOR * typical_norm) | (
        _OUTLIER_FACTOR * norms < typical_norm
    )
    is_outlier = is_rescaled & (distances > _OUTLIER_FACTOR * typical_distance)
    inlier_distances = np.sort(distances[~is_outlier])
    if len(inlier_distances) > 4 * _MAX_ISOLATED_ROWS:
        is_outlier |= distances > _OUTLIER_FACTOR * inlier_distances[-1 - _MAX_ISOLATED_ROWS]
    if not (typical_distance and is_outlier.any()):
        return sample
    shrunk, scales = sample.copy(), typical_distance / distances[is_outlier, None]
    shrunk[is_outlier] = median + scales * (sample[is_outlier] - median)
    return shrunk


def fit_projection(sample: np.ndarray, dimensions: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the partly whitened principal axes of `sample`.

    The axes have shape (feature_count, at most `dimensions`), and come from randomised subspace
    iteration.
    """
    mean = sample.mean(axis=0)
    centred = sample - mean
    basis_size = min(dimensions + _OVERSAMPLING_COUNT, *sample.shape)
    basis = np.random.default_rng(seed).standard_normal((sample.shape[1], basis_size), np.float32)
    for _ in range(_POWER_ITERATION_COUNT):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    projected = (centred @ basis).astype(float)
    variances, eigenvectors = np.linalg.eigh(projected.T @ projected)
    # Axes that hold only rounding error must not be amplified by whitening.
    component_count = min(dimensions, max(1, int((variances > 1e-7 * variances[-1]).sum())))
    singular_values = np.sqrt(np.maximum(variances[::-1][:component_count], 1e-12))
    return mean, (
        basis @ (eigenvectors[:, ::-1][:, :component_count] / singular_values**_WHITENING_EXPONENT)
    ).astype(np.float32)


def project_features(features: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Project `features` with the result of `fit_projection`, and normalise each row."""
    return normalise_rows((features - mean) @ axes)
