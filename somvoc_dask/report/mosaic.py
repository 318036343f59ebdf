"""The picture of the category SOM, in which each unit shows one of its images."""

from itertools import product

import cv2
import numpy as np

from ..images.resizing import resize_pixels
from ..storage.partitioned_table import PartitionedTable
from ..storage.result import Result
from ..storage.thumbnails import read_thumbnails

UNITS_PER_TILE_SIDE = 12
_PIXELS_PER_UNIT_SIDE = 80
_OVERVIEW_SIDE = 1800
_MAX_JPEG_SIDE = 65_500
_JPEG_QUALITY = 65
_BACKGROUND_BGR = 27, 22, 20


def select_unit_images(result: Result) -> np.ndarray:
    """Return, for each unit, the feature index of the fitted image most similar to it, or -1."""
    points, fitted_count = result.point_columns, len(result.fit.points.fitted)
    order = np.argsort(points.bmu_similarities[:fitted_count], kind="stable")
    unit_images = np.full(result.fit.som_shape, -1)
    unit_images.flat[points.bmus[order]] = result.catalogue.feature_indices[
        result.fit.point_rows[order]
    ]
    return unit_images


def render_mosaic(features: PartitionedTable, unit_images: np.ndarray) -> list[bytes]:
    """Return JPEG files: the whole SOM at a low resolution, then its tiles in row-major order."""
    feature_indices = unit_images[unit_images >= 0]
    jpegs = dict(
        zip(feature_indices.tolist(), read_thumbnails(features, feature_indices), strict=True)
    )
    unit_side = int(np.clip(_OVERVIEW_SIDE // max(unit_images.shape), 1, _PIXELS_PER_UNIT_SIDE))
    overview, tiles = np.empty((*np.multiply(unit_images.shape, unit_side), 3), np.uint8), []
    for top, left in product(
        *(range(0, length, UNITS_PER_TILE_SIDE) for length in unit_images.shape)
    ):
        rows = unit_images[
            top : top + UNITS_PER_TILE_SIDE, left : left + UNITS_PER_TILE_SIDE
        ].tolist()
        tile = cv2.vconcat(
            [cv2.hconcat([_crop_square(jpegs.get(index)) for index in row]) for row in rows]
        )
        reduced = resize_pixels(tile, len(rows[0]) * unit_side, len(rows) * unit_side)
        overview[top * unit_side :, left * unit_side :][: reduced.shape[0], : reduced.shape[1]] = (
            reduced
        )
        tiles.append(_encode_jpeg(tile))
    return [_encode_jpeg(overview[:_MAX_JPEG_SIDE, :_MAX_JPEG_SIDE]), *tiles]


def _crop_square(jpeg: bytes | None) -> np.ndarray:
    size = _PIXELS_PER_UNIT_SIDE, _PIXELS_PER_UNIT_SIDE
    if not jpeg:
        return np.full((*size, 3), _BACKGROUND_BGR, np.uint8)
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert pixels is not None
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return cv2.resize(pixels[top : top + side, left : left + side], size)


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
