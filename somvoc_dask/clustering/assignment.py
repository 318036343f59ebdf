"""Category assignments from a dendrogram cut, and per-point scores of those assignments."""

import numpy as np

from ..neighbours.edge_weights import compute_edge_weights
from ..numerics.aggregation import sum_by_key
from ..numerics.normalisation import normalise_rows
from .dendrogram import Dendrogram

# Near-duplicates lower Tukey's fence and noise raises it, so it is clipped to this range.
_OUTLIER_THRESHOLD_RANGE = 0.3, 0.85
# Greater than any outlier score.
_DISABLED_OUTLIER_THRESHOLD = 2.0
# More than one, so that two outliers that are each other's nearest neighbour are still detected.
_OUTLIER_NEIGHBOUR_COUNT = 3


def cut_into_categories(
    dendrogram: Dendrogram, category_count: int, bmus: np.ndarray, bmu_similarities: np.ndarray
) -> np.ndarray:
    """Return each point's category, out of exactly `category_count`, numbered by descending size.

    `bmus` and `bmu_similarities` have shape (n_points,). If `category_count` exceeds the number of
    occupied units, the points that are least similar to their units become singleton categories.
    """
    clusters = dendrogram.label_clusters(category_count, bmus)
    if category_count > dendrogram.leaf_count:
        ascending = np.argsort(bmu_similarities, kind="stable")
        # Each unit retains its most similar point, so that no category becomes empty.
        retained = len(bmus) - 1 - np.unique(bmus[ascending][::-1], return_index=True)[1]
        singletons = np.delete(ascending, retained)[: category_count - dendrogram.leaf_count]
        clusters[singletons] = clusters.max() + 1 + np.arange(len(singletons))
    return renumber_by_size(clusters)


def renumber_by_size(clusters: np.ndarray) -> np.ndarray:
    """Relabel `clusters` from 0 in descending order of size. Ties keep their label order."""
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def compute_centrality(
    categories: np.ndarray, bmus: np.ndarray, unit_weights: np.ndarray
) -> np.ndarray:
    """Return the cosine, clipped to [0, 1], of each point's unit and its category's centroid.

    `categories` and `bmus` have shape (n_points,), and `unit_weights` (n_units, n_features).
    """
    unit_count = len(unit_weights)
    pair_keys, pair_indices, pair_sizes = np.unique(
        categories.astype(np.int64) * unit_count + bmus, return_inverse=True, return_counts=True
    )
    pair_categories, pair_units = np.divmod(pair_keys, unit_count)
    directions = normalise_rows(unit_weights[pair_units])
    unique_categories, sums = sum_by_key(
        pair_categories, directions * pair_sizes[:, None].astype(np.float32)
    )
    centroids = normalise_rows(sums)[np.searchsorted(unique_categories, pair_categories)]
    return np.clip(np.einsum("ij,ij->i", directions, centroids), 0, 1)[pair_indices]


def compute_typicality(
    categories: np.ndarray, centrality: np.ndarray, bmu_similarities: np.ndarray
) -> np.ndarray:
    """Return each point's quantile in its category, by `centrality` and `bmu_similarities`.

    All arrays have shape (n_points,). The most typical point of each category scores 1.
    """
    order = np.lexsort(((1 + centrality) ** 2 * (1 + bmu_similarities), categories))
    sizes = np.bincount(categories)
    ranks = np.argsort(order) - (np.cumsum(sizes) - sizes)[categories] + 1
    return ranks / sizes[categories]


def find_majority_neighbours(
    neighbour_categories: np.ndarray, similarities: np.ndarray
) -> np.ndarray:
    """Return the column of each point's nearest neighbour in the category that wins a k-NN vote.

    Both arrays have shape (n_points, n_neighbours), nearest first. Edge weights are the votes.
    """
    is_same_category = neighbour_categories[:, :, None] == neighbour_categories[:, None, :]
    votes = np.einsum("nij,nj->ni", is_same_category, compute_edge_weights(similarities))
    return votes.argmax(axis=1)


def compute_confidence(
    categories: np.ndarray,
    centrality: np.ndarray,
    neighbour_categories: np.ndarray,
    similarities: np.ndarray,
) -> np.ndarray:
    """Return `centrality` times the square root of each point's weighted neighbour agreement.

    `categories` and `centrality` have shape (n_points,), and the others (n_points, n_neighbours).
    """
    weights = compute_edge_weights(similarities)
    # A pseudo-neighbour that always disagrees lowers the confidence of isolated points.
    prior_weight = 1 - np.clip(similarities[:, 0].astype(np.float32), 0, 1)
    agreement = (weights * (neighbour_categories == categories[:, None])).sum(axis=1)
    return centrality * np.sqrt(agreement / np.maximum(weights.sum(axis=1) + prior_weight, 1e-9))


def compute_outlier_scores(similarities: np.ndarray) -> np.ndarray:
    """Return each point's mean cosine distance, at most 1, to its three nearest neighbours."""
    nearest_similarities = similarities[:, :_OUTLIER_NEIGHBOUR_COUNT].astype(np.float32)
    return 1 - np.maximum(nearest_similarities, 0).mean(axis=1)


def compute_outlier_threshold(outlier_scores: np.ndarray) -> float:
    """Return Tukey's upper fence, clipped, or 2.0 if it would flag a quarter of the points."""
    lower_quartile, upper_quartile = np.percentile(outlier_scores, [25, 75])
    tukey_fence = upper_quartile + 1.5 * (upper_quartile - lower_quartile)
    threshold = np.clip(tukey_fence, *_OUTLIER_THRESHOLD_RANGE)
    return float(threshold) if upper_quartile < threshold else _DISABLED_OUTLIER_THRESHOLD
