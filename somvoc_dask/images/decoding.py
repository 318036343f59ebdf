"""Decoding a file's bytes to upright 8-bit sRGB pixels at a reduced resolution."""

import io
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import NEEDS_HEIC, BadImageError, SkipCode
from .bit_depth import convert_grey_image, decode_with_opencv, is_truncated_by_pillow
from .container_repair import repair_container, repair_png
from .signatures import PNG_END_CHUNK, PNG_SIGNATURE, build_unidentified_file_error, is_tiff
from .size_limits import build_pixel_limit_error, check_pixel_count, compute_reduction_factor

# Pillow also reads formats that start other programs, such as EPS. TGA has no signature.
_FORMATS = "JPEG PNG WEBP GIF BMP TIFF PPM AVIF JPEG2000 ICO ICNS PSD QOI PCX DDS SGI TGA".split()  # noqa: SIM905
_HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"
_UNSUPPORTED_MESSAGE = re.compile("unsupported|not supported|unimplemented", re.IGNORECASE)
_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_image(content: bytes, side: int) -> tuple[np.ndarray, int]:
    """Return uint8 pixels of shape (height, width, 3), and the pixel count in the file.

    A large image is reduced, to no fewer than `side`² pixels. Raises BadImageError if `content`
    cannot be decoded.
    """
    return decode_image_with_mask(content, side)[:2]


def decode_image_with_mask(content: bytes, side: int) -> tuple[np.ndarray, int, Image.Image | None]:
    """Return the result of `decode_image`, and a mask of the filled no-data pixels, if any."""
    if not content:
        raise BadImageError(SkipCode.EMPTY, "empty file")
    try:
        image, pixel_count = _load_image(content, side)
        reduced = _reduce_to_srgb(image, side)
        mask = image.info.get("nodata_mask")
        # A PNG's text chunks are in `info` too, under any name.
        mask = (
            mask.resize(reduced.size, Image.Resampling.BOX)
            if isinstance(mask, Image.Image)
            else None
        )
        # An image with damaged or absent EXIF metadata is still usable.
        with suppress(Exception):
            transpose = _TRANSPOSES_BY_ORIENTATION[image.getexif()[ExifTags.Base.Orientation]]
            reduced, mask = reduced.transpose(transpose), mask and mask.transpose(transpose)
        return np.asarray(reduced), pixel_count, mask
    except BadImageError:
        raise
    except Image.DecompressionBombError:
        raise build_pixel_limit_error() from None
    except UnidentifiedImageError:
        raise build_unidentified_file_error(content) from None
    except MemoryError:
        raise BadImageError(SkipCode.UNREADABLE, "cannot be read: too little memory") from None
    # Decoders raise many exception types on damaged input.
    except Exception as error:
        # Pillow identifies BMP by two letters, with which a text can also start.
        if content.startswith(b"BM") and any(content[15:18]):
            raise build_unidentified_file_error(content) from None
        if isinstance(error, NotImplementedError) or _UNSUPPORTED_MESSAGE.search(str(error)):
            raise BadImageError(
                SkipCode.UNSUPPORTED, f"damaged, or an unsupported variant: {error}"
            ) from None
        raise BadImageError(SkipCode.DAMAGED, f"damaged or truncated: {error}") from None


def open_image_header(content: bytes) -> ImageFile.ImageFile:
    """Open `content` with Pillow, reading only its header."""
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if content[4:8] != b"ftyp" or content[8:12] not in _HEIF_BRANDS:
            raise
    try:
        import pillow_heif
    except ImportError:
        raise BadImageError(SkipCode.NEEDS_HEIC, NEEDS_HEIC) from None
    pillow_heif.register_heif_opener(decode_threads=1)
    return Image.open(io.BytesIO(content), formats=["HEIF"])


def _load_image(content: bytes, side: int) -> tuple[Image.Image, int]:
    """Return the decoded image, possibly reduced, and the pixel count in the file."""
    if is_tiff(content):
        return _load_tiff(content, side)
    try:
        return _load_with_pillow(content, side)
    except OSError, SyntaxError, ValueError:
        if (repaired := repair_container(content)) is None:
            raise
    return _load_with_pillow(repaired, side)


def _load_tiff(content: bytes, side: int) -> tuple[Image.Image, int]:
    # Importing tifffile would delay every decoder's first JPEG.
    from . import tiff

    page = tiff.find_main_page(content)
    if page is None or not page.dataoffsets:
        return _load_with_pillow(content, side)
    pixel_count = check_pixel_count(page.imagewidth * page.imagelength)
    if not tiff.is_supported(page):
        try:
            return _load_with_pillow(content, side, page.index, tiff.has_known_compression(page))
        except UnidentifiedImageError:
            raise tiff.build_unsupported_page_error(page) from None
    if not tiff.is_scientific(page):
        # tifffile has codecs and layouts that Pillow lacks, and it rejects damaged data too.
        with suppress(OSError, SyntaxError, ValueError, KeyError, EOFError):
            return _load_with_pillow(content, side, page.index, can_use_opencv=False)
    return tiff.decode_page(page, side), pixel_count


def _load_with_pillow(
    content: bytes, side: int, page_index: int = 0, can_use_opencv: bool = True
) -> tuple[Image.Image, int]:
    try:
        image = open_image_header(content)
    except UnidentifiedImageError:
        # OpenCV would read a PNG with a damaged chunk too, but ignore its profile and orientation.
        can_use_opencv &= not content.startswith(PNG_SIGNATURE)
        if can_use_opencv and (decoded := decode_with_opencv(content, None, side)):
            return decoded
        raise
    if page_index:
        image.seek(page_index)
    pixel_count = check_pixel_count(image.width * image.height)
    if can_use_opencv and is_truncated_by_pillow(image, content):
        if image.format == "PNG" and not content.endswith(PNG_END_CHUNK):
            content = repair_png(content)
        if decoded := decode_with_opencv(content, image.info.get("icc_profile"), side):
            # OpenCV applies a TIFF's orientation itself.
            if image.format == "PNG":
                decoded[0].info = image.info | decoded[0].info
            return decoded
    scale = side / math.sqrt(pixel_count)
    image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    if image.format == "JPEG":
        # Given the whole file at once, libjpeg uses its fast path.
        image.decodermaxblock = len(content)
    image.load()
    return image, pixel_count


def _reduce_to_srgb(image: Image.Image, side: int) -> Image.Image:
    """Return `image` as opaque 8-bit sRGB, reduced as `side` allows."""
    if image.mode.startswith(("I", "F")):
        image = convert_grey_image(image, side)
    profile = image.info.get("icc_profile")
    if image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    elif image.mode not in ("L", "RGB", "RGBA", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    factor = compute_reduction_factor(image.width * image.height, side)
    if factor > 1:
        image = image.reduce(factor)
    if isinstance(profile, bytes):
        from .colour_profiles import convert_to_srgb

        image = convert_to_srgb(image, profile)
    if image.mode != "RGBA":
        return image if image.mode == "RGB" else image.convert("RGB")
    # Composite on white, unless the result is almost blank, as for a white drawing.
    for background in ("white", "black"):
        composite: Any = Image.new("RGB", image.size, background)
        composite.paste(image, mask=image)
        if min(minimum for minimum, _ in composite.getextrema()) < 240:
            break
    return composite
