import numpy as np

from somvoc_dask.numerics.aggregation import sum_by_key
from somvoc_dask.numerics.lookup import make_index_finder
from somvoc_dask.numerics.normalisation import normalise_rows
from somvoc_dask.numerics.pca import fit_projection


def test_sum_by_key_omits_absent_keys():
    keys, sums = sum_by_key(np.array([3, 0, 3]), np.array([[1, 2], [3, 4], [5, 6]]))
    assert keys.tolist() == [0, 3]
    assert sums.tolist() == [[3, 4], [6, 8]]


def test_index_finder_marks_absent_keys():
    query_keys = np.array([10, 99, 30, 15])
    assert make_index_finder(np.array([30, 10, 20]))(query_keys).tolist() == [1, -1, 0, -1]
    assert make_index_finder(np.array([], int))(query_keys).tolist() == [-1] * 4


def test_normalise_rows_keeps_zero_rows():
    np.testing.assert_allclose(normalise_rows(np.array([[3, 4], [0, 0]])), [[0.6, 0.8], [0, 0]])


def test_fit_projection_drops_axes_without_variance():
    sample = np.outer(np.arange(9), [3, 4, 0]).astype(np.float32)
    mean, axes = fit_projection(sample, dimensions=3, seed=0)
    assert mean.tolist() == [12, 16, 0]
    np.testing.assert_allclose(np.abs(normalise_rows(axes.T)), [[0.6, 0.8, 0]], atol=1e-6)
