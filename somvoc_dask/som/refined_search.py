"""A search whose result equals that of float64 brute force, however the data is conditioned."""

import numpy as np

from ..backends.backend_selection import get_search_backend
from .precision import compute_pair_distances

_RERANK_BLOCK_SCORES = 1 << 18
# Up to this many units, reductions across rows are faster than a pass along each short row.
_MAX_SMALL_MAP_UNITS = 256
_SMALL_MAP_BLOCK_SCORES = 1 << 20
_GROUP_SIZE = 8
_MIN_EINSUM_COLUMNS = 12

# Each row's units, its best score, and whether rounding cannot have changed the units' order.
type Ranking = tuple[np.ndarray, np.ndarray, np.ndarray]


class RefinedSearch:
    """Ranks units by a matrix product, and re-ranks in float64 those within its rounding error.

    `weights` has shape (units, dimensions). The product is computed in `dtype`, on offsets from
    `origin`.
    """

    def __init__(self, weights: np.ndarray, origin: np.ndarray, dtype: np.dtype) -> None:
        self._weights = weights
        unit_count, dimensions = weights.shape
        # Padded to whole groups with units that are never the BMU.
        self._padded_weights = np.zeros(
            (unit_count + -unit_count % _GROUP_SIZE, dimensions + 1), dtype
        )
        self._padded_weights[unit_count:, -1] = np.finfo(dtype).min
        self._augmented_weights = self._padded_weights[:unit_count]
        centred = self._augmented_weights[:, :-1]
        np.subtract(weights, origin, out=centred, dtype=np.result_type(weights, dtype))
        squared_norms = np.einsum("ij,ij->i", centred, centred)
        self._augmented_weights[:, -1] = -0.5 * squared_norms
        self._sorted_squared_norms = np.sort(squared_norms)
        self._search_shortlist = get_search_backend().create_shortlist_search(
            self._augmented_weights
        )

    def search_units(
        self, rows: np.ndarray, augmented_rows: np.ndarray, count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `count` nearest units, and an estimate of its distance to the first.

        `augmented_rows` is `centre_and_augment(rows, origin, dtype)`. Of equidistant units, the
        lowest index is first.
        """
        squared_norms = _compute_squared_norms(augmented_rows)
        tolerances = self._compute_tolerances(squared_norms, count)
        if count == 1 and len(self._augmented_weights) <= _MAX_SMALL_MAP_UNITS:
            units, scores, is_certain = self._rank_small_map(augmented_rows, tolerances)
        else:
            units, scores, is_certain = self._rank_large_map(augmented_rows, tolerances, count)
        distances = np.sqrt(np.maximum(squared_norms - 2 * scores, 0))
        uncertain = np.flatnonzero(~is_certain)
        block_size = max(16, _RERANK_BLOCK_SCORES // len(self._augmented_weights))
        for start in range(0, len(uncertain), block_size):
            indices = uncertain[start : start + block_size]
            units[indices], distances[indices] = self._rerank_near_ties(
                rows[indices], augmented_rows[indices], tolerances[indices], count
            )
        return units, distances

    def _rank_small_map(self, augmented_rows: np.ndarray, tolerances: np.ndarray) -> Ranking:
        """Find the best group of units, then the best unit in it, in one pass over the scores."""
        weights = self._padded_weights
        units, is_certain = (
            np.empty(len(augmented_rows), np.int32),
            np.empty(len(augmented_rows), bool),
        )
        best_scores = np.empty(len(augmented_rows), weights.dtype)
        block_size = _SMALL_MAP_BLOCK_SCORES // len(weights)
        for start in range(0, len(augmented_rows), block_size):
            block = slice(start, start + block_size)
            row_count = len(augmented_rows[block])
            scores = _compute_scores(weights, augmented_rows[block]).reshape(_GROUP_SIZE, -1)
            group_scores = scores.max(axis=0).reshape(-1, row_count)
            cutoffs = group_scores.max(axis=0, out=best_scores[block]) - tolerances[block]
            groups, is_only_group = _find_last_true(group_scores >= cutoffs)
            member_scores = scores.take(groups * row_count + np.arange(row_count), axis=1)
            members, is_only_member = _find_last_true(member_scores >= cutoffs)
            units[block] = members * len(group_scores) + groups
            is_certain[block] = is_only_group & is_only_member
        return units[:, None], best_scores, is_certain

    def _rank_large_map(
        self, augmented_rows: np.ndarray, tolerances: np.ndarray, count: int
    ) -> Ranking:
        units, scores = self._search_shortlist(augmented_rows, count + 1)
        scores_by_rank = scores.T
        is_certain = (scores_by_rank[:-1] - scores_by_rank[1:] > tolerances).all(axis=0)
        return units[:, :count], scores_by_rank[0], is_certain

    def _compute_tolerances(self, squared_norms: np.ndarray, count: int) -> np.ndarray:
        """Bound the rounding error in the difference of two scores x·w − ‖w‖²/2, for each x.

        One score errs by at most (dimensions + 5) · eps/2 · (‖x‖²/2 + 1.5‖w‖²). The nearest units
        have ‖w‖ ≤ 2‖x‖ + the `count`-th smallest norm, so outlying units do not widen the bound.
        """
        limits, squared_unit_norms = (
            np.finfo(self._augmented_weights.dtype),
            self._sorted_squared_norms,
        )
        max_squared_norms = np.minimum(
            8 * squared_norms + 2 * squared_unit_norms[count - 1], squared_unit_norms[-1]
        )
        errors = limits.eps * (0.5 * squared_norms + 1.5 * max_squared_norms) + 4 * limits.tiny
        return (self._augmented_weights.shape[1] + 4) * errors

    def _rerank_near_ties(
        self, rows: np.ndarray, augmented_rows: np.ndarray, tolerances: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = _compute_scores(augmented_rows, self._augmented_weights)
        cutoffs = scores.max(axis=1) if count == 1 else np.partition(scores, -count)[:, -count]
        cutoffs = cutoffs - tolerances
        # Negated, so that the NaN of an overflow keeps a unit as a candidate.
        row_indices, units = np.divmod(np.flatnonzero(~(scores < cutoffs[:, None])), len(scores.T))
        distances = compute_pair_distances(rows, self._weights, units, row_indices)
        order = np.lexsort((distances, row_indices))
        best_indices = order[
            np.searchsorted(row_indices, np.arange(len(rows)))[:, None] + np.arange(count)
        ]
        return units[best_indices], distances[best_indices[:, 0]]


def _compute_scores(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.dtype == np.float32:
        return get_search_backend().compute_inner_products(left, right)
    return left @ right.T


def _find_last_true(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's last true row, of at most 255, and whether it is the only one."""
    ones = flags.view(np.uint8)
    indices = (ones * np.arange(len(flags), dtype=np.uint8)[:, None]).max(axis=0)
    return indices.astype(np.intp), ones.sum(axis=0, dtype=np.uint8) == 1


def _compute_squared_norms(augmented_rows: np.ndarray) -> np.ndarray:
    centred = augmented_rows[:, :-1]
    # einsum is slow on short rows.
    if centred.shape[1] < _MIN_EINSUM_COLUMNS:
        return np.square(centred.T, order="C").sum(axis=0)
    return np.einsum("ij,ij->i", centred, centred)
