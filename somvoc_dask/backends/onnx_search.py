"""`SearchBackend` on one CPU thread: ONNX Runtime computes the scores and NumPy selects them."""

from functools import partial
from itertools import pairwise

import numpy as np

from .matrix_products import compute_inner_products
from .onnx_graph import OnnxGraph
from .search_protocol import TopK, TopKSearch

# Scores are computed in blocks that fit in a core's own cache.
_EXACT_BLOCK_SCORES = 1 << 17
_SHORTLIST_BLOCK_SCORES = 1 << 18
_TILED_BLOCK_VALUES = 1 << 18
_UPDATE_BLOCK_SCORES = 1 << 19
_BLOCK_CANDIDATES = 1024
_MAX_TILE_SIZE = 64
_MIN_BLOCK_QUERIES = 256
_MIN_UPDATE_BLOCK_QUERIES = 64


class OnnxSearchBackend:
    """Implements `SearchBackend`, which documents each method."""

    def create_exact_search(self, candidates: np.ndarray) -> TopKSearch:
        return partial(_search_exactly, candidates)

    def create_shortlist_search(self, candidates: np.ndarray) -> TopKSearch:
        return partial(_search_shortlist, candidates)

    def create_tiled_search(
        self, tiles: np.ndarray, tile_members: np.ndarray, centroids: np.ndarray, probe_count: int
    ) -> TopKSearch:
        return partial(_search_tiles, tiles, tile_members, centroids, probe_count)

    def create_quantised_search(
        self, centred_candidates: np.ndarray, origin: np.ndarray
    ) -> TopKSearch:
        from .onnx_runtime import create_session, quantise_columns

        quantised, scales = quantise_columns(centred_candidates.T)
        dequantised = quantised * scales
        bias = -0.5 * np.square(dequantised).sum(axis=0) - origin @ dequantised
        graph, query_scale = OnnxGraph("queries", dtype="uint8"), np.ones(1, np.float32)
        # The empty names omit the operator's two optional zero points.
        output_name = graph.add_node(
            ".MatMulIntegerToFloat", "queries", quantised, query_scale, scales, "", "", bias
        )
        run_session = create_session(graph.serialise_model(output_name)).run
        return lambda queries, k: _pop_top_k(run_session(None, {"queries": queries})[0], k)

    def update_top_k(
        self,
        top_k: TopK,
        queries: np.ndarray,
        query_indices: np.ndarray,
        candidates: np.ndarray,
        first_index: int,
        excluded_indices: np.ndarray,
    ) -> None:
        kth_scores = top_k[1][:, 0]
        block_size = max(_MIN_UPDATE_BLOCK_QUERIES, _UPDATE_BLOCK_SCORES // len(candidates))
        for start in range(0, len(query_indices), block_size):
            rows = query_indices[start : start + block_size]
            scores = compute_inner_products(queries[rows], candidates)
            excluded = excluded_indices[rows] - first_index
            in_range = np.flatnonzero((excluded >= 0) & (excluded < len(candidates)))
            scores[in_range, excluded[in_range]] = -np.inf
            is_improved = scores.max(axis=1) > kth_scores[rows]
            _merge_scores(top_k, rows[is_improved], scores[is_improved], first_index)

    def compute_inner_products(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return compute_inner_products(queries, candidates)


def _search_exactly(candidates: np.ndarray, queries: np.ndarray, k: int) -> TopK:
    block_results = [
        _scan_block(candidates[start : start + _BLOCK_CANDIDATES], start, queries, k)
        for start in range(0, len(candidates), _BLOCK_CANDIDATES)
    ]
    if len(block_results) == 1:
        return block_results[0]
    indices, scores = zip(*block_results, strict=True)
    return _select_top_k(np.hstack(indices), np.hstack(scores), k)


def _scan_block(candidates: np.ndarray, first_index: int, queries: np.ndarray, k: int) -> TopK:
    indices = np.empty((len(queries), k), np.int32)
    scores = np.empty((len(queries), k), np.float32)
    block_size = max(_MIN_BLOCK_QUERIES, _EXACT_BLOCK_SCORES // len(candidates))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        block_scores = compute_inner_products(queries[block], candidates)
        indices[block], scores[block] = _pop_top_k(block_scores, k)
    return indices + first_index, scores


def _search_shortlist(candidates: np.ndarray, queries: np.ndarray, k: int) -> TopK:
    """Search with (k, query_count) arrays, so that each rank is contiguous in the result."""
    block_results = [
        _scan_block_transposed(candidates[start : start + _BLOCK_CANDIDATES], start, queries, k)
        for start in range(0, len(candidates), _BLOCK_CANDIDATES)
    ]
    indices, scores = zip(*block_results, strict=True)
    if len(block_results) == 1:
        return indices[0].T, scores[0].T
    columns, top_scores = _pop_top_k_transposed(np.vstack(scores).T.copy(), k)
    return np.take_along_axis(np.vstack(indices), columns, axis=0).T, top_scores.T


def _scan_block_transposed(
    candidates: np.ndarray, first_index: int, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    indices = np.empty((k, len(queries)), np.int32)
    scores = np.empty((k, len(queries)), candidates.dtype)
    block_size = max(_MIN_BLOCK_QUERIES, _SHORTLIST_BLOCK_SCORES // len(candidates))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        if queries.dtype == np.float32:
            block_scores = compute_inner_products(queries[block], candidates)
        else:
            block_scores = queries[block] @ candidates.T
        indices[:, block], scores[:, block] = _pop_top_k_transposed(block_scores, k)
    return indices + first_index, scores


def _search_tiles(
    tiles: np.ndarray,
    tile_members: np.ndarray,
    centroids: np.ndarray,
    probe_count: int,
    queries: np.ndarray,
    k: int,
) -> TopK:
    probed_tiles = _search_exactly(centroids, queries, probe_count)[0].ravel()
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(probed_tiles.astype(np.min_scalar_type(len(tiles))), kind="stable")
    indices = np.empty((len(probed_tiles), k), np.int32)
    scores = np.empty((len(probed_tiles), k), np.float32)
    row_length = max(queries.shape[1], _MAX_TILE_SIZE)
    block_size = max(_MIN_BLOCK_QUERIES, _TILED_BLOCK_VALUES // row_length)
    for start in range(0, len(order), block_size):
        probes = order[start : start + block_size]
        probe_queries = queries.take(probes // probe_count, axis=0)
        tile_indices = probed_tiles[probes]
        run_starts = np.flatnonzero(np.diff(tile_indices, prepend=-1)).tolist()
        block_scores = np.concatenate(
            [
                compute_inner_products(probe_queries[first:stop], tiles[tile_indices[first]])
                for first, stop in pairwise([*run_starts, len(probes)])
            ]
        )
        columns, scores[probes] = _pop_top_k(block_scores, k)
        indices[probes] = tile_members[tile_indices[:, None], columns]
    shape = len(queries), probe_count * k
    return _select_top_k(indices.reshape(shape), scores.reshape(shape), k)


def _merge_scores(top_k: TopK, rows: np.ndarray, scores: np.ndarray, first_index: int) -> None:
    top_indices, top_scores = top_k
    k = top_scores.shape[1]
    scores = np.hstack([top_scores[rows], scores])
    columns = np.argpartition(scores, -k, axis=1)[:, -k:]
    previous_indices = np.take_along_axis(top_indices[rows], np.minimum(columns, k - 1), axis=1)
    top_indices[rows] = np.where(columns < k, previous_indices, columns - k + first_index)
    top_scores[rows] = np.take_along_axis(scores, columns, axis=1)


def _select_top_k(indices: np.ndarray, scores: np.ndarray, k: int) -> TopK:
    """Return the `k` entries of each row of `indices` that score highest. Overwrites `scores`."""
    columns, top_scores = _pop_top_k(scores, k)
    return np.take_along_axis(indices, columns, axis=1), top_scores


def _pop_top_k(scores: np.ndarray, k: int) -> TopK:
    """Return the columns and values of each row's `k` highest scores. Overwrites `scores`."""
    rows = np.arange(len(scores))
    columns = np.empty((len(scores), k), np.int32)
    top_scores = np.empty((len(scores), k), np.float32)
    for rank in range(k):
        columns[:, rank] = best_columns = scores.argmax(axis=1)
        top_scores[:, rank] = scores[rows, best_columns]
        if rank + 1 < k:
            scores[rows, best_columns] = -np.inf
    return columns, top_scores


def _pop_top_k_transposed(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `_pop_top_k` as (k, row_count) arrays, keeping the type of `scores`."""
    flat_scores, row_offsets = scores.ravel(), np.arange(0, scores.size, scores.shape[1])
    columns = np.empty((k, len(scores)), np.intp)
    top_scores = np.empty((k, len(scores)), scores.dtype)
    for rank in range(k):
        flat_indices = scores.argmax(axis=1, out=columns[rank]) + row_offsets
        top_scores[rank] = flat_scores[flat_indices]
        if rank + 1 < k:
            flat_scores[flat_indices] = -np.inf
    return columns, top_scores
