"""Conversion to sRGB through an embedded ICC profile."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_COLOUR_SPACE_FIELD = slice(16, 20)
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# The sRGB profiles in circulation differ from each other by rounding, up to this many levels.
_SRGB_TOLERANCE = 4
_PROBE_LEVELS = 0, 8, 24, 64, 128, 192, 255


def convert_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Return the L, RGB, RGBA or CMYK `image` in sRGB, with its alpha channel unchanged.

    `image` itself is returned if `profile` is sRGB, damaged, or for another colour space.
    """
    transform = _build_transform(profile)
    if transform is None:
        return image
    colour = image.convert("RGB") if image.mode == "RGBA" else image
    if transform.input_mode == "L" and colour.mode == "RGB":
        # Grey with alpha, palettes and WebP all arrive as three equal channels.
        red, green, blue = (channel.tobytes() for channel in colour.split())
        if red == green == blue:
            colour = colour.getchannel("R")
    if colour.mode != transform.input_mode:
        return image
    if colour.mode == "L":
        # A lookup table is much faster than the unoptimised transform.
        table = np.asarray(transform.apply(_make_probe("L")))[0, :, 1]
        converted = colour.point(table.tolist()).convert("RGB")
    else:
        converted = transform.apply(colour)
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


def needs_conversion(profile: bytes, channel_count: int) -> bool:
    """Return whether `profile` is valid, is not sRGB, and describes `channel_count` channels."""
    transform = _build_transform(profile)
    return transform is not None and Image.getmodebands(transform.input_mode) == channel_count


def convert_samples_to_srgb(samples: np.ndarray, profile: bytes) -> np.ndarray:
    """Return uint8 sRGB pixels for `samples`: floats in [0, 1] of shape (height, width, 1 or 3).

    Unlike `convert_to_srgb`, this keeps the shadows of linear data, which 8 bits cannot hold.
    """
    import imagecodecs

    values = np.rint(samples * 65_535).astype(np.uint16, order="C")
    return imagecodecs.cms_transform(
        values[..., 0] if values.shape[2] == 1 else values,
        profile,
        imagecodecs.cms_profile("srgb"),
        planar=False,
        outdtype=np.uint8,
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )


@lru_cache(maxsize=16)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    mode = _MODES.get(profile[_COLOUR_SPACE_FIELD])
    if mode is None:
        return None
    # Little CMS approximates a grey curve with 33 points unless optimisation is off.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    probe = _make_probe(mode)
    converted = np.asarray(transform.apply(probe), np.int16)
    is_srgb = np.abs(converted - np.asarray(probe.convert("RGB"))).max() <= _SRGB_TOLERANCE
    # A profile with zeroed curves or primaries parses, but would erase the image.
    is_degenerate = np.ptp(converted) < 64
    return None if is_srgb or is_degenerate else transform


def _make_probe(mode: str) -> Image.Image:
    """Return one row with every grey level, or with a grid of RGB colours."""
    values = range(256) if mode == "L" else list(product(_PROBE_LEVELS, repeat=3))
    return Image.fromarray(np.array([values], np.uint8))
