"""Screening of candidate duplicates on thumbnails: resized, recompressed or slightly cropped."""

import cv2
import numpy as np

from ..neighbours.top_k_accumulator import MISSING_SIMILARITY

_THUMBNAIL_SIDE = 64
# A crop changes the cells of a 4×4 reduction by at most this many grey levels on average.
_MAX_MEAN_CELL_DIFFERENCE = 28
# A crop changes at least a quarter of those cells by less than this.
_STABLE_CELL_DIFFERENCE = 16
_MIN_DETAIL_CORRELATION = 0.86
_MIN_OVERLAP = 0.6
_MAX_MEAN_DIFFERENCE = 5
# The same product in another colour differs by more than this in a small fraction of its pixels.
_LARGE_DIFFERENCE, _MAX_LARGE_DIFFERENCE_FRACTION = 32, 0.004
# A duplicate has no rotation or shear, so the off-diagonal terms of its warp are below this.
_MAX_SHEAR = 0.025


def select_candidate_neighbours(similarities: np.ndarray, thorough: bool) -> np.ndarray:
    """Return a mask of the neighbours whose thumbnails should be compared.

    `similarities` has shape (n_points, n_neighbours), nearest first. The mask selects every
    near-identical neighbour, and those of the first four that are much nearer than the eighth, or
    all four if `thorough` is true.
    """
    distances = 1 - similarities.astype(np.float32)
    passes_ratio_test = (distances < 0.62 * distances[:, 7:8]) & (distances < 0.45)
    is_near = (passes_ratio_test | thorough) & (np.arange(distances.shape[1]) < 4)
    return (is_near | (distances < 0.01)) & (similarities > MISSING_SIMILARITY)


def decode_thumbnail(jpeg: bytes) -> np.ndarray | None:
    """Return `jpeg` as a 64×64 BGR array, or None if it is empty or cannot be decoded."""
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if jpeg else None
    if pixels is None:
        return None
    return cv2.resize(pixels, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)


def match_thumbnails(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two decoded thumbnails agree in their fine detail after alignment."""
    cell_differences = cv2.absdiff(
        *(cv2.resize(pixels, (4, 4), interpolation=cv2.INTER_AREA) for pixels in (first, second))
    )
    if (
        cell_differences.mean() > _MAX_MEAN_CELL_DIFFERENCE
        or (cell_differences.max(axis=2) < _STABLE_CELL_DIFFERENCE).sum() < 4
    ):
        return False
    # Aligning a crop to the whole can diverge where the reverse converges.
    for pair in ((first, second), (second, first)):
        warp = _estimate_warp(*(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) for pixels in pair))
        if warp is not None:
            return _is_match_after_warp(*pair, warp)
    return False


def _is_match_after_warp(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> bool:
    size, flags = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(second, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    interior_mask = np.zeros(size, np.uint8)
    interior_mask[2:-2, 2:-2] = 1
    overlap_mask = cv2.warpAffine(interior_mask, warp, size, flags=flags) * interior_mask > 0
    if overlap_mask.mean() < _MIN_OVERLAP * interior_mask.mean():
        return False
    differences = cv2.absdiff(cv2.blur(first, (5, 5)), cv2.blur(warped, (5, 5)))[overlap_mask]
    if (
        differences.mean() > _MAX_MEAN_DIFFERENCE
        or (differences > _LARGE_DIFFERENCE).mean() > _MAX_LARGE_DIFFERENCE_FRACTION
    ):
        return False
    first_detail, second_detail = (
        _apply_band_pass(pixels)[overlap_mask] for pixels in (first, warped)
    )
    norm_product = np.sqrt((first_detail @ first_detail) * (second_detail @ second_detail))
    return bool(first_detail @ second_detail >= _MIN_DETAIL_CORRELATION * norm_product)


def _estimate_warp(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return the 2×3 affine warp between two greyscale thumbnails, or None if ECC finds none."""
    warp = np.eye(2, 3, dtype=np.float32)
    half_size_pair = [
        cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for grey in (first, second)
    ]
    levels = (half_size_pair, 7, 20, 0.8), ([first, second], 3, 10, 0.9)
    for pair, blur_size, iteration_count, min_correlation in levels:
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, iteration_count, 3e-4
        try:
            correlation, warp = cv2.findTransformECC(  # type: ignore[call-overload]
                *pair, warp, cv2.MOTION_AFFINE, criteria, None, blur_size
            )
        # OpenCV raises this if ECC does not converge.
        except cv2.error:
            return None
        if correlation < min_correlation:
            return None
        warp[:, 2] *= _THUMBNAIL_SIDE / len(pair[0])
    return warp if max(abs(warp[0, 1]), abs(warp[1, 0])) < _MAX_SHEAR else None


def _apply_band_pass(pixels: np.ndarray) -> np.ndarray:
    """Return the difference of Gaussians of a BGR image's luma."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 1.8)
