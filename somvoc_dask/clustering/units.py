"""The occupied units of the category SOM, which stand for the points in all that follows it."""

from dataclasses import dataclass

import numpy as np

from ..numerics.aggregation import sum_by_key


@dataclass(frozen=True, eq=False)
class OccupiedUnits:
    """The units that are the best-matching unit of at least one point.

    Attributes
    ----------
    indices : ndarray of shape (n_occupied,)
        Each unit's index in the SOM, in ascending order.
    sizes : float32 ndarray of shape (n_occupied,)
        The number of each unit's points.
    means : float32 ndarray of shape (n_occupied, n_features)
        The mean of those points' embeddings, before smoothing.
    """

    indices: np.ndarray
    sizes: np.ndarray
    means: np.ndarray

    def sum_clusters(self, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the point count and the embedding sum of `clusters`, which are numbered from 0."""
        sizes = np.bincount(clusters, self.sizes).astype(np.float32)
        return sizes, sum_by_key(clusters, self.means, self.sizes)[1]
