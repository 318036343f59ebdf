"""Dense RootSIFT, computed with whole-image filters, and a global colour histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import cv2
import numpy as np

from ..images.resizing import resize_pixels
from .extractor import ExtractorProfile, ImageFeatures, compute_grid_positions
from .histograms import compute_bin_weights

# The distance between the centres of fine cells, in pixels.
_CELL_STRIDE = 4
# Converts the triangle filters of the fine cells to those of cells twice as wide.
_COARSE_CELL_KERNEL = np.array([0.25, 0.5, 0.25], np.float32)
_MIN_SIDE = 32
# Smaller images are enlarged to the area of a square with this side.
_MIN_AREA_SIDE = 48
_MAX_SQRT_ASPECT_RATIO = 2
# A patch with less gradient energy than this is noise, and is not scaled up to the full norm.
_MIN_PATCH_ENERGY = 5.0
_ANGLE_STEPS = 256
# For each quantised angle, its linear interpolation weights over the 8 orientation bins.
_ORIENTATION_WEIGHTS = np.maximum(
    0, 1 - np.abs((np.arange(_ANGLE_STEPS)[:, None] * 8 / _ANGLE_STEPS - np.arange(8) + 4) % 8 - 4)
).astype(np.float32)
_COLOUR_SIDE = 24
# For each 8-bit value of Lab's a or b channel, its weights over the 7 chroma bins.
_CHROMA_BIN_WEIGHTS = compute_bin_weights((np.arange(256) - 128) / 98 + 0.5, 7)


@dataclass(frozen=True)
class DenseSiftExtractor:
    """RootSIFT descriptors on a grid at two scales. The global descriptor is a colour histogram."""

    profile: ClassVar[ExtractorProfile] = ExtractorProfile(
        input_side=112,
        seconds_per_image=0.002,
        sample_image_count=512,
        words=256,
        pyramid=3,
        power=1 / 3,
        words_per_descriptor=3,
        has_quantised_search=True,
        global_descriptor_weight=0.3,
    )

    @property
    def cache_key(self) -> str:
        return "dense/1"

    def extract_batch(self, images: Sequence[np.ndarray]) -> list[ImageFeatures]:
        return [self.extract_image(pixels) for pixels in images]

    def extract_image(self, pixels: np.ndarray) -> ImageFeatures:
        """Extract the features of one uint8 RGB image of shape (height, width, 3)."""
        pixels = resize_pixels(pixels, *self._compute_working_size(*pixels.shape[:2]))
        fine_cells = _pool_cells(_compute_orientation_planes(pixels))
        coarse_cells = cv2.sepFilter2D(
            fine_cells, -1, _COARSE_CELL_KERNEL, _COARSE_CELL_KERNEL, borderType=cv2.BORDER_CONSTANT
        )
        keypoints, descriptors = zip(
            _compute_descriptors(fine_cells, 1), _compute_descriptors(coarse_cells, 2), strict=True
        )
        return ImageFeatures(
            np.concatenate(keypoints).astype(np.float16),
            np.concatenate(descriptors),
            _compute_colour_histogram(pixels),
        )

    def _compute_working_size(self, height: int, width: int) -> tuple[int, int]:
        """Return a (width, height) with the image's aspect ratio, and a fixed area if it fits."""
        side = min(self.profile.input_side, max(_MIN_AREA_SIDE, 0.85 * (height * width) ** 0.5))
        sqrt_aspect_ratio = min(
            max((width / height) ** 0.5, 1 / _MAX_SQRT_ASPECT_RATIO), _MAX_SQRT_ASPECT_RATIO
        )
        width, height = (
            max(_MIN_SIDE, round(length / 8) * 8)
            for length in (side * sqrt_aspect_ratio, side / sqrt_aspect_ratio)
        )
        return width, height


def _compute_orientation_planes(pixels: np.ndarray) -> np.ndarray:
    """Return the gradient magnitude in each orientation bin, with shape (height, width, 8)."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    x_gradient = cv2.Sobel(grey, cv2.CV_32F, 1, 0, scale=1 / 8)
    y_gradient = cv2.Sobel(grey, cv2.CV_32F, 0, 1, scale=1 / 8)
    magnitudes, angles = cv2.cartToPolar(x_gradient, y_gradient)
    angle_indices = (angles * (_ANGLE_STEPS / 2 / np.pi)).astype(np.intp)
    planes = _ORIENTATION_WEIGHTS.take(angle_indices, axis=0, mode="wrap")
    # An exponent above 1 weights contours more than texture.
    planes *= (magnitudes**1.4)[..., None]
    return planes


def _pool_cells(planes: np.ndarray) -> np.ndarray:
    """Pool `planes` into orientation histograms of shape (n_cell_rows, n_cell_columns, 8)."""
    height, width, _ = planes.shape
    pooled_rows = _build_triangle_filter(height) @ planes.reshape(height, -1)
    return _build_triangle_filter(width) @ pooled_rows.reshape(-1, width, 8)


def _compute_descriptors(cells: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return keypoints and descriptors. Descriptors, and their cells, are `stride` cells apart."""
    cell_indices, positions, centre_weights = _build_descriptor_layout(*cells.shape[:2], stride)
    # The last row is the zero padding for cells outside the image.
    cells = np.concatenate([cells.reshape(-1, 8), np.zeros((1, 8), np.float32)])
    descriptors = np.sqrt(cells).take(cell_indices, axis=0).reshape(-1, 128)
    energies = np.einsum("ij,ij->i", descriptors, descriptors)
    descriptors *= (512 / np.sqrt(np.maximum(energies, _MIN_PATCH_ENERGY)))[:, None]
    # High-contrast and central patches get more weight, since the background is seldom either.
    weights = centre_weights * (energies + 0.01) ** 0.4
    return np.column_stack([positions, weights]), cv2.convertScaleAbs(descriptors)


@lru_cache(maxsize=256)
def _build_triangle_filter(length: int) -> np.ndarray:
    """Return a strided triangle filter as a matrix, which evaluates only the cell centres."""
    centres = np.arange(_CELL_STRIDE / 2 - 0.5, length, _CELL_STRIDE)[:, None]
    weights = np.maximum(0, 1 - np.abs(centres - np.arange(length)) / _CELL_STRIDE)
    return (weights / _CELL_STRIDE).astype(np.float32)


@lru_cache(maxsize=256)
def _build_descriptor_layout(
    row_count: int, column_count: int, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of each descriptor's 4×4 cells, its position and its centre weight."""
    cell_indices = np.arange(row_count * column_count).reshape(row_count, column_count)
    padded_indices = np.pad(cell_indices, stride, constant_values=cell_indices.size)
    windows = np.lib.stride_tricks.sliding_window_view(padded_indices, (3 * stride + 1,) * 2)
    windows = windows[::stride, ::stride, ::stride, ::stride]
    positions = compute_grid_positions(*windows.shape[:2])
    return windows.reshape(-1, 16), positions, _compute_centre_weights(positions)


def _compute_centre_weights(positions: np.ndarray, sigma: float = 0.35) -> np.ndarray:
    """Return a Gaussian of the distance from each of `positions` to the image's centre."""
    return np.exp(-np.square(positions - 0.5).sum(axis=-1) / (2 * sigma**2))


_COLOUR_PIXEL_WEIGHTS = _compute_centre_weights(
    compute_grid_positions(_COLOUR_SIDE, _COLOUR_SIDE), 0.25
)[:, None]


def _compute_colour_histogram(pixels: np.ndarray) -> np.ndarray:
    """Return the square root of a normalised, centre-weighted histogram of Lab's a and b."""
    lab = cv2.cvtColor(resize_pixels(pixels, _COLOUR_SIDE, _COLOUR_SIDE), cv2.COLOR_RGB2Lab)
    a_weights, b_weights = (
        _CHROMA_BIN_WEIGHTS[lab[..., channel].ravel().astype(int)] for channel in (1, 2)
    )
    histogram = (a_weights * _COLOUR_PIXEL_WEIGHTS).T @ b_weights
    return np.sqrt(histogram / histogram.sum()).ravel().astype(np.float16)
