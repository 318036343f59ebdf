"""Resizing pixel arrays and encoding thumbnails."""

import cv2
import numpy as np

THUMBNAIL_SIDE = 112


def resize_pixels(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return `pixels` resized to `height` rows and `width` columns."""
    # Halving first prevents aliasing in the fast bilinear filter.
    while pixels.shape[0] >= 2 * height and pixels.shape[1] >= 2 * width:
        cropped = pixels[: pixels.shape[0] // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = cv2.resize(cropped, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


def encode_thumbnail(pixels: np.ndarray) -> bytes:
    """Return the RGB `pixels` as a JPEG whose longer side is at most THUMBNAIL_SIDE."""
    height, width = pixels.shape[:2]
    scale = min(1, THUMBNAIL_SIDE / max(height, width))
    thumbnail = resize_pixels(pixels, max(1, round(width * scale)), max(1, round(height * scale)))
    options = [cv2.IMWRITE_JPEG_QUALITY, 65, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", cv2.cvtColor(thumbnail, cv2.COLOR_RGB2BGR), options)[1].tobytes()
