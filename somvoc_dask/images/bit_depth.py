"""Converting samples of more than 8 bits per channel to 8 bits."""

import math
import re
from typing import Any

import numpy as np
from PIL import Image

from .size_limits import build_pixel_limit_error, compute_reduction_factor

# TIFF, PNG, PNM with its float and PAM forms, and Radiance HDR.
_SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]|\x89PNG|P[367Ff]\s|#\?R")
_BITS_PER_SAMPLE_TAG = 258
_MAX_12_BIT_VALUE = 4095


def is_truncated_by_pillow(image: Any, content: bytes) -> bool:
    """Return whether Pillow would keep only the high byte, nearly black for 12 bits in 16."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return max(image.tag_v2.get(_BITS_PER_SAMPLE_TAG, [8])) > 8
    if image.format == "PPM":
        return image.tile[0].codec_name != "raw" and image.tile[0].args[-1] == 65_535
    return image.format == "PNG" and content[24] == 16


def decode_with_opencv(
    content: bytes, profile: bytes | None, side: int
) -> tuple[Image.Image, int] | None:
    """Return the image and its pixel count through OpenCV, which keeps every bit, or None.

    `profile` and `side` are as in `convert_samples`.
    """
    if not _SIGNATURE.match(content):
        return None
    import cv2

    try:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE_PIXELS" in str(error):
            raise build_pixel_limit_error() from None
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from None
        return None
    if values is None:
        return None
    planes = np.atleast_3d(values)
    colour_band_count = 3 if planes.shape[2] > 2 else 1
    # OpenCV reverses the channel order of every format but PAM.
    colour = planes[..., :colour_band_count][..., :: 1 if content[:2] == b"P7" else -1]
    return convert_samples(colour, planes[..., colour_band_count:], profile, side), math.prod(
        planes.shape[:2]
    )


def convert_samples(
    colour: np.ndarray, alpha: np.ndarray, profile: bytes | None, side: int
) -> Image.Image:
    """Return an 8-bit sRGB image from 1 or 3 `colour` bands and 0 or 1 `alpha` bands.

    Both have shape (height, width, bands). If the ICC `profile` applies, the image is first
    reduced as `side` allows.
    """
    alpha = scale_to_uint8(alpha)
    if isinstance(profile, bytes) and colour.dtype != np.uint8:
        from .colour_profiles import convert_samples_to_srgb, needs_conversion

        if needs_conversion(profile, colour.shape[2]):
            samples, white_level = _measure_range(colour)
            if colour.dtype == np.uint16 and white_level > _MAX_12_BIT_VALUE:
                # A profile defines absolute values, and linear ones seldom use the top bits.
                white_level = 65_535
            elif colour.dtype.kind == "f" and 1 / 16 < white_level < 1:
                white_level = 1
            colour = convert_samples_to_srgb(_reduce_bands(samples, side) / white_level, profile)
            alpha = _reduce_bands(alpha, side) if alpha.size else colour[..., :0]
            profile = None
    pixels = np.dstack([scale_to_uint8(colour), alpha])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = profile if colour.dtype == np.uint8 else None
    return image


def _reduce_bands(bands: np.ndarray, side: int) -> np.ndarray:
    factor = compute_reduction_factor(math.prod(bands.shape[:2]), side)
    channels = (Image.fromarray(band).reduce(factor) for band in np.moveaxis(bands, 2, 0))
    return np.dstack([np.asarray(channel) for channel in channels])


def convert_grey_image(image: Image.Image, side: int) -> Image.Image:
    """Return the integer or float `image` with 8 bits per channel, through `convert_samples`."""
    values = np.atleast_3d(np.asarray(image))
    alpha = values[..., :0]
    if "transparency" in image.info:
        alpha = (values != image.info["transparency"]) * np.uint8(255)
    return convert_samples(values, alpha, image.info.get("icc_profile"), side)


def scale_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale `values` to uint8 by the bits in use, since cameras store 10 to 14 bits in 16."""
    if values.dtype == np.uint8:
        return values
    values, white_level = _measure_range(values)
    values *= 255 / white_level
    return np.rint(values, out=values).astype(np.uint8)


def _measure_range(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a finite, non-negative float32 copy of `values`, and the level of white in it."""
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= values.min(initial=0)
    maximum = float(values.max(initial=0))
    if is_float and maximum < 32:
        # Floats usually lie in [0, 1], but may exceed it or have any unit.
        white_level = 1 if maximum == 0 or 0.25 < maximum <= 1 else maximum
    else:
        white_level = 1 if maximum <= 1 else 2 ** max(8, math.ceil(math.log2(maximum + 1))) - 1
    return values, white_level
