"""The labelled collections on which categories are scored."""

import tarfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from . import synthetic_collections as synthetic
from .datasets import get_labels, list_images, sample_classes

SEEDS = 0, 1, 2


@dataclass(frozen=True)
class Collection:
    """Images whose parent directories are their classes."""

    name: str
    list_paths: Callable[[], list[Path]]
    # False for a collection that only checks the inferred count, and is not part of the mean.
    is_averaged: bool = True


def add_suite_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that `select_collections` reads."""
    parser.add_argument(
        "data",
        type=Path,
        help="a directory with caltech101/, and pets, plankton, imagenet-1000x5 and omniglot as "
        ".tar.gz archives",
    )
    parser.add_argument(
        "--cache", type=Path, required=True, help="a directory for images and their features"
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the collections to score")


def select_collections(arguments: Namespace) -> list[Collection]:
    """Return the collections that `arguments.only` names, or all of them."""
    suite = {each.name: each for each in build_suite(arguments.data, arguments.cache)}
    if unknown_names := set(arguments.only or ()) - suite.keys():
        raise SystemExit(f"--only has {sorted(unknown_names)}; expected any of {list(suite)}")
    return [suite[name] for name in arguments.only or suite]


def build_suite(data_directory: Path, cache_directory: Path) -> list[Collection]:
    """Return the collections. Their images are written to `cache_directory` on first use."""
    caltech_directory, image_directory = data_directory / "caltech101", cache_directory / "images"

    @cache
    def list_source(name: str) -> list[Path]:
        if name == "caltech101":
            return list_images(caltech_directory)
        archive = data_directory / f"{name}.tar.gz"
        return _list_cached_images(image_directory / name, partial(_extract_archive, archive))

    def select_classes(
        name: str, class_sizes: list[int], seed: int = 0
    ) -> Callable[[], list[Path]]:
        return lambda: sample_classes(list_source(name), class_sizes, seed)

    def cache_images(name: str, images: synthetic.LabelledImages) -> Callable[[], list[Path]]:
        return partial(_list_cached_images, image_directory / name, partial(_write_images, images))

    def list_uneven_classes() -> list[Path]:
        paths = list_source("caltech101")
        labels = get_labels(paths)
        names, sizes = np.unique(labels, return_counts=True)
        # Faces_easy holds crops of Faces, so only one of them can be a class.
        names = [n for n in names[np.argsort(-sizes, kind="stable")] if "Faces_easy" not in n]
        limits = np.geomspace(800, 4, 8).round().astype(int)
        indices = (np.flatnonzero(labels == n)[:k] for n, k in zip(names, limits, strict=False))
        return [paths[index] for index in np.sort(np.concatenate(list(indices)))]

    count_check = partial(Collection, is_averaged=False)
    return [
        Collection("Caltech-101", partial(list_source, "caltech101")),
        Collection("Caltech-101, 30 a class", select_classes("caltech101", [30] * 101)),
        Collection("pets, 40 a class", select_classes("pets", [40] * 37)),
        Collection("ImageNet", partial(list_source, "imagenet-1000x5")),
        Collection("plankton", partial(list_source, "plankton")),
        Collection("plankton, 20 a class", select_classes("plankton", [20] * 121)),
        Collection(
            "fashion, 5,000", cache_images("fashion", synthetic.generate_fashion_images(0, 5000))
        ),
        Collection(
            "fashion, 800",
            cache_images("fashion-800", synthetic.generate_fashion_images(5000, 5800)),
        ),
        Collection("grey", cache_images("grey", synthetic.generate_grey_photos(caltech_directory))),
        Collection("objects", cache_images("objects", synthetic.generate_rotated_stamps())),
        Collection("views", cache_images("views", synthetic.generate_views(caltech_directory))),
        Collection("clip art", cache_images("clip-art", synthetic.generate_clip_art())),
        Collection("glyphs", select_classes("omniglot", [20] * 40)),
        count_check("2 classes", select_classes("caltech101", [30] * 2, seed=2)),
        count_check("5 classes", select_classes("caltech101", [30] * 5, seed=5)),
        count_check("20 classes", select_classes("caltech101", [30] * 20, seed=20)),
        count_check("classes of 4 to 800", list_uneven_classes),
        count_check(
            "video", cache_images("video", synthetic.generate_video_frames(caltech_directory))
        ),
    ]


def _list_cached_images(directory: Path, write_images: Callable[[Path], None]) -> list[Path]:
    if not directory.exists():
        partial_directory = directory.with_suffix(".partial")
        write_images(partial_directory)
        partial_directory.rename(directory)
    return list_images(directory)


def _extract_archive(archive: Path, directory: Path) -> None:
    with tarfile.open(archive) as stream:
        stream.extractall(directory, filter="data")


def _write_images(images: synthetic.LabelledImages, directory: Path) -> None:
    for index, (class_name, image) in enumerate(images):
        (directory / class_name).mkdir(parents=True, exist_ok=True)
        image.save(directory / class_name / f"{index:05}.png", compress_level=1)
