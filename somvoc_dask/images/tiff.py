"""Scientific TIFFs, through tifffile: many bands, wide samples, planes and no-data values."""

import logging
import math
from contextlib import suppress

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TiffPage

from ..errors import BadImageError, SkipCode
from .bit_depth import convert_samples, scale_to_uint8
from .size_limits import check_pixel_count
from .tiff_pages import iterate_pages, open_tiff

_GREY_PHOTOMETRICS = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_ALPHA_SAMPLES = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
# Sparse no-data pixels would add false edges, so each takes its nearest valid pixel's value.
_MAX_FILLED_NODATA_SHARE = 0.01
_COLOUR_BAND_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_GDAL_NODATA_TAG = 42113
# Conventional no-data values, which many files use without declaring them.
_NODATA_SENTINELS = -9999, -32767, -32768, -99999, -999999, -(2**31) + 1, -(2**31)
_MIN_FLOAT_SENTINEL_MAGNITUDE = 1e30


def find_main_page(content: bytes) -> TiffPage | None:
    """Return the first full-resolution page, or None if tifffile cannot parse the header."""
    # tifffile raises many exception types on a damaged header.
    with suppress(Exception):
        tiff_file = open_tiff(content)
        return next(iterate_pages(tiff_file), tiff_file.pages.first)
    return None


def is_supported(page: TiffPage) -> bool:
    """Return whether `decode_page` implements the colour space, sample type and compression."""
    return (
        page.samplesperpixel >= _COLOUR_BAND_COUNTS.get(page.photometric, math.inf)
        and page.dtype is not None
        and page.compression in tifffile.TIFF.DECOMPRESSORS
        and (page.photometric != PHOTOMETRIC.YCBCR or _is_jpeg(page) or not page.is_subsampled)
    )


def is_scientific(page: TiffPage) -> bool:
    """Return whether Pillow may misread `page`, rather than read it correctly or reject it."""
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
    is_wide = np.max(page.bitspersample) > 8
    if 0 in page.dataoffsets:
        # A sparse file, in which omitted tiles have offset 0.
        return True
    if page.photometric not in (*_GREY_PHOTOMETRICS, PHOTOMETRIC.RGB):
        return bool(is_planar and is_wide)
    is_multiband = page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel > 2
    return bool(is_planar or is_wide or is_multiband or page.sampleformat != SAMPLEFORMAT.UINT)


def has_known_compression(page: TiffPage) -> bool:
    """Return whether a codec exists for `page`; without one, OpenCV returns a black image."""
    log_compressions = COMPRESSION.SGILOG, COMPRESSION.SGILOG24
    return page.compression in tifffile.TIFF.DECOMPRESSORS or page.compression in log_compressions


def build_unsupported_page_error(page: TiffPage) -> BadImageError:
    """Return the error for a `page` that no decoder implements."""
    photometric, compression = (
        getattr(value, "name", value) for value in (page.photometric, page.compression)
    )
    return BadImageError(
        SkipCode.UNSUPPORTED,
        f"unsupported TIFF variant: photometric {photometric}, compression {compression}, "
        f"{page.samplesperpixel} samples of {page.bitspersample} bits",
    )


def decode_page(page: TiffPage, side: int) -> Image.Image:
    """Return `page` with 8 bits per channel; any orientation and profile are left as metadata.

    `info["nodata_mask"]` marks the filled pixels, if any. `side` is as in `decoding.decode_image`.
    """
    check_pixel_count(page.imagewidth * page.imagelength)
    bands = _read_bands(page)
    colour, alpha, is_premultiplied = _split_bands(page, bands)
    profile = page.iccprofile
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not is_premultiplied:
        colour, is_filled = _replace_nodata(page, colour)
        image = convert_samples(colour, alpha, profile, side)
        if is_filled is not None:
            image.info["nodata_mask"] = Image.fromarray(is_filled).convert("L")
    else:
        image = _convert_colour_space(page, colour)
        if alpha.size:
            image = _add_alpha(image, alpha, is_premultiplied)
        image.info["icc_profile"] = profile
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof(ExifTags.Base.Orientation, 1)
    return image


def _build_damage_error(detail: str) -> BadImageError:
    return BadImageError(SkipCode.DAMAGED, f"damaged or truncated: {detail}")


def _is_jpeg(page: TiffPage) -> bool:
    return page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)


def _read_bands(page: TiffPage) -> np.ndarray:
    """Return the samples of the first slice of `page`, with shape (height, width, bands)."""
    if not page.is_contiguous:
        segment_ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if len(segment_ends) < math.prod(page.chunked):
            raise _build_damage_error("strips or tiles are missing")
        if max(segment_ends) > page.parent.filehandle.size:
            raise _build_damage_error("the image data ends after the file")
    tifffile.logger().addFilter(_reject_padded_segment)
    try:
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    finally:
        tifffile.logger().removeFilter(_reject_padded_segment)
    bands = samples[0] if len(samples) == 1 else np.moveaxis(samples[..., 0], 0, -1)
    if bands.dtype.kind == "c":
        return np.abs(bands)
    is_narrow = isinstance(page.bitspersample, int) and page.bitspersample < 8
    if is_narrow and page.photometric != PHOTOMETRIC.PALETTE:
        return np.rint(bands * np.float32(255 / (2**page.bitspersample - 1))).astype(np.uint8)
    return bands


def _reject_padded_segment(record: logging.LogRecord) -> bool:
    """Raise for a strip or tile that decompresses short, which tifffile only pads and logs."""
    if record.getMessage().endswith("padded"):
        raise _build_damage_error("a strip or tile is incomplete")
    return True


def _split_bands(page: TiffPage, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the colour bands, zero or one alpha band, and whether colour is premultiplied."""
    colour_count = _COLOUR_BAND_COUNTS[page.photometric]
    band_count = bands.shape[2]
    extra_samples = page.extrasamples
    if page.photometric == PHOTOMETRIC.RGB and band_count == 4 and not extra_samples:
        # Some writers omit ExtraSamples from RGBA.
        extra_samples = (EXTRASAMPLE.UNASSALPHA,)
    alpha_types = {
        index: sample_type
        for index, sample_type in enumerate(extra_samples, band_count - len(extra_samples))
        if sample_type in _ALPHA_SAMPLES and index >= colour_count
    }
    alpha_index = min(alpha_types, default=band_count)
    if page.photometric == PHOTOMETRIC.MINISBLACK and alpha_index >= 3:
        # GDAL labels every multispectral or 16-bit colour image as grey with extra samples.
        colour_count = 3
    is_premultiplied = alpha_types.get(alpha_index) == EXTRASAMPLE.ASSOCALPHA
    return bands[..., :colour_count], bands[..., alpha_index : alpha_index + 1], is_premultiplied


def _replace_nodata(page: TiffPage, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `colour` without no-data values, and the mask of the pixels that were filled.

    Values that are not sparse are clipped to the valid range, and give no mask.
    """
    if colour.dtype == np.uint8:
        return colour, None
    is_valid = np.isfinite(colour)
    nodata_text = str(page.tags.valueof(_GDAL_NODATA_TAG, ""))
    with suppress(ValueError), np.errstate(over="ignore"):
        is_valid &= colour != float(nodata_text.replace(",", "."))
    if colour.dtype.kind == "f" and colour.itemsize > 2:
        is_valid &= np.abs(colour) < _MIN_FLOAT_SENTINEL_MAGNITUDE
    minimum = colour.min(where=is_valid, initial=0)
    if float(minimum) in _NODATA_SENTINELS:
        is_above = is_valid & (colour != minimum)
        lowest = colour.min(where=is_above, initial=0)
        highest = colour.max(where=is_above, initial=0)
        # Measurements that reach the sentinel also have values near it.
        if minimum / 2 < lowest < highest:
            is_valid, minimum = is_above, lowest
    if is_valid.all():
        return colour, None
    is_nodata = ~is_valid.all(axis=2)
    if is_nodata.mean() <= _MAX_FILLED_NODATA_SHARE:
        from scipy.ndimage import distance_transform_edt

        nearest = distance_transform_edt(is_nodata, return_distances=False, return_indices=True)
        return np.where(is_valid, colour, colour[tuple(nearest)]), is_nodata
    maximum = colour.max(where=is_valid, initial=0)
    return np.where(np.isfinite(colour), colour.clip(minimum, maximum), 0), None


def _convert_colour_space(page: TiffPage, colour: np.ndarray) -> Image.Image:
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None, "the palette is missing"
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return Image.fromarray(palette.astype(np.uint8)[colour[..., 0].astype(np.intp)])
    modes: dict[int, str] = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}
    if page.photometric == PHOTOMETRIC.YCBCR and not _is_jpeg(page):
        modes[PHOTOMETRIC.YCBCR] = "YCbCr"
    if page.photometric in modes and colour.dtype.kind != "f":
        # Ink and chroma values are absolute, so the bits in use are irrelevant.
        pixels = (colour >> 8 * (colour.itemsize - 1)).astype(np.uint8)
    else:
        pixels = scale_to_uint8(_replace_nodata(page, colour)[0])
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = 255 - pixels
    mode = modes.get(page.photometric, "L" if pixels.shape[2] == 1 else "RGB")
    return Image.frombytes(mode, (page.imagewidth, page.imagelength), pixels.tobytes())


def _add_alpha(image: Image.Image, alpha: np.ndarray, is_premultiplied: bool) -> Image.Image:
    channels = [*image.convert("RGB").split(), Image.fromarray(scale_to_uint8(alpha[..., 0]))]
    return Image.merge("RGBa" if is_premultiplied else "RGBA", channels).convert("RGBA")
