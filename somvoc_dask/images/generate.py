"""Generating reproducible synthetic image collections with known classes."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

# OpenCV draws at fixed-point coordinates with this many fractional bits.
_FRACTIONAL_BITS = 4


def generate(folder: Path, images: int, kinds: int, seed: int = 0, side: int = 128) -> None:
    """Write synthetic JPEG files, with one subdirectory per class.

    Parameters
    ----------
    folder : Path
        The output directory. Existing files are not overwritten.
    images : int
        The number of images.
    kinds : int
        The number of classes. Image `i` belongs to class `i % kinds`.
    seed : int, default 0
        The random seed of the class shapes and of each image's pose and colours.
    side : int, default 128
        The width and height of each image, in pixels.
    """
    for image_index in range(images):
        path = folder / get_image_name(image_index, kinds)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(render_jpeg(image_index, kinds, seed, side))


def get_image_name(image_index: int, class_count: int) -> str:
    """Return the path of image `image_index`, relative to the output directory."""
    return f"kind{image_index % class_count:04}/{image_index:07}.jpg"


def render_jpeg(image_index: int, class_count: int, seed: int = 0, side: int = 128) -> bytes:
    """Render the shape of the image's class, with a random pose, colours and background."""
    rng = np.random.default_rng([seed, 1, image_index])
    background_grid = rng.uniform(170, 240) + rng.uniform(-15, 15, (3, 3, 3))
    pixels = cv2.resize(
        background_grid.astype(np.uint8), (side, side), interpolation=cv2.INTER_CUBIC
    )
    rotation_and_scale = np.exp(1j * rng.uniform(-0.2, 0.2)) * rng.uniform(0.38, 0.46) * side
    centre = complex(*rng.uniform(0.45, 0.55, 2)) * side

    def convert_to_fixed_point(points: np.ndarray) -> list[np.ndarray]:
        coordinates = (points * rotation_and_scale + centre) * (1 << _FRACTIONAL_BITS)
        return list(np.stack([coordinates.real, coordinates.imag], axis=-1).astype(np.int32))

    outline, strokes = _generate_class_shape(seed, image_index % class_count)
    fill_colour = rng.uniform(50, 110) + rng.uniform(-30, 30, 3)
    cv2.fillPoly(
        pixels, convert_to_fixed_point(outline), fill_colour.tolist(), cv2.LINE_AA, _FRACTIONAL_BITS
    )
    stroke_colour = rng.uniform(215, 255, 3).tolist()
    cv2.polylines(
        pixels,
        convert_to_fixed_point(strokes),
        False,
        stroke_colour,
        max(1, side // 48),
        cv2.LINE_AA,
        _FRACTIONAL_BITS,
    )
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


@lru_cache(maxsize=8192)
def _generate_class_shape(seed: int, class_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a lobed outline (1, 96) and strokes (3, 16), as complex points in the unit disc."""
    rng = np.random.default_rng([seed, 0, class_index])
    angles = np.linspace(0, 2 * np.pi, 96)
    lobes = np.cos((2 + class_index % 7) * angles + rng.uniform(0, 7))
    modulation = np.cos(rng.integers(1, 4) * angles + rng.uniform(0, 7))
    outline = (0.74 + rng.uniform(0.1, 0.22) * lobes + 0.08 * modulation) * np.exp(1j * angles)
    positions = np.linspace(-1, 1, 16)
    strokes = []
    for _ in range(3):
        curvature = np.exp(1j * rng.uniform(-2.5, 2.5) * positions / 2)
        stroke = 0.3 * positions * curvature * np.exp(1j * rng.uniform(0, 7))
        strokes.append(stroke + complex(*rng.uniform(-0.3, 0.3, 2)))
    return outline[None], np.array(strokes)
