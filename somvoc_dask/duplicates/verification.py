"""Deciding whether two images show the same picture in every small region."""

import math

import cv2
import numpy as np
from PIL import Image

from .alignment import (
    FULL_FRAME,
    PREVIEW_SIDE,
    Box,
    Raster,
    compute_scale,
    estimate_box,
    find_overlap,
    get_extent,
    invert_box,
    limit_size,
    map_region,
    resample_region,
    snap_box,
)

_MAX_COMPARED_PIXELS = 2048**2
_MIN_OVERLAP = 0.5
_TILE_SIDE = 8
# A residual is a blurred difference, divided by the local contrast plus this many grey levels:
# compression and resampling errors are largest at edges.
_CONTRAST_OFFSET = 64
_MIN_TEXTURE_CONTRAST = 16
# The largest residual may be a multiple of the pair's typical one, within these limits.
_NOISE_MULTIPLE = 3.5
_MIN_TOLERANCE, _MAX_TOLERANCE = 0.04, 0.28
# A larger typical residual is no compression error: faint text differs everywhere, for example.
_MAX_NOISE = 0.11
# Chroma is subsampled and coarsely quantised by every lossy format.
_CHROMA_WEIGHT = 0.4
# If each image has this fraction of content that the other lacks, neither is a copy.
_MAX_MUTUAL_EXTRA_CONTENT = 0.02
_MAX_PADDING_DEVIATION = 6


def match_images(first: Raster, second: Raster) -> Box | None:
    """Return the frame of `second` in the coordinates of `first` if they are copies, or None."""
    if _is_match(_fill_nodata(first, second), _fill_nodata(second, first), FULL_FRAME):
        return FULL_FRAME
    box = estimate_box(first, second, FULL_FRAME, is_fine=False)
    # Aligning a crop to the whole can converge where the reverse does not.
    if box is None or not _is_preview_match(first, second, box):
        reverse_box = estimate_box(second, first, FULL_FRAME, is_fine=False)
        box = None if reverse_box is None else invert_box(reverse_box)
        if box is None or not _is_preview_match(first, second, box):
            return None
    if min(max(first.image.size), max(second.image.size)) > 2 * PREVIEW_SIDE:
        box = estimate_box(first, second, box, is_fine=True)
    if box is None or not _is_match(first, second, box := snap_box(first, second, box)):
        return None
    return (
        box if min(measure_extra_content(first, second, box)) < _MAX_MUTUAL_EXTRA_CONTENT else None
    )


def measure_extra_content(first: Raster, second: Raster, box: Box) -> tuple[float, float]:
    """Return each image's area outside the other, without padding, relative to the overlap."""
    return _measure_margins(first.preview, box), _measure_margins(second.preview, invert_box(box))


def _measure_margins(image: Image.Image, other_box: Box) -> float:
    left, top, right, bottom = find_overlap(image.size, other_box)
    pixels = np.asarray(image.convert("L"))
    # The two lines next to the overlap hold ringing from its edge.
    margins = (
        pixels[: max(0, top - 2)],
        pixels[bottom + 2 :],
        pixels[top:bottom, : max(0, left - 2)].T,
        pixels[top:bottom, right + 2 :].T,
    )
    content_area = sum(
        (len(margin) + 2) * margin.shape[1]
        for margin in margins
        if margin.size and np.ptp(margin, axis=1).mean() > 2 * _MAX_PADDING_DEVIATION
    )
    return content_area / max(1, (right - left) * (bottom - top))


def _fill_nodata(raster: Raster, other: Raster) -> Raster:
    """Copy the no-data pixels of `raster` from `other`, because they are no evidence of change."""
    if raster.nodata_mask is None:
        return raster
    replacement = other.image.resize(raster.image.size, Image.Resampling.LANCZOS)
    return Raster(Image.composite(replacement, raster.image, Image.fromarray(raster.nodata_mask)))


def _is_match(first: Raster, second: Raster, box: Box) -> bool:
    is_large = min(math.prod(raster.image.size) for raster in (first, second)) > 4 * PREVIEW_SIDE**2
    if is_large and not _is_preview_match(first, second, box):
        return False
    return measure_mismatch(first.image, second.image, box) <= 1


def _is_preview_match(first: Raster, second: Raster, box: Box) -> bool:
    """Reject clear differences cheaply. The limit allows for an imprecise `box`."""
    return measure_mismatch(first.preview, second.preview, box) <= 2


def measure_mismatch(first: Image.Image, second: Image.Image, box: Box) -> float:
    """Return the largest local residual over its tolerance, at the lower of the resolutions."""
    if compute_scale(first.size, second.size, box) < 1:
        first, second, box = second, first, invert_box(box)
    overlap = find_overlap(second.size, invert_box(box))
    width, height = get_extent(overlap).clip(0).tolist()
    if width * height < _MIN_OVERLAP * math.prod(second.size):
        return math.inf
    region = overlap / np.tile(second.size, 2)
    size = limit_size((width, height), _MAX_COMPARED_PIXELS)
    residuals, contrasts = _compute_residuals(
        np.asarray(resample_region(first, map_region(region, box), size)),
        np.asarray(resample_region(second, region, size)),
    )
    if not np.array_equal(box, FULL_FRAME) and min(size) > 2 * _TILE_SIDE:
        # Padding bleeds into the outermost pixels of the overlap.
        residuals, contrasts = residuals[2:-2, 2:-2], contrasts[2:-2, 2:-2]
    tile_residuals, tile_contrasts = _pool_maximum(residuals), _pool_maximum(contrasts)
    textured = tile_residuals[tile_contrasts >= min(_MIN_TEXTURE_CONTRAST, tile_contrasts.max())]
    noise = float(np.quantile(textured, 0.75))
    tolerance = min(_MIN_TOLERANCE + _NOISE_MULTIPLE * noise, _MAX_TOLERANCE)
    return max(float(residuals.max()) / tolerance, noise / _MAX_NOISE)


def _compute_residuals(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first_planes, second_planes = (
        cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)) for pixels in (first, second)
    )
    contrasts = np.minimum(_compute_contrast(first_planes[0]), _compute_contrast(second_planes[0]))
    luma, red, blue = map(
        _compute_difference, first_planes, second_planes, (1.0, 2.5, 2.5), strict=True
    )
    chroma = _CHROMA_WEIGHT * np.maximum(red, blue)
    differences = np.maximum(luma, chroma)
    return differences / (contrasts + np.float32(_CONTRAST_OFFSET)), contrasts


def _compute_contrast(plane: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))


def _compute_difference(first: np.ndarray, second: np.ndarray, blur_sigma: float) -> np.ndarray:
    difference: np.ndarray = cv2.subtract(first, second, dtype=cv2.CV_32F)
    blurred: np.ndarray = cv2.GaussianBlur(difference, (0, 0), blur_sigma)
    return np.abs(blurred)


def _pool_maximum(values: np.ndarray) -> np.ndarray:
    kernel = np.ones((_TILE_SIDE, _TILE_SIDE), np.uint8)
    return cv2.dilate(values, kernel, anchor=(0, 0))[::_TILE_SIDE, ::_TILE_SIDE]
