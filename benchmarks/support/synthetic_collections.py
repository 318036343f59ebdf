"""Generate labelled collections from public images. Each generator yields (class name, image)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from .datasets import list_images, load_fashion_mnist

type LabelledImages = Iterator[tuple[str, Image.Image]]

# Installed by Debian's openclipart-png and tuxpaint-stamps-default.
CLIP_ART_DIRECTORY = Path("/usr/share/openclipart/png")
STAMP_DIRECTORY = Path("/usr/share/tuxpaint/stamps")

_SIMILAR_CLASSES = (
    "crab crayfish lobster scorpion ant crocodile crocodile_head emu flamingo flamingo_head ibis "
    "ketch schooner lotus water_lilly cougar_body wild_cat Leopards"
)
_MULTI_VIEW_CLASSES = "camera chair cup elephant laptop revolver sunflower watch"
_SCENE_CLASSES = "ferry", "joshua_tree", "grand_piano"
_CLIP_ART_SUBJECTS = (
    "animals/birds animals/bugs animals/fish animals/mammals buildings/homes computer/hardware "
    "food/beverages food/desserts food/fruit food/vegetables people/smilies people/stickmen "
    "plants/flowers plants/trees recreation/games/cards recreation/music shapes/arrows "
    "shapes/stars signs_and_symbols/flags signs_and_symbols/weather transportation/vehicles"
)
_MAX_CLIP_ART_BYTES = 200_000


def generate_grey_photos(caltech_directory: Path) -> LabelledImages:
    """Yield 34 greyscale photos of each of 18 classes that resemble one another."""
    for name in _SIMILAR_CLASSES.split():
        for path in list_images(caltech_directory / name)[:34]:
            yield name, Image.open(path).convert("L")


def generate_rotated_stamps() -> LabelledImages:
    """Yield 20 rotations of each of 24 stamps, on white."""
    random = np.random.default_rng(0)
    paths = [path for path in sorted(STAMP_DIRECTORY.rglob("*.png")) if "symbols" not in path.parts]
    paths = [path for path in paths if min(Image.open(path).size) >= 100]
    for index in random.choice(len(paths), 24, replace=False):
        stamp = Image.open(paths[index]).convert("RGBA")
        for angle in random.uniform(0, 360, 20):
            rotated = stamp.rotate(angle, Image.Resampling.BICUBIC, expand=True)
            background = Image.new("RGBA", rotated.size, "white")
            yield str(index), Image.alpha_composite(background, rotated).convert("RGB")


def generate_views(caltech_directory: Path) -> LabelledImages:
    """Yield 12 views of each of 6 objects of each of 8 classes."""
    random = np.random.default_rng(0)
    for name in _MULTI_VIEW_CLASSES.split():
        for path in list_images(caltech_directory / name)[:6]:
            photo = Image.open(path).convert("RGB")
            for index in range(12):
                view = photo.rotate(random.uniform(-25, 25), Image.Resampling.BICUBIC)
                view = _crop_window(view, random.uniform(0.7, 0.95), random.uniform(0, 1, 2))
                view = ImageEnhance.Brightness(view).enhance(random.uniform(0.7, 1.3))
                yield name, ImageOps.mirror(view) if index % 2 else view


def generate_video_frames(caltech_directory: Path) -> LabelledImages:
    """Yield 700 frames of each of 3 scenes, from a camera that pans and zooms slowly."""
    random = np.random.default_rng(0)
    for name in _SCENE_CLASSES:
        photo = Image.open(list_images(caltech_directory / name)[0]).convert("RGB")
        for time in np.linspace(0, 2 * np.pi, 700):
            offset = 0.5 + 0.5 * np.sin([time, 1.5 * time + 1])
            frame = _crop_window(photo, 0.7 + 0.1 * np.cos(0.5 * time), offset)
            pixels = np.asarray(frame) + random.normal(0, 2, (frame.height, frame.width, 3))
            yield name, Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate_clip_art() -> LabelledImages:
    """Yield up to 40 random drawings of each of 21 subjects."""
    random = np.random.default_rng(0)
    for subject in _CLIP_ART_SUBJECTS.split():
        paths = sorted((CLIP_ART_DIRECTORY / subject).rglob("*.png"))
        paths = [p for p in paths if not p.is_symlink() and p.stat().st_size < _MAX_CLIP_ART_BYTES]
        for index in random.permutation(len(paths))[:40]:
            drawing = Image.open(paths[index]).convert("RGBA")
            drawing.thumbnail((448, 448))
            yield subject.replace("/", "-"), drawing


def generate_fashion_images(start: int, stop: int) -> LabelledImages:
    """Yield the images from `start` to `stop` of Fashion-MNIST's test split."""
    images, labels = load_fashion_mnist("t10k")
    for label, pixels in zip(labels[start:stop], images[start:stop], strict=True):
        yield str(label), Image.fromarray(pixels)


def _crop_window(image: Image.Image, scale: float, offset: np.ndarray) -> Image.Image:
    """Enlarge a window of relative size `scale`. `offset` is its x and y, from 0 to 1."""
    size = np.array(image.size)
    corner = offset * (1 - scale) * size
    return image.resize(image.size, Image.Resampling.BICUBIC, (*corner, *(corner + scale * size)))
