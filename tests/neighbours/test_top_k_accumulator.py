import numpy as np

from somvoc_dask.neighbours.edge_weights import compute_edge_weights
from somvoc_dask.neighbours.top_k_accumulator import MISSING_SIMILARITY, TopKAccumulator
from somvoc_dask.numerics.normalisation import normalise_rows


def test_batched_candidates_match_brute_force_without_self_matches():
    vectors, indices = normalise_rows(np.random.default_rng(0).normal(size=(50, 6))), np.arange(50)
    accumulator = TopKAccumulator(vectors, 4, indices)
    for start in range(0, 50, 20):
        accumulator.add_candidates(vectors[start : start + 20], start, indices)
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    assert np.array_equal(accumulator.get_result()[0], np.argsort(-similarities, axis=1)[:, :4])


def test_unfilled_entries_have_missing_similarity():
    accumulator = TopKAccumulator(np.eye(2), 2)
    accumulator.add_candidates(np.eye(2)[:1], 7, np.array([0]))
    indices, similarities = accumulator.get_result()
    assert indices[0, 0] == 7
    assert similarities.tolist() == [[1, MISSING_SIMILARITY], [MISSING_SIMILARITY] * 2]


def test_edge_weights_are_cubed_similarity_ratios():
    similarities = np.array([[0.5, 0.25, MISSING_SIMILARITY]])
    assert compute_edge_weights(similarities).tolist() == [[1, 0.125, 0]]
