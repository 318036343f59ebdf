"""Finding the scale and offset between two images, and the region that both show."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

# Left, top, right and bottom, as fractions of an image's width and height.
type Box = np.ndarray

FULL_FRAME: Box = np.array([0.0, 0.0, 1.0, 1.0])
PREVIEW_SIDE = 256
# The side of the square on which ECC runs, its blur kernel, and its iteration limit.
_ECC_LEVELS = (32, 7, 20), (64, 3, 10), (160, 3, 6), (640, 3, 4)
_MIN_CORRELATION = 0.8
_MAX_SCALE_ERROR = 0.015


@dataclass
class Raster:
    """An RGB image, with the reductions that its comparisons share."""

    image: Image.Image
    nodata_mask: np.ndarray | None = None

    @cached_property
    def preview(self) -> Image.Image:
        size = limit_size(self.image.size, PREVIEW_SIDE**2)
        return self.image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)

    def resize_to_square(self, side: int) -> np.ndarray:
        source = self.preview if side <= PREVIEW_SIDE else self.image
        square = source.convert("L").resize((side, side), Image.Resampling.BILINEAR)
        return np.asarray(square, np.float32)


def limit_size(size: tuple[int, int], max_pixel_count: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(max_pixel_count / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def get_extent(box: Box) -> np.ndarray:
    return box[2:] - box[:2]


def invert_box(box: Box) -> Box:
    """Given the frame of B in the coordinates of A, return the frame of A in those of B."""
    origin, extent = np.tile(box[:2], 2), np.tile(get_extent(box), 2)
    return (FULL_FRAME - origin) / extent


def compute_scale(first_size: tuple[int, int], second_size: tuple[int, int], box: Box) -> float:
    """Return the first image's pixels per pixel of the second, whose frame is `box` in it."""
    scales = get_extent(box) * first_size / second_size
    return math.sqrt(scales.prod())


def find_overlap(size: tuple[int, int], other_box: Box) -> np.ndarray:
    """Return the whole pixels of an image of `size` that lie inside `other_box`."""
    edges = np.clip(other_box, 0, 1) * np.tile(size, 2)
    starts, stops = np.ceil(edges[:2] - 0.1), np.floor(edges[2:] + 0.1)
    return np.concatenate([starts, stops]).astype(int)


def resample_region(image: Image.Image, region: Box, size: tuple[int, int]) -> Image.Image:
    left, top, right, bottom = (np.clip(region, 0, 1) * np.tile(image.size, 2)).tolist()
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))


def map_region(region: Box, box: Box) -> Box:
    """Convert `region` from the coordinates of an image to those in which its frame is `box`."""
    origin, extent = np.tile(box[:2], 2), np.tile(get_extent(box), 2)
    return origin + region * extent


def estimate_box(first: Raster, second: Raster, initial_box: Box, is_fine: bool) -> Box | None:
    """Return the frame of `second` in the coordinates of `first`, or None if ECC diverges.

    `is_fine` selects the level that only large images need, in place of the coarse ones.
    """
    box = initial_box
    for side, blur_size, iteration_count in _ECC_LEVELS[-1:] if is_fine else _ECC_LEVELS[:-1]:
        scale = get_extent(box)
        translation = box[:2] * side + (scale - 1) / 2
        warp = np.column_stack([np.diag(scale), translation])
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, iteration_count, 1e-4
        squares = second.resize_to_square(side), first.resize_to_square(side)
        try:
            correlation, warp = cv2.findTransformECC(  # type: ignore[call-overload]
                *squares, warp.astype(np.float32), cv2.MOTION_AFFINE, criteria, None, blur_size
            )
        except cv2.error:
            return None
        # A copy has no rotation or shear, so only the centre and the diagonal are kept.
        centre = (warp @ [(side - 1) / 2, (side - 1) / 2, 1] + 0.5) / side
        scale = np.diag(warp).astype(float)
        if correlation < _MIN_CORRELATION or scale.min() < 0.5:
            return None
        corners = centre - scale / 2, centre + scale / 2
        box = np.concatenate(corners)
    return box


def snap_box(first: Raster, second: Raster, box: Box) -> Box:
    """Return the nearest shift by whole pixels if it fits as well as `box`, and otherwise `box`.

    Cropping and padding are such shifts, but the edge of the padding biases ECC.
    """
    first_size, second_size = np.array(first.image.size), np.array(second.image.size)
    scales = get_extent(box) * first_size / second_size
    if np.abs(scales - 1).max() > _MAX_SCALE_ERROR:
        return box
    doubled_centre = (box[:2] + box[2:]) * first_size
    offset = np.rint((doubled_centre - second_size) / 2)
    corners = offset, offset + second_size
    snapped = np.concatenate(corners) / np.tile(first_size, 2)
    overlap = find_overlap(second.image.size, invert_box(snapped))
    excess = get_extent(overlap) - PREVIEW_SIDE * 2
    margins = np.maximum(excess // 2, 4)
    window = overlap + np.concatenate([margins, -margins])
    if (window[2:] <= window[:2]).any():
        return box
    expected = np.asarray(second.image.crop(tuple(window.tolist())))

    def measure_error(candidate: Box) -> float:
        region = map_region(window / np.tile(second_size, 2), candidate)
        actual = resample_region(first.image, region, (expected.shape[1], expected.shape[0]))
        return cv2.norm(np.asarray(actual), expected, cv2.NORM_L1)

    return snapped if measure_error(snapped) <= 1.05 * measure_error(box) else box
