import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from somvoc_dask.clustering.cut_scoring import (
    compare_with_clusters,
    list_counts,
    sample_units,
    score_cuts,
)
from somvoc_dask.clustering.dendrogram import Dendrogram
from somvoc_dask.clustering.units import OccupiedUnits
from somvoc_dask.numerics.normalisation import normalise_rows


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 6), st.integers(0, 1000))
def test_cluster_similarities_equal_pairwise_means(cluster_count, seed):
    rng = np.random.default_rng(seed)
    points = normalise_rows(rng.normal(size=(30, 5)))
    clusters = rng.permutation(np.arange(30) % cluster_count)
    units = OccupiedUnits(np.arange(30), np.ones(30, np.float32), points)
    own, following = compare_with_clusters(units, clusters, np.arange(30))
    for index, cosines in enumerate(points @ points.T):
        is_other = np.arange(30) != index
        means = [cosines[is_other & (clusters == c)].mean() for c in range(cluster_count)]
        assert own[index] == pytest.approx(means.pop(clusters[index]), abs=1e-5)
        assert following[index] == pytest.approx(max(means), abs=1e-5)


def test_scores_of_two_pairs_with_one_edge_between_them():
    units = OccupiedUnits(np.arange(4), np.ones(4, np.float32), np.float32(np.eye(2)[[0, 0, 1, 1]]))
    dendrogram = Dendrogram(np.array([[0, 1], [2, 3], [0, 2]]), np.arange(3.0))
    adjacency = scipy.sparse.csr_array(np.float32(np.eye(4)[[1, 0, 3, 0]]))
    cuts = score_cuts(dendrogram, units, adjacency, mean_similarity=1 / 3)
    assert cuts.counts.tolist() == [2]
    assert cuts.scores == pytest.approx([0.75**0.5])
    assert cuts.adjusted_recalls == pytest.approx([0.5])


def test_scored_counts_are_distinct_and_grow_logarithmically():
    assert list_counts(1).tolist() == []
    assert list_counts(40).tolist() == list(range(2, 41))
    counts = list_counts(65_536)
    assert (np.diff(counts) > 0).all()
    assert len(counts) < 200
    assert 60_000 < counts[-1] <= 65_536


def test_sample_weights_follow_unit_sizes():
    units = OccupiedUnits(np.arange(2), np.float32([90_000, 10_000]), np.eye(2, dtype=np.float32))
    sample, weights = sample_units(units)
    assert sample.tolist() == [0, 1]
    assert weights == pytest.approx([0.9, 0.1], abs=1e-3)
