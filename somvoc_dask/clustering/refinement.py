"""Refinement of a dendrogram by soft k-means, which moves the units that a merge misassigned."""

import numpy as np
import scipy.sparse

from ..backends.backend_selection import get_search_backend
from ..numerics.normalisation import normalise_rows
from .dendrogram import Dendrogram
from .units import OccupiedUnits

# A unit may move only to one of its nearest clusters, so an iteration is linear in the unit count.
_CANDIDATE_COUNT = 4
_ITERATION_COUNT = 10
# A difference of this much in cosine changes the odds of two clusters by a factor of e.
_TEMPERATURE = 0.03
# The damping of Sinkhorn's updates: 0 leaves the sizes free, and 1 would make them equal.
_BALANCE_STRENGTH = 2 / 3
_BALANCE_STEP_COUNT = 5


def refine_dendrogram(dendrogram: Dendrogram, units: OccupiedUnits, count: int) -> Dendrogram:
    """Return a dendrogram whose cut into `count` is the refined cut of `dendrogram`.

    Each unit that moves is attached to the nearest one in its new cluster, so other cuts gain too.
    """
    clusters = dendrogram.label_clusters(count, units.indices)
    refined = refine_clusters(units, clusters)
    moved, retained = np.flatnonzero(refined != clusters), np.flatnonzero(refined == clusters)
    hosts = np.empty_like(moved)
    for cluster in np.unique(refined[moved]):
        is_arrival, members = refined[moved] == cluster, retained[clusters[retained] == cluster]
        search = get_search_backend().create_exact_search(normalise_rows(units.means[members]))
        hosts[is_arrival] = members[search(units.means[moved[is_arrival]], 1)[0][:, 0]]
    return dendrogram.reattach_leaves(units.indices[moved], units.indices[hosts])


def refine_clusters(units: OccupiedUnits, clusters: np.ndarray) -> np.ndarray:
    """Return the refined cluster of each of `units`. Each cluster retains at least one unit.

    `clusters` is numbered from 0. Ambiguous units prefer the smaller cluster.
    """
    cluster_count = clusters.max() + 1
    if cluster_count in (1, len(clusters)):
        return clusters
    candidates = _select_candidates(units, clusters)
    memberships = (candidates == clusters[:, None]).astype(np.float32)
    biases = np.zeros(cluster_count, np.float32)
    for _ in range(_ITERATION_COUNT):
        logits = _compute_similarities(units, candidates, memberships) / _TEMPERATURE
        memberships = _apply_softmax(logits + biases[candidates])
        for _ in range(_BALANCE_STEP_COUNT):
            weights = memberships * units.sizes[:, None]
            sizes = np.bincount(candidates.ravel(), weights.ravel(), cluster_count) + 1e-3
            biases = _BALANCE_STRENGTH * (biases - np.log(sizes / sizes.mean(), dtype=np.float32))
            memberships = _apply_softmax(logits + biases[candidates])
    refined = candidates[np.arange(len(clusters)), memberships.argmax(axis=1)]
    is_abandoned = ~np.isin(clusters, clusters[refined == clusters])
    return np.where(is_abandoned, clusters, refined)


def _select_candidates(units: OccupiedUnits, clusters: np.ndarray) -> np.ndarray:
    """Return each unit's nearest clusters, which include its own."""
    centroids = normalise_rows(units.sum_clusters(clusters)[1])
    search = get_search_backend().create_exact_search(centroids)
    candidates = search(units.means, min(_CANDIDATE_COUNT, len(centroids)))[0]
    lacks_own = (candidates != clusters[:, None]).all(axis=1)
    candidates[lacks_own, -1] = clusters[lacks_own]
    return candidates


def _compute_similarities(
    units: OccupiedUnits, candidates: np.ndarray, memberships: np.ndarray
) -> np.ndarray:
    """Return the mean cosine of each unit's points to the centroid of each of its candidates.

    Each point is left out of the centroids, or it would stay in any small cluster.
    """
    weights = memberships * units.sizes[:, None]
    column_starts = np.arange(0, candidates.size + 1, candidates.shape[1])
    sums = (
        scipy.sparse.csc_array((weights.ravel(), candidates.ravel(), column_starts)) @ units.means
    )
    products = np.column_stack(
        [np.einsum("ij,ij->i", units.means, sums[column]) for column in candidates.T]
    )
    squared_norms = np.einsum("ij,ij->i", sums, sums)[candidates]
    remaining_norms = squared_norms - 2 * memberships * products + memberships**2
    return (products - memberships) / np.sqrt(np.maximum(remaining_norms, 0.05))


def _apply_softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
