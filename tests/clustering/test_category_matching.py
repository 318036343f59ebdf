import numpy as np

from somvoc_dask.clustering.category_matching import match_category_numbers, stabilise_assignments


def test_largest_overlap_keeps_the_previous_number():
    categories, next_number = match_category_numbers(
        np.array([0, 1, 1, 2, 3]), np.array([4, 4, 4, 2, -1]), 6
    )
    assert (categories.tolist(), next_number) == ([6, 4, 4, 2, 7], 8)


def test_stabilise_keeps_previous_categories_and_adds_new_clusters():
    clusters, bmus = np.array([0, 0, 0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 2, 3, 3])
    previous_categories = np.array([0, 0, 1, -1, -1, -1, -1])
    categories = stabilise_assignments(clusters, bmus, previous_categories, previous_categories < 0)
    assert categories.tolist() == [0, 0, 1, 1, 0, 2, 2]
