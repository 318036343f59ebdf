"""The top-k search interface of the SOM, the word assignment and the neighbour search."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

# Candidate indices (int32) and their scores, each of shape (query_count, k).
type TopK = tuple[np.ndarray, np.ndarray]
# Maps queries of shape (query_count, dimensions), and k, to the top k by descending score.
type TopKSearch = Callable[[np.ndarray, int], TopK]

# Fills the unused entries of `tile_members`.
PADDING_INDEX = -1


class SearchBackend(Protocol):
    """Finds the candidates that have the largest inner products with each query.

    Arguments and results are NumPy arrays with one vector per row, in float32 unless stated
    otherwise. An implementation chooses its own device, block sizes and selection algorithm. It
    must be deterministic and thread-safe.
    """

    def create_exact_search(self, candidates: np.ndarray) -> TopKSearch:
        """Return a search that scores every candidate. Ties go to the lowest index."""

    def create_shortlist_search(self, candidates: np.ndarray) -> TopKSearch:
        """Return an exact search for a caller that re-ranks near-ties itself.

        Queries and scores have the type of `candidates`: float32 or float64. If k exceeds the
        number of candidates, the surplus scores are -inf.
        """

    def create_tiled_search(
        self, tiles: np.ndarray, tile_members: np.ndarray, centroids: np.ndarray, probe_count: int
    ) -> TopKSearch:
        """Return a search within the `probe_count` tiles whose `centroids` score highest.

        `tiles` has shape (tile_count, tile_size, dimensions). `tile_members`, of shape
        (tile_count, tile_size), gives each vector's candidate index. The vector of a
        PADDING_INDEX entry must score -inf.
        """

    def create_quantised_search(
        self, centred_candidates: np.ndarray, origin: np.ndarray
    ) -> TopKSearch:
        """Return a search for the candidates nearest to uint8 queries, by Euclidean distance.

        The candidates are `centred_candidates + origin`, and may be rounded to 8-bit integers.
        """

    def update_top_k(
        self,
        top_k: TopK,
        queries: np.ndarray,
        query_indices: np.ndarray,
        candidates: np.ndarray,
        first_index: int,
        excluded_indices: np.ndarray,
    ) -> None:
        """Merge `candidates`, numbered from `first_index`, into rows `query_indices` of `top_k`.

        `top_k` and `excluded_indices` have one row per query; a query never matches its excluded
        index. Before and after the call, each row of `top_k` has its lowest score first and is
        otherwise unordered.
        """

    def compute_inner_products(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return `queries @ candidates.T`, for a caller that selects by a threshold, not by k."""
