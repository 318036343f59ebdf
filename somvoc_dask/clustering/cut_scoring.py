"""Scores of a dendrogram's cuts, without labels.

A good cut makes each point resemble its own cluster more than the next one, and keeps it with its
nearest neighbours.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from ..backends.backend_selection import get_search_backend
from ..numerics.sampling import sample_stratified_indices
from .dendrogram import Dendrogram
from .units import OccupiedUnits

# Scores are means over the units of this many points, so their cost is linear in the unit count.
_SAMPLE_SIZE = 4096
# Above this count, the scored counts are spaced geometrically.
_MAX_CONSECUTIVE_COUNT = 48
_COUNT_RATIO = 1.06
# With a weight of 1, classes that resemble one another would be merged.
_NEXT_CLUSTER_WEIGHT = 0.5
# The exponent of the neighbour recall, for each unit of the images' mean similarity. Images that
# are all alike vary continuously, so there a cluster is evidence only if it keeps its neighbours.
_RECALL_EXPONENT_FACTOR = 1.5


@dataclass(frozen=True, eq=False)
class CutScores:
    """Measures of the cuts into 2 or more clusters. Each array has one value for each cut.

    Attributes
    ----------
    counts : ndarray
        The number of clusters, in ascending order.
    scores : ndarray
        Higher is better.
    adjusted_recalls : ndarray
        The share of the k-NN edges' weight that lies within clusters, on a scale from 0, for random
        clusters of the same sizes, to 1.
    """

    counts: np.ndarray
    scores: np.ndarray
    adjusted_recalls: np.ndarray


def score_cuts(
    dendrogram: Dendrogram,
    units: OccupiedUnits,
    adjacency: scipy.sparse.csr_array,
    mean_similarity: float,
) -> CutScores:
    """Measure the cuts of `dendrogram`.

    `adjacency` has the k-NN edge weights between `units`, and `mean_similarity` is the mean cosine
    between the images' features, before centring.
    """
    point_count = int(units.sizes.sum(dtype=np.int64))
    counts = list_counts(min(dendrogram.leaf_count, point_count // 2))
    sample, weights = sample_units(units)
    edges = adjacency[sample].tocoo()
    edge_weights = edges.data * (weights / units.sizes[sample])[edges.row]
    margins, recalls, chance_recalls = np.empty((3, len(counts)))
    for index, count in enumerate(counts):
        clusters = dendrogram.label_clusters(count, units.indices)
        own, following = compare_with_clusters(units, clusters, sample) @ weights
        margins[index] = own - _NEXT_CLUSTER_WEIGHT * following
        is_internal = clusters[sample[edges.row]] == clusters[edges.col]
        recalls[index] = edge_weights @ is_internal / max(edge_weights.sum(), 1e-9)
        chance_recalls[index] = np.square(np.bincount(clusters, units.sizes) / point_count).sum()
    scores = margins * recalls ** (_RECALL_EXPONENT_FACTOR * mean_similarity)
    return CutScores(counts, scores, (recalls - chance_recalls) / (1 - chance_recalls))


def list_counts(max_count: int) -> np.ndarray:
    """Return the counts from 2 to `max_count` whose cuts are scored."""
    step_count = np.log(max(max_count / _MAX_CONSECUTIVE_COUNT, 1)) / np.log(_COUNT_RATIO)
    spaced_counts = _MAX_CONSECUTIVE_COUNT * _COUNT_RATIO ** np.arange(step_count + 1)
    counts = np.concatenate([np.arange(2, _MAX_CONSECUTIVE_COUNT), spaced_counts.astype(int)])
    return counts[counts <= max_count]


def sample_units(units: OccupiedUnits) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in `units` of a sample of the points, and each one's share of it."""
    bounds = np.cumsum(units.sizes, dtype=np.int64)
    point_count = int(bounds[-1])
    sample_size = min(point_count, _SAMPLE_SIZE)
    points = sample_stratified_indices(point_count, sample_size, 0, 0, 0, point_count)
    sample, counts = np.unique(np.searchsorted(bounds, points, "right"), return_counts=True)
    return sample, (counts / sample_size).astype(np.float32)


def compare_with_clusters(
    units: OccupiedUnits, clusters: np.ndarray, sample: np.ndarray
) -> np.ndarray:
    """Return the mean cosines of the units `sample` to their own and the next cluster, as two rows.

    A point's cosine to itself is left out. A point that is alone in its cluster gets 0 for both.
    """
    sizes, sums = units.sum_clusters(clusters)
    means, own_clusters = units.means[sample], clusters[sample]
    other_counts = sizes[own_clusters] - 1
    own_sums = np.einsum("ij,ij->i", means, sums[own_clusters]) - 1
    nearest, similarities = get_search_backend().create_exact_search(sums / sizes[:, None])(
        means, 2
    )
    next_similarities = np.where(nearest[:, 0] == own_clusters, *similarities.T[::-1])
    return np.array([own_sums / np.maximum(other_counts, 1), next_similarities]) * (
        other_counts > 0
    )
