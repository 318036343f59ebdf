import numpy as np
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from somvoc_dask.clustering.dendrogram import EVEN_LINKAGE, build_dendrogram
from somvoc_dask.clustering.metrics import build_contingency_table
from somvoc_dask.clustering.refinement import refine_clusters, refine_dendrogram
from somvoc_dask.clustering.units import OccupiedUnits
from somvoc_dask.numerics.normalisation import normalise_rows


def make_units(means, sizes=None):
    sizes = np.ones(len(means)) if sizes is None else sizes
    return OccupiedUnits(np.arange(len(means)), np.float32(sizes), normalise_rows(means))


def test_misassigned_units_move_to_their_class():
    labels = np.arange(30) // 10
    units = make_units(np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.1, (30, 3)))
    clusters = labels.copy()
    clusters[[0, 15, 29]] = 1, 2, 0
    assert refine_clusters(units, clusters).tolist() == labels.tolist()


def test_ambiguous_unit_joins_the_smaller_cluster():
    units = make_units(np.array([[1, 0], [0, 1], [1.02, 1]]), sizes=[200, 50, 1])
    assert refine_clusters(units, np.array([0, 1, 0])).tolist() == [0, 1, 1]


def test_separate_classes_keep_their_uneven_sizes():
    labels = np.repeat([0, 1], [90, 10])
    units = make_units(np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.05, (100, 2)))
    assert refine_clusters(units, labels).tolist() == labels.tolist()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 20), st.integers(0, 20), st.integers(1, 4), st.integers(0, 1000))
def test_refinement_keeps_every_cluster(cluster_count, extra_count, feature_count, seed):
    rng = np.random.default_rng(seed)
    clusters = np.append(np.arange(cluster_count), rng.integers(cluster_count, size=extra_count))
    means = rng.normal(size=(len(clusters), feature_count))
    refined = refine_clusters(make_units(means, rng.integers(1, 50, len(clusters))), clusters)
    assert np.unique(refined).tolist() == list(range(cluster_count))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 1000))
def test_refined_dendrogram_has_the_refined_cut_and_every_other_count(unit_count, count, seed):
    units = make_units(np.random.default_rng(seed).normal(size=(unit_count, 3)))
    no_edges = scipy.sparse.csr_array((unit_count, unit_count), dtype=np.float32)
    # The merges come from other vectors, so that many units move.
    other_means = np.float32(np.random.default_rng(seed + 1).normal(size=(unit_count, 3)))
    dendrogram = build_dendrogram(units.indices, units.sizes, other_means, no_edges, EVEN_LINKAGE)
    expected = refine_clusters(units, dendrogram.label_clusters(count, units.indices))
    refined = refine_dendrogram(dendrogram, units, count)
    table = build_contingency_table(expected, refined.label_clusters(count, units.indices))
    assert table.nnz == table.shape[0] == table.shape[1] == min(count, unit_count)
    for other_count in range(1, unit_count + 1):
        assert refined.label_clusters(other_count, units.indices).max() + 1 == other_count
    assert (np.diff(refined.heights) >= 0).all()
