"""The pixel limit, and the reduction applied to large images."""

import math

from ..errors import BadImageError, SkipCode

MAX_PIXEL_COUNT = 1 << 28


def build_pixel_limit_error() -> BadImageError:
    message = f"larger than the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
    return BadImageError(SkipCode.TOO_LARGE, message)


def check_pixel_count(pixel_count: int) -> int:
    """Return `pixel_count`, or raise BadImageError if it exceeds MAX_PIXEL_COUNT."""
    if pixel_count > MAX_PIXEL_COUNT:
        raise build_pixel_limit_error()
    return pixel_count


def compute_reduction_factor(pixel_count: int, side: int) -> int:
    """Return the largest divisor of width and height that keeps (2 * `side`)² pixels, or 1."""
    return max(1, int(math.sqrt(pixel_count) / side / 2))
