import numpy as np
import pytest

from somvoc_dask.backends.backend_selection import get_search_backend
from somvoc_dask.backends.search_protocol import PADDING_INDEX

BACKEND = get_search_backend()


def make_integer_rows(row_count, seed):
    """Return small integers, whose inner products are exact and often tied."""
    return np.random.default_rng(seed).integers(-3, 4, (row_count, 4)).astype(np.float32)


@pytest.mark.parametrize("candidate_count", [5, 1025])
@pytest.mark.parametrize(
    ("create_search", "dtype"),
    [
        (BACKEND.create_exact_search, np.float32),
        (BACKEND.create_shortlist_search, np.float32),
        (BACKEND.create_shortlist_search, np.float64),
    ],
)
def test_search_matches_stable_sort(create_search, dtype, candidate_count):
    queries = make_integer_rows(300, seed=0).astype(dtype)
    candidates = make_integer_rows(candidate_count, seed=1).astype(dtype)
    products = queries @ candidates.T
    expected = np.argsort(-products, axis=1, kind="stable")[:, :3]
    indices, scores = create_search(candidates)(queries, 3)
    assert np.array_equal(indices, expected)
    assert np.array_equal(scores, np.take_along_axis(products, expected, axis=1))
    assert scores.dtype == dtype


def test_tiled_search_scores_only_probed_tiles():
    tiles = np.array([[[1, 0], [2, 0]], [[9, 0], [0, -np.inf]]], np.float32)
    tile_members = np.array([[2, 0], [1, PADDING_INDEX]])
    centroids = np.array([[1, 0], [-1, 0]], np.float32)
    queries = np.array([[1, 1]], np.float32)
    one_tile, both_tiles = (
        BACKEND.create_tiled_search(tiles, tile_members, centroids, probe_count)(queries, 2)[0]
        for probe_count in (1, 2)
    )
    assert one_tile.tolist() == [[0, 2]]
    assert both_tiles.tolist() == [[1, 0]]


def test_quantised_search_ranks_by_euclidean_distance():
    candidates = np.array([[0, 0], [100, 0], [250, 250]], np.float32)
    origin = candidates.mean(axis=0)
    search = BACKEND.create_quantised_search(candidates - origin, origin)
    queries = np.array([[10, 5], [90, 0], [255, 200]], np.uint8)
    assert search(queries, 2)[0].tolist() == [[0, 1], [1, 0], [2, 1]]
