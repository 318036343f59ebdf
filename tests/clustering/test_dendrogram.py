import numpy as np
import pytest
import scipy.sparse

from somvoc_dask.clustering.dendrogram import (
    EVEN_LINKAGE,
    UNEVEN_LINKAGE,
    Dendrogram,
    build_dendrogram,
)

DENDROGRAM = Dendrogram(np.array([[0, 1], [2, 3], [0, 2], [0, 4]]), np.arange(1.0, 5))
NO_EDGES = scipy.sparse.csr_array((3, 3), dtype=np.float32)


@pytest.mark.parametrize(
    ("count", "expected"), [(1, [0] * 5), (3, [0, 0, 1, 1, 2]), (9, [0, 1, 2, 3, 4])]
)
def test_label_clusters_numbers_the_cut_from_zero(count, expected):
    assert DENDROGRAM.label_clusters(count, np.arange(5)).tolist() == expected


def test_divide_cluster_does_not_separate_a_tiny_cluster():
    units = np.repeat([0, 2, 4], [20, 20, 1])
    assert DENDROGRAM.divide_cluster(2, units).tolist() == [0] * 20 + [1] * 20 + [0]


def test_build_dendrogram_merges_similar_units_first():
    sizes, vector_sums = np.float32([2, 2, 2]), np.float32([[2, 0], [0, 2], [2, 0]])
    dendrogram = build_dendrogram(np.array([1, 4, 7]), sizes, vector_sums, NO_EDGES, EVEN_LINKAGE)
    assert dendrogram.merges.tolist() == [[1, 7], [1, 4]]
    assert dendrogram.heights == pytest.approx([1, 2 * 4 / 3])


@pytest.mark.parametrize("linkage", [EVEN_LINKAGE, UNEVEN_LINKAGE])
def test_build_dendrogram_merges_connected_units_first(linkage):
    sizes, vector_sums = np.ones(3, np.float32), np.eye(3, dtype=np.float32)
    adjacency = scipy.sparse.csr_array(np.float32([[0, 0, 0], [0, 0, 1], [0, 0, 0]]))
    dendrogram = build_dendrogram(np.arange(3), sizes, vector_sums, adjacency, linkage)
    assert dendrogram.merges[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("linkage", "expected"), [(EVEN_LINKAGE, [1, 2]), (UNEVEN_LINKAGE, [0, 1])]
)
def test_only_uneven_linkage_joins_a_large_class_before_a_small_one(linkage, expected):
    sizes = np.float32([400, 400, 4])
    vector_sums = np.float32([[1, -0.1], [1, 0.1], [0, 1]]) * sizes[:, None]
    dendrogram = build_dendrogram(np.arange(3), sizes, vector_sums, NO_EDGES, linkage)
    assert dendrogram.merges[0].tolist() == expected
