"""Nearest neighbours among unit vectors, accumulated over batches of candidates."""

import numpy as np

from ..backends.backend_selection import get_search_backend

# Lower than any cosine similarity; marks an entry that has no neighbour.
MISSING_SIMILARITY = -2.0


class TopKAccumulator:
    """Keeps the `count` most similar candidates of each row of `queries`.

    `excluded_indices` gives each query's index among the candidates, to skip self-matches.
    """

    def __init__(
        self, queries: np.ndarray, count: int, excluded_indices: np.ndarray | None = None
    ) -> None:
        self._queries = queries.astype(np.float32, copy=False)
        self._excluded_indices = (
            np.full(len(queries), -1) if excluded_indices is None else excluded_indices
        )
        self._indices = np.zeros((len(queries), count), np.int32)
        self._similarities = np.full((len(queries), count), MISSING_SIMILARITY, np.float32)

    def add_candidates(
        self, candidates: np.ndarray, first_index: int, query_indices: np.ndarray
    ) -> None:
        """Compare the queries at `query_indices` with `candidates`, numbered from `first_index`."""
        get_search_backend().update_top_k(
            (self._indices, self._similarities),
            self._queries,
            query_indices,
            candidates.astype(np.float32, copy=False),
            first_index,
            self._excluded_indices,
        )

    def get_result(self) -> tuple[np.ndarray, np.ndarray]:
        """Return indices and similarities of shape (query_count, count), most similar first."""
        order = np.lexsort((self._indices, -self._similarities))
        return (
            np.take_along_axis(self._indices, order, axis=1),
            np.take_along_axis(self._similarities, order, axis=1),
        )
