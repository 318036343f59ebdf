"""Selection of the number of categories from the scores of a dendrogram's cuts."""

import numpy as np

from ..numerics.normalisation import normalise_rows
from .cut_scoring import CutScores, compare_with_clusters, list_counts, sample_units
from .dendrogram import Dendrogram
from .units import OccupiedUnits

# Counts whose scores are within this share of the best form its plateau.
_PLATEAU_TOLERANCE = 0.25
# Counts that differ by less than this factor are variants of one cut.
_MIN_COUNT_RATIO = 1.45
# A cut with the first adjusted recall separates no neighbours, and one below the second does.
_MIN_CLEAN_RECALL, _MAX_DIVISIVE_RECALL = 0.995, 0.95
# Clusters with a higher silhouette consist of near-identical images, such as views of one object.
_MIN_VIEW_SILHOUETTE = 0.7
# Objects form kinds if the silhouette of those kinds is at least this.
_MIN_KIND_SILHOUETTE = 0.4
_MIN_OBJECTS_PER_KIND = 3


def select_count(
    dendrogram: Dendrogram, units: OccupiedUnits, cuts: CutScores, is_homogeneous: bool
) -> int:
    """Return the best-scoring count, or 1 if `is_homogeneous`, unless a clean cut is much finer."""
    if not len(cuts.counts):
        return 1
    count = 1
    if not is_homogeneous:
        peak_count = int(cuts.counts[cuts.scores.argmax()])
        if kind_count := _find_kind_count(dendrogram, units, peak_count):
            return kind_count
        count = _find_plateau_peak(cuts)
    clean_count = _find_clean_count(cuts)
    return clean_count if clean_count >= count * _MIN_COUNT_RATIO else count


def select_alternative_counts(
    counts: np.ndarray, scores: np.ndarray, selected_count: int
) -> tuple[int | None, int | None]:
    """Return the best coarser and finer of `counts`, or None where there is none.

    A local maximum of `scores` is preferred to a count that only lies on the slope of a peak.
    """
    padded = np.pad(scores, 1, constant_values=-np.inf)
    is_peak = (scores >= padded[:-2]) & (scores >= padded[2:])

    def select_best(is_candidate: np.ndarray) -> int | None:
        if (is_candidate & is_peak).any():
            is_candidate = is_candidate & is_peak
        return (
            int(counts[is_candidate][scores[is_candidate].argmax()]) if any(is_candidate) else None
        )

    return (
        select_best(counts <= selected_count / _MIN_COUNT_RATIO),
        select_best(counts >= selected_count * _MIN_COUNT_RATIO),
    )


def _find_clean_count(cuts: CutScores) -> int:
    """Return the largest count that separates no neighbours, if twice as many would. Else 1.

    Scores are means over the points, so they miss the small classes beside a large one.
    """
    recalls = cuts.adjusted_recalls
    count = int(cuts.counts[recalls >= _MIN_CLEAN_RECALL].max(initial=1))
    return count if np.interp(2 * count, cuts.counts, recalls) < _MAX_DIVISIVE_RECALL else 1


def _find_plateau_peak(cuts: CutScores) -> int:
    """Return the best count near the centre of the plateau, whose maximum is mostly chance."""
    scores, log_counts = cuts.scores, np.log(cuts.counts)
    if len(scores) == 1 or scores.max() <= 0:
        return int(cuts.counts[scores.argmax()])
    heights = np.maximum(scores / scores.max() - (1 - _PLATEAU_TOLERANCE), 0)
    centre = np.average(log_counts, weights=heights * np.gradient(log_counts))
    distances = np.abs(log_counts - centre)
    is_near = distances <= max(np.log(_MIN_COUNT_RATIO) / 2, distances.min())
    return int(cuts.counts[is_near][scores[is_near].argmax()])


def _find_kind_count(dendrogram: Dendrogram, units: OccupiedUnits, count: int) -> int | None:
    """Return a coarser count if the `count` clusters are near-identical views that form kinds."""
    kind_counts = list_counts(count // _MIN_OBJECTS_PER_KIND)
    clusters = dendrogram.label_clusters(count, units.indices)
    if not len(kind_counts) or _compute_silhouette(units, clusters) < _MIN_VIEW_SILHOUETTE:
        return None
    # Each object counts as one image, however many views it has.
    representatives = units.indices[np.unique(clusters, return_index=True)[1]]
    centroids = normalise_rows(units.sum_clusters(clusters)[1])
    centroids = normalise_rows(centroids - centroids.mean(axis=0))
    objects = OccupiedUnits(representatives, np.ones(count, np.float32), centroids)
    silhouettes = np.array(
        [
            _compute_silhouette(objects, dendrogram.label_clusters(kind_count, representatives))
            for kind_count in kind_counts
        ]
    )
    has_kinds = silhouettes.max() >= _MIN_KIND_SILHOUETTE
    return int(kind_counts[silhouettes.argmax()]) if has_kinds else None


def _compute_silhouette(units: OccupiedUnits, clusters: np.ndarray) -> float:
    """Return Rousseeuw's silhouette of `clusters`, by cosine distance."""
    sample, weights = sample_units(units)
    own, following = compare_with_clusters(units, clusters, sample)
    max_distances = np.maximum(1 - np.minimum(own, following), 1e-6)
    return float((own - following) / max_distances @ weights)
