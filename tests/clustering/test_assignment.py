import numpy as np
import pytest

from somvoc_dask.clustering import assignment
from somvoc_dask.clustering.dendrogram import Dendrogram


def test_renumber_by_size_gives_zero_to_the_largest_cluster():
    assert assignment.renumber_by_size(np.array([0, 5, 5, 5, 2, 2])).tolist() == [2, 0, 0, 0, 1, 1]


def test_cut_beyond_the_leaf_count_creates_singletons_and_empties_no_unit():
    dendrogram = Dendrogram(np.array([[0, 1]]), np.ones(1))
    bmus, similarities = np.array([0, 0, 0, 1]), np.array([0.9, 0.5, 0.8, 0.1])
    assert assignment.cut_into_categories(dendrogram, 3, bmus, similarities).tolist() == [
        0,
        2,
        0,
        1,
    ]


def test_centrality_is_the_cosine_to_the_category_centroid():
    categories, bmus = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    centrality = assignment.compute_centrality(categories, bmus, np.eye(2, dtype=np.float32))
    assert centrality == pytest.approx([2 / 5**0.5, 2 / 5**0.5, 1 / 5**0.5, 1])


def test_typicality_is_a_quantile_within_the_category():
    categories, centrality = np.array([0, 1, 0]), np.array([0.9, 0.1, 0.5])
    assert assignment.compute_typicality(categories, centrality, np.ones(3)).tolist() == [1, 1, 0.5]


def test_neighbour_vote_is_weighted_by_similarity():
    categories, similarities = np.array([[7, 3, 3]] * 2), np.array([[1, 0.9, 0.9], [1, 0.5, 0.5]])
    assert assignment.find_majority_neighbours(categories, similarities).tolist() == [1, 0]


def test_confidence_falls_with_disagreement_and_with_distance():
    neighbour_categories = np.array([[0, 0], [0, 1], [0, 0]])
    similarities = np.array([[1, 1], [1, 1], [0.5, 0.5]])
    confidence = assignment.compute_confidence(
        np.zeros(3, int), np.ones(3), neighbour_categories, similarities
    )
    assert confidence == pytest.approx([1, 0.5**0.5, 0.8**0.5])


def test_outlier_score_uses_three_neighbours():
    assert assignment.compute_outlier_scores(np.array([[1, 0.5, -0.2, -0.9]])).tolist() == [0.5]


@pytest.mark.parametrize(
    ("scores", "expected"), [([0.2, 0.4, 0.6], 0.8), ([0.01] * 3, 0.3), ([0.9] * 3, 2.0)]
)
def test_outlier_threshold_is_a_clipped_tukey_fence(scores, expected):
    assert assignment.compute_outlier_threshold(np.array(scores)) == pytest.approx(expected)
