"""When an output changes, increment the version in its `cache_key` and add a signature."""

import cv2
import numpy as np
import pytest

from somvoc_dask.features.registry import create_extractor
from somvoc_dask.features.released_keys import get_released_key

SMALL_HASH = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
SMALL_CONFIG_HASH = "379e81ee843298f6d762b73b5793c3bb85b20da6a3276bd513ebb73febf09246"
# By cache key: the result of `compute_signature`.
EXPECTED_SIGNATURES = {
    "dense/1": (
        (878, 128),
        [0.5, 0.5, 4.718, 39.61],
        [-0.783, -1.336, -0.278, -1.426, -0.845, -1.015, -0.245, -1.18, 1.065, 1.048, 1.152, 0.761],
    ),
    "sift/1": (
        (85, 128),
        [0.6343, 0.5995, 1.0, 38.4],
        [1.224, -0.038, -0.435, 1.083, 1.159, 0.065, -0.472, 1.08],
    ),
    "orb/1": (
        (353, 256),
        [0.5632, 0.546, 1.0, 0.4942],
        [0.64, -0.079, -0.487, 0.506, 0.887, -0.184, -0.509, 0.698],
    ),
    f"dinov2/1/{SMALL_HASH}/{SMALL_CONFIG_HASH}/mixed-int8": (
        (252, 384),
        [0.5, 0.5, 1.0, 18.27],
        [-0.739, 1.431, 0.275, -0.773, -0.914, 1.335, 0.386, -0.492, 1.258, -1.091, -0.268, -1.32],
    ),
}


def generate_image():
    rng = np.random.default_rng(0)
    pixels = np.full((240, 320, 3), 128, np.uint8)
    for _ in range(40):
        top, left, height, width = rng.integers([0, 0, 8, 8], [220, 300, 70, 70])
        pixels[top : top + height, left : left + width] = rng.integers(0, 256, 3)
    return cv2.blur(pixels, (3, 3))


def project_vector(vector):
    """Return four fixed random projections of `vector`, each with a variance of about one."""
    centred = vector - vector.mean()
    directions = np.random.default_rng(0).normal(size=(4, len(vector)))
    return directions @ centred / np.linalg.norm(centred)


def compute_signature(extractor):
    [features] = extractor.extract_batch([generate_image()])
    keypoints, descriptors, global_descriptor = map(np.float64, features)
    # Means do not depend on the order of interest points with nearly equal responses.
    vectors = [descriptors.mean(axis=0), keypoints[:, 0] @ descriptors, global_descriptor]
    projections = np.concatenate([project_vector(vector) for vector in vectors if vector.size])
    return descriptors.shape, [*keypoints[:, :3].mean(axis=0), descriptors.std()], projections


# The tolerances allow for rounding on other processors, which quantisation amplifies.
@pytest.mark.parametrize(
    ("features", "tolerance"), [("dense", 0.01), ("sift", 0.05), ("orb", 0.05), ("dinov2", 0.4)]
)
def test_output_matches_the_signature_of_its_cache_key(features, tolerance):
    extractor = create_extractor(features)
    shape, statistics, projections = compute_signature(extractor)
    expected_shape, expected_statistics, expected_projections = EXPECTED_SIGNATURES[
        extractor.cache_key
    ]
    assert shape == pytest.approx(expected_shape, rel=0.01)
    assert statistics == pytest.approx(expected_statistics, rel=0.01)
    assert projections == pytest.approx(expected_projections, abs=tolerance)


@pytest.mark.parametrize(
    ("features", "expected_key"),
    [
        ("dense", "Dense()"),
        ("sift", "Sift()"),
        ("orb", "Orb()"),
        ("dinov2", f"Dinov2(hash='{SMALL_HASH}')"),
    ],
)
def test_valid_released_tables_keep_their_key(features, expected_key):
    assert get_released_key(create_extractor(features).cache_key) == expected_key


def test_other_models_and_versions_have_no_released_key():
    assert get_released_key(create_extractor("facebook/dinov2-base", "a", "b").cache_key) is None
    assert get_released_key("dense/2") is None
