import cv2
import numpy as np
import pytest

from somvoc_dask.duplicates.thumbnail_matching import (
    decode_thumbnail,
    match_thumbnails,
    select_candidate_neighbours,
)


def make_thumbnail(seed, margin=0):
    noise = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    pixels = cv2.resize(noise, (192, 192), interpolation=cv2.INTER_CUBIC)
    return decode_thumbnail(cv2.imencode(".jpg", pixels[margin:, margin:])[1].tobytes())


@pytest.mark.parametrize(("thorough", "expected"), [(False, [0]), (True, [0, 1, 2, 3])])
def test_candidates_are_much_nearer_than_the_eighth_neighbour(thorough, expected):
    is_candidate = select_candidate_neighbours(np.array([[0.95] + [0.6] * 7]), thorough)
    assert np.flatnonzero(is_candidate).tolist() == expected


@pytest.mark.parametrize("content", [b"", b"not a JPEG"])
def test_decode_thumbnail_returns_none_for_invalid_content(content):
    assert decode_thumbnail(content) is None


def test_thumbnail_matches_its_crop_but_not_another_image():
    assert match_thumbnails(make_thumbnail(0), make_thumbnail(0, margin=5))
    assert not match_thumbnails(make_thumbnail(0), make_thumbnail(1))
