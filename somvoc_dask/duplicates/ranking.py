"""Deciding which of two copies has more real detail.

Pixel and byte counts do not show it: enlarging, padding and re-encoding raise both.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from .alignment import (
    Box,
    Raster,
    compute_scale,
    find_overlap,
    get_extent,
    invert_box,
    map_region,
    resample_region,
)
from .file_encoding import Codec, Encoding
from .verification import measure_extra_content

_WINDOW_SIDE = 384
_SAME_SCALE_TOLERANCE = 0.004
# Resampling attenuates the band below the lower Nyquist frequency, in the copy only.
_BAND = 0.75, 1.0
_MIN_ATTENUATION = 1.08
# Reducing an image cannot raise its energy above that band's lower edge, even by aliasing.
_MAX_ENLARGED_ENERGY_RATIO, _MAX_BLURRED_ENERGY_RATIO = 0.85, 0.3
# Rounding and compression alone can leave DCT coefficients with this RMS, in grey levels.
_NOISE_AMPLITUDE = 1.5
_MAX_ROUNDING_ERROR = 0.3
_MIN_COEFFICIENT_COUNT = 50
# The fraction of DCT levels that a JPEG's source reproduces, and that another file stays below.
_MIN_SOURCE_AGREEMENT, _MAX_OTHER_AGREEMENT = 0.98, 0.8
# Quantising leaves a uniform error, whose RMS is 0.29 steps.
_MIN_QUANTISATION_ERROR = 0.2


@dataclass(frozen=True)
class Copy:
    """A file at its full resolution."""

    raster: Raster
    encoding: Encoding


@dataclass(frozen=True)
class _SpectrumComparison:
    # The regression slope of the smaller image on the larger, in `_BAND`.
    gain: float
    # The larger image's energy over the smaller one's, above the lower edge of `_BAND`.
    energy_ratio: float
    # The same, counting only frequencies that the smaller cannot hold; infinite if it is smooth.
    finer_energy_ratio: float


def compare_detail(first: Copy, second: Copy, box: Box) -> float:
    """Return a positive number if `first` is the better copy, a negative one if `second` is, or 0.

    `box` is the frame of `second` in the coordinates of `first`.
    """
    scale = compute_scale(first.raster.image.size, second.raster.image.size, box)
    if scale < 1 - 1e-9:
        return -compare_detail(second, first, invert_box(box))
    first_extra, second_extra = measure_extra_content(first.raster, second.raster, box)
    content_ratio = (1 + first_extra) / (1 + second_extra)
    spectra = _compare_spectra(first.raster.image, second.raster.image, box, scale)
    if scale > 1 + _SAME_SCALE_TOLERANCE:
        return math.log((0.95 if _is_enlarged(spectra, scale) else scale**2) * content_ratio)
    if abs(content_ratio - 1) > 1e-6 and not _is_padded(first_extra, second_extra, box):
        return math.log(content_ratio)
    return _compare_generations(first, second, box, spectra.energy_ratio)


def _is_enlarged(spectra: _SpectrumComparison, scale: float) -> bool:
    # At larger scales `energy_ratio` omits frequencies that can alias into the smaller image.
    max_ratio = _MAX_ENLARGED_ENERGY_RATIO if scale < 2.1 else _MAX_BLURRED_ENERGY_RATIO
    if spectra.gain > _MIN_ATTENUATION or spectra.energy_ratio < max_ratio:
        return True
    # An enlargement of a third file has none of the smaller image's noise, but no finer detail.
    return scale > 1.4 and spectra.energy_ratio < 1.1 and spectra.finer_energy_ratio < 0.1


def _is_padded(first_extra: float, second_extra: float, box: Box) -> bool:
    """Return whether the area by which the frames differ is nearly all uniform."""
    return bool(first_extra + second_extra < 0.3 * abs(math.log(get_extent(box).prod())))


def _compare_generations(first: Copy, second: Copy, box: Box, energy_ratio: float) -> float:
    """Compare two copies with the same scale and content, by which was encoded from which."""
    first_is_export = _is_jpeg_export(first, second, invert_box(box))
    second_is_export = _is_jpeg_export(second, first, box)
    if bool(first_is_export) != bool(second_is_export):
        return -1 if first_is_export else 1
    # The larger frame is padded.
    if abs(log_area := math.log(get_extent(box).prod())) > 2 * _SAME_SCALE_TOLERANCE:
        return log_area
    codecs = first.encoding.codec, second.encoding.codec
    if first.raster.image.tobytes() == second.raster.image.tobytes():
        # Lossy encoding changes pixels, so the lossless file was saved from the other.
        return (codecs[1] == Codec.LOSSLESS) - (codecs[0] == Codec.LOSSLESS)
    if Codec.JPEG in codecs and Codec.WEBP in codecs and _is_nearly_lossless(first, second):
        return 1 if codecs[0] == Codec.WEBP else -1
    if (first_is_export is None) != (second_is_export is None) and not first_is_export:
        # The JPEG was not encoded from the other file, which is therefore no original.
        return -1 if first_is_export is None else 1
    if not _MAX_BLURRED_ENERGY_RATIO < energy_ratio < 1 / _MAX_BLURRED_ENERGY_RATIO:
        return energy_ratio - 1
    return codecs[0] - codecs[1] or second.encoding.mean_step - first.encoding.mean_step


def _is_nearly_lossless(first: Copy, second: Copy) -> bool:
    """Return whether luma differs by rounding only, which JPEG achieves and lossy WebP cannot."""
    pixels = [np.asarray(copy.raster.image.convert("L")) for copy in (first, second)]
    has_same_shape = pixels[0].shape == pixels[1].shape
    return has_same_shape and float(cv2.absdiff(*pixels).mean()) < _MAX_ROUNDING_ERROR


def _select_window(image: Image.Image, other_box: Box) -> np.ndarray:
    """Return the pixel bounds of the most textured window in the overlap, on JPEG's block grid."""
    overlap = find_overlap(image.size, other_box)
    start = -(-overlap[:2] // 8) * 8
    extent = (overlap[2:] - start) // 8 * 8
    if extent.min() < 8:
        return overlap
    size = np.minimum(extent, _WINDOW_SIDE).tolist()
    lefts, tops = (
        np.unique(
            start[axis] + np.linspace(0, extent[axis] - size[axis], 3).astype(int) // 8 * 8
        ).tolist()
        for axis in (0, 1)
    )
    windows = [(left, top, left + size[0], top + size[1]) for left in lefts for top in tops]

    def measure_texture(window: tuple[int, int, int, int]) -> float:
        return cv2.norm(cv2.Laplacian(np.asarray(image.crop(window).convert("L")), cv2.CV_16S))

    return np.array(max(windows, key=measure_texture) if len(windows) > 1 else windows[0])


def _compare_spectra(
    large: Image.Image, small: Image.Image, box: Box, scale: float
) -> _SpectrumComparison:
    window = _select_window(small, invert_box(box))
    small_pixels = np.asarray(small.crop(tuple(window.tolist())).convert("L"), np.float32)
    height, width = small_pixels.shape
    # Oversampling keeps the filter's own attenuation out of the band.
    factor = 2 if scale > 1 + _SAME_SCALE_TOLERANCE else 1
    region = map_region(window / np.tile(small.size, 2), box)
    large_window = resample_region(large, region, (factor * width, factor * height))
    large_spectrum = _compute_dct(np.asarray(large_window.convert("L"), np.float32)) / factor
    small_spectrum = _compute_dct(small_pixels)
    vertical, horizontal = np.arange(factor * height) / height, np.arange(factor * width) / width
    frequency = np.maximum.outer(vertical, horizontal)
    is_high = frequency > _BAND[0]
    in_band = (is_high & (frequency < _BAND[1]))[:height, :width]
    large_band, small_band = large_spectrum[:height, :width][in_band], small_spectrum[in_band]
    gain = float(large_band @ small_band) / (float(large_band @ large_band) + 1e-6)
    noise_energy = _NOISE_AMPLITUDE**2 * is_high[:height, :width].sum() + 1e-6
    large_energy = np.square(large_spectrum[is_high]).sum()
    small_energy = np.square(small_spectrum[is_high[:height, :width]]).sum()
    finer_energy = np.square(large_spectrum[frequency > 1.15]).sum()
    return _SpectrumComparison(
        gain,
        float(max(large_energy, noise_energy) / max(small_energy, noise_energy)),
        float(finer_energy / small_energy) if small_energy > noise_energy else math.inf,
    )


def _is_jpeg_export(copy: Copy, source: Copy, box: Box) -> bool | None:
    """Return whether quantising `source` gives the DCT levels of `copy`, or None if unknown.

    `box` is the frame of `copy` in the coordinates of `source`.
    """
    steps, image = copy.encoding.quantisation, copy.raster.image
    if steps is None or ((window := _select_window(image, invert_box(box))) % 8).any():
        return None
    centre = map_region(window / np.tile(image.size, 2), box).reshape(2, 2).mean(axis=0)
    offset = np.rint(centre * source.raster.image.size - (window[:2] + window[2:]) / 2).astype(int)
    crops = (
        image.crop(tuple(window.tolist())),
        source.raster.image.crop(tuple((window + np.tile(offset, 2)).tolist())),
    )
    copy_levels, source_levels = (
        _compute_dct(_split_blocks(crop.convert("L")) - np.float32(128)) / steps for crop in crops
    )
    # Clipping moves a decoded block off its levels, and so does rounding at the smallest steps.
    blocks = _split_blocks(crops[0]).reshape(len(copy_levels), -1)
    is_unclipped = (blocks.min(axis=1) > 0) & (blocks.max(axis=1) < 255)
    levels = np.rint(copy_levels)
    is_usable = (levels != 0) & (steps >= 2) & is_unclipped[:, None, None]
    if is_usable.sum() < _MIN_COEFFICIENT_COUNT:
        return None
    # A colour profile or an orientation has changed the pixels since they were decoded.
    if np.abs(copy_levels - levels)[is_usable].mean() > 0.17:
        return None
    errors = np.abs(source_levels - levels)
    agreement = (errors <= 0.5 + 0.3 / steps)[is_usable].mean()
    # A file that was decoded from `copy` lies near its levels, most clearly at the largest steps.
    median_step = np.median(np.broadcast_to(steps, errors.shape)[is_usable])
    coarse_errors = errors[is_usable & (steps >= median_step)]
    error_rms = np.sqrt(np.square(coarse_errors).mean())
    if error_rms < _MIN_QUANTISATION_ERROR or agreement < _MAX_OTHER_AGREEMENT:
        return False
    return True if agreement >= _MIN_SOURCE_AGREEMENT else None


def _compute_dct(pixels: np.ndarray) -> np.ndarray:
    """Return the orthonormal DCT over the last two axes, which is scaled as JPEG's is."""
    # Imported here because it is slow to import, and most commands rank nothing.
    import scipy.fft

    return scipy.fft.dctn(pixels, axes=(-2, -1), norm="ortho")


def _split_blocks(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    blocks = pixels.reshape(image.height // 8, 8, image.width // 8, 8, *pixels.shape[2:])
    return blocks.swapaxes(1, 2).reshape(-1, 8, 8, *pixels.shape[2:])
