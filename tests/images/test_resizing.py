"""Resizing and thumbnails."""

import io

import numpy as np
import pytest
from PIL import Image

from somvoc_dask.images.resizing import encode_thumbnail, resize_pixels


def test_resize_pixels_averages_fine_stripes():
    stripes = np.tile(np.uint8([200, 0, 0, 0]), (16, 4))
    assert resize_pixels(stripes, width=4, height=4).tolist() == [[50] * 4] * 4


@pytest.mark.parametrize(
    ("shape", "expected_size"),
    [((224, 448), (112, 56)), ((10, 20), (20, 10)), ((900, 1), (1, 112))],
)
def test_encode_thumbnail_limits_the_longer_side(shape, expected_size):
    content = encode_thumbnail(np.zeros((*shape, 3), np.uint8))
    assert Image.open(io.BytesIO(content)).size == expected_size
