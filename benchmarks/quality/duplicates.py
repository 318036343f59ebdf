"""Measure duplicate detection, and the stability of category numbers in a refit, on Caltech-101.

It saves a contact sheet of 48 reported pairs that were not planted. Label those, and pass the
percentages of false pairs to --false-percentages.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

import somvoc_dask as sv

from ..reporting import Results, Table
from ..support.datasets import get_link_path, link_images, list_images, make_scratch_directory
from ..support.feature_cache import start_caching_client

ROW_LABELS = {"dense": "`dense`", "dinov2": "the default"}
SHEET_PAIR_COUNT, SHEET_COLUMN_COUNT = 48, 6
TABLE = Table(
    "duplicates",
    [
        "features",
        "planted copies found",
        "other pairs",
        "of those, false",
        "same number after a refit with 3% more",
    ],
)


def plant_copies(paths: Sequence[Path], directory: Path) -> dict[str, str]:
    """Write a copy of each of `paths`, and return the path of the original by that of the copy.

    In rotation, a copy is resized, recompressed, cropped, or all three.
    """
    directory.mkdir()
    rng, original_by_copy = np.random.default_rng(1), {}
    for index, path in enumerate(paths):
        image, variant = Image.open(path).convert("RGB"), index % 4
        if variant in (2, 3):
            margins = rng.uniform(0, 0.08, 4) * np.tile(image.size, 2)
            image = image.crop((*margins[:2], *(image.size - margins[2:])))
        if variant in (0, 3):
            image = image.resize(tuple((rng.uniform(0.5, 0.8) * np.array(image.size)).astype(int)))
        quality = int(rng.integers(30, 60)) if variant in (1, 3) else 90
        copy_path = directory / f"{index}.jpg"
        image.save(copy_path, quality=quality)
        original_by_copy[str(copy_path)] = str(path)
    return original_by_copy


def save_contact_sheet(pairs: Sequence[tuple[str, str]], file: Path) -> None:
    """Save the thumbnails of a random sample of `pairs` as one image."""
    sample = np.random.default_rng(0).permutation(pairs)[:SHEET_PAIR_COUNT]
    row_count = ceil(len(sample) / SHEET_COLUMN_COUNT)
    sheet = Image.new("RGB", (270 * SHEET_COLUMN_COUNT, 130 * row_count), "white")
    for index, pair in enumerate(sample):
        row, column = divmod(index, SHEET_COLUMN_COUNT)
        for side, path in enumerate(pair):
            sheet.paste(Image.open(path).resize((124, 124)), (270 * column + 126 * side, 130 * row))
    sheet.save(file)


def get_category_by_path(run: sv.Run) -> dict[str, int]:
    """Return the category number of each image in `run`."""
    return dict(zip(run.dataset.path.values, run.dataset.category.values, strict=True))


def measure_refit_stability(
    paths: Sequence[Path], features: str, source: Path, store: Path
) -> float:
    """Fit, refit with 3% more of `paths`, and return the percentage of unchanged categories."""
    link_images(paths[: round(len(paths) / 1.03)], source)
    initial = get_category_by_path(sv.categorise(source, store, features=features, progress=False))
    link_images(paths[len(initial) :], source)
    refitted = get_category_by_path(sv.categorise([], store, progress=False))
    return 100 * np.mean([refitted[path] == category for path, category in initial.items()])


def measure_detection(
    original_by_copy: dict[str, str], run: sv.Run
) -> tuple[float, float, list[tuple[str, str]]]:
    """Return the percentages of copies that are found and not ranked best, and the other pairs."""
    duplicates = run.duplicates()
    group_by_path = dict(zip(duplicates.path, duplicates.group, strict=True))
    is_found = [
        group_by_path.get(copy, -1) == group_by_path.get(original)
        for copy, original in original_by_copy.items()
    ]
    best_paths = set(duplicates.path[duplicates.best])
    is_not_best = [copy not in best_paths for copy in original_by_copy]
    unplanted = duplicates[~duplicates.path.isin(original_by_copy)]
    groups = unplanted.groupby("group").path.agg(list)
    other_pairs = [(first, other) for first, *others in groups for other in others]
    return 100 * np.mean(is_found), 100 * np.mean(is_not_best), other_pairs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("caltech", type=Path, help="the Caltech-101 directory")
    parser.add_argument("--cache", type=Path, required=True, help="a directory for the features")
    parser.add_argument(
        "--pictures", type=Path, default=Path(), help="a directory for the contact sheets"
    )
    parser.add_argument(
        "--false-percentages",
        nargs=2,
        default=["not labelled"] * 2,
        metavar=("DENSE", "DEFAULT"),
        help="the column 'of those, false'",
    )


def run_benchmark(arguments: Namespace) -> Results:
    paths = list(np.random.default_rng(0).permutation(list_images(arguments.caltech)))
    rows = []
    with start_caching_client(arguments.cache):
        for features, false_percentage in zip(ROW_LABELS, arguments.false_percentages, strict=True):
            with make_scratch_directory() as scratch:
                source, store = scratch / "images", scratch / "run"
                stable_percentage = measure_refit_stability(paths, features, source, store)
                originals = [get_link_path(path, source) for path in paths[5::22]]
                original_by_copy = plant_copies(originals, source / "planted")
                recall, not_best_percentage, other_pairs = measure_detection(
                    original_by_copy, sv.categorise([], store, progress=False)
                )
                save_contact_sheet(other_pairs, arguments.pictures / f"pairs-{features}.jpg")
            label = ROW_LABELS[features]
            rows.append((label, recall, len(other_pairs), false_percentage, stable_percentage))
            yield (
                f"With {label}, {not_best_percentage:.1f}% of {len(originals)} planted copies "
                "are not ranked best in their group."
            )
    yield TABLE.with_rows(rows)
