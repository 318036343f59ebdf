"""The dendrogram of the category SOM's units, and the scores of its cuts."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from .cut_scoring import score_cuts
from .cut_selection import select_count
from .dendrogram import EVEN_LINKAGE, UNEVEN_LINKAGE, Dendrogram, Linkage, build_dendrogram
from .refinement import refine_dendrogram
from .units import OccupiedUnits

# A cluster is large if it exceeds the others' mean size by this factor.
_LARGE_SIZE_FACTOR = 2.5
# The classes are of similar size if large clusters hold less than this share of the points.
_MAX_LARGE_SHARE = 0.2
# The cuts that are refined, in order, relative to the inferred count, which tends to be low.
_REFINED_COUNT_FACTORS = 1.4, 1


@dataclass(frozen=True, eq=False)
class CategoryTree:
    """A dendrogram, with the scores of its cuts and the best of them.

    Attributes
    ----------
    dendrogram : Dendrogram
        The merges of the occupied units.
    cut_counts, cut_scores : ndarray of shape (n_cuts,)
        The scored counts, in ascending order, and their scores.
    inferred_count : int
        The number of categories that is made unless one is requested.
    """

    dendrogram: Dendrogram
    cut_counts: np.ndarray
    cut_scores: np.ndarray
    inferred_count: int


def build_category_tree(
    units: OccupiedUnits,
    smoothed_sums: np.ndarray,
    adjacency: scipy.sparse.csr_array,
    mean_similarity: float,
    is_homogeneous: bool,
) -> CategoryTree:
    """Merge `units` with no preference for equal sizes, or with one if the sizes come out even.

    `smoothed_sums` has the sum of each unit's smoothed embeddings, and `adjacency` the weights of
    the k-NN edges from one unit's points to another's. `mean_similarity` is the mean cosine
    between the images' features, and `is_homogeneous` says that those are of a single class.
    """

    def build_tree(linkage: Linkage) -> CategoryTree:
        dendrogram = build_dendrogram(units.indices, units.sizes, smoothed_sums, adjacency, linkage)
        cuts = score_cuts(dendrogram, units, adjacency, mean_similarity)
        count = select_count(dendrogram, units, cuts, is_homogeneous)
        return CategoryTree(dendrogram, cuts.counts, cuts.scores, count)

    tree = build_tree(UNEVEN_LINKAGE)
    clusters = tree.dendrogram.label_clusters(tree.inferred_count, units.indices)
    # Among uneven classes, k-means would give the edge of a large class to a small one.
    if not _are_sizes_even(np.bincount(clusters, units.sizes)):
        return tree
    tree = build_tree(EVEN_LINKAGE)
    dendrogram = tree.dendrogram
    for factor in _REFINED_COUNT_FACTORS:
        dendrogram = refine_dendrogram(dendrogram, units, round(factor * tree.inferred_count))
    return replace(tree, dendrogram=dendrogram)


def _are_sizes_even(sizes: np.ndarray) -> bool:
    # A single cluster counts as large.
    is_large = sizes * (len(sizes) - 1) >= _LARGE_SIZE_FACTOR * (sizes.sum() - sizes)
    return bool(sizes[is_large].sum() < _MAX_LARGE_SHARE * sizes.sum())
