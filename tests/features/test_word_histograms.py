import numpy as np
import pytest

from somvoc_dask.features.histograms import (
    combine_features,
    compute_histogram_root,
    make_word_assigner,
)
from somvoc_dask.som.model import SomModel


@pytest.mark.parametrize("quantised", [False, True])
def test_word_assigner_returns_at_most_all_words_nearest_first(quantised):
    codebook = SomModel.from_weights(np.array([[[0, 0], [200, 100]]], np.float32))
    assign_words = make_word_assigner(codebook, 3, quantised)
    assert assign_words(np.array([[9, 9], [180, 90]], np.uint8)).tolist() == [[0, 1], [1, 0]]


def test_histogram_root_weights_words_by_rank():
    keypoints = np.array([[0.5, 0.5, 1]], np.float16)
    roots = compute_histogram_root(keypoints, np.array([[2, 0]], np.int32), 3, 0)
    assert roots.tolist() == [180, 0, 255]


def test_combine_features_normalises_and_weights_each_part():
    features = combine_features(np.array([[3, 4]], np.uint8), np.array([[0.0, 7.0]]), 0.5, 2.0)
    np.testing.assert_allclose(features, [[0.6, 0.8, 0, 2]])
