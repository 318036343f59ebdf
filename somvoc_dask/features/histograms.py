"""Bag-of-visual-words encoding: word assignment, histograms and the combined features."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache

import numpy as np
import scipy.sparse

from ..backends.backend_selection import get_search_backend
from ..numerics.normalisation import normalise_rows
from ..som.bmu_search import centre_and_augment
from ..som.model import SomModel


def make_word_assigner(
    codebook: SomModel, words_per_descriptor: int, quantised: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps descriptors to their nearest visual words, nearest first.

    Its result has shape (descriptor_count, words_per_descriptor), or fewer columns if `codebook`
    has fewer words. A `quantised` search takes uint8 descriptors; it is faster and nearly exact.
    """
    k = min(words_per_descriptor, codebook.grid.unit_count)
    if quantised:
        backend = get_search_backend()
        search = backend.create_quantised_search(codebook.centred_weights, codebook.origin)
        return lambda descriptors: search(descriptors, k)[0]
    return lambda descriptors: codebook.search(centre_and_augment(descriptors, codebook.origin), k)[
        0
    ]


def compute_histogram_root(
    keypoints: np.ndarray, words: np.ndarray, word_count: int, pyramid_side: int
) -> np.ndarray:
    """Return the square roots of an image's weighted word counts, scaled to uint8.

    `keypoints` has float16 rows that begin with x, y and weight. `words` lists each keypoint's
    nearest words, of which the n-th counts 1/n. The result has `word_count` bins for the whole
    image, then as many for each cell of a `pyramid_side` × `pyramid_side` grid.
    """
    assignments = copy(_build_assignment_template(*words.shape, word_count))
    assignments.indices = words.ravel()
    region_weights = _compute_region_weights(keypoints[:, :2].tobytes(), pyramid_side)
    counts = assignments @ (region_weights * keypoints[:, 2:3].astype(np.float32))
    roots = np.sqrt(counts).T.ravel()
    return np.rint(roots * (255 / max(roots.max(), 1e-30))).astype(np.uint8)


def combine_features(
    histogram_roots: np.ndarray,
    global_descriptors: np.ndarray,
    power: float,
    global_descriptor_weight: float,
) -> np.ndarray:
    """Concatenate each image's histogram and global descriptor into one float32 row.

    The word counts are raised to `power` and scaled to unit norm. The global descriptor is scaled
    to the norm `global_descriptor_weight`.
    """
    power_table = np.arange(256, dtype=np.float32) ** (2 * power)
    histograms = normalise_rows(power_table.take(histogram_roots))
    return np.hstack([histograms, global_descriptor_weight * normalise_rows(global_descriptors)])


def compute_bin_weights(coordinates: np.ndarray, bin_count: int) -> np.ndarray:
    """Interpolate each coordinate in [0, 1] linearly between the two nearest equal-width bins.

    The result has shape (*coordinates.shape, bin_count).
    """
    positions = np.clip(coordinates.astype(np.float32) * bin_count - 0.5, 0, bin_count - 1)
    return np.maximum(0, 1 - np.abs(positions[..., None] - np.arange(bin_count, dtype=np.float32)))


# Both functions are cached, since images of one shape have the same grid of keypoints.
@lru_cache(maxsize=64)
def _build_assignment_template(
    keypoint_count: int, words_per_descriptor: int, word_count: int
) -> scipy.sparse.csc_array:
    """Return a (word_count, keypoint_count) matrix whose row indices the caller replaces."""
    weights = np.tile(1 / np.arange(1, words_per_descriptor + 1, dtype=np.float32), keypoint_count)
    column_starts = np.arange(0, len(weights) + 1, words_per_descriptor, dtype=np.int32)
    return scipy.sparse.csc_array(
        (weights, np.zeros(len(weights), np.int32), column_starts), (word_count, keypoint_count)
    )


@lru_cache(maxsize=64)
def _compute_region_weights(coordinate_bytes: bytes, pyramid_side: int) -> np.ndarray:
    """Return each keypoint's weight in the whole image, then in each cell of the grid."""
    x, y = np.frombuffer(coordinate_bytes, np.float16).reshape(-1, 2).T
    weights = np.ones((len(x), 1 + pyramid_side**2), np.float32)
    if pyramid_side:
        cell_weights = np.einsum(
            "ni,nj->nij", compute_bin_weights(y, pyramid_side), compute_bin_weights(x, pyramid_side)
        )
        weights[:, 1:] = cell_weights.reshape(-1, pyramid_side**2)
    return weights
