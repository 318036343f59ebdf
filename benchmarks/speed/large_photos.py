"""Time a whole run on 12-megapixel JPEGs against reduced-size decoding alone, on every core."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import somvoc_dask as sv

from ..reporting import Results, Row, Table
from ..support.datasets import link_images, list_images, make_scratch_directory
from ..support.measurement import measure_python, measure_somvoc, time_call

WIDTH, HEIGHT = 4000, 3000
DINOV2_PHOTO_COUNT = 200
TABLE = Table(
    "large-photos",
    [
        "",
        "photos of {megabytes:.1f} MB",
        "decoding alone, s",
        "the run, s",
        "share of the rate",
        "during extraction",
        "worker MB",
    ],
)


@cache
def generate_sensor_noise() -> NDArray[np.uint8]:
    """Return grey noise of shape (HEIGHT, WIDTH, 3)."""
    return np.random.default_rng(0).integers(0, 14, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, 2)


def enlarge_photo(input_file: Path, output_file: Path) -> None:
    """Write `input_file` at 12 megapixels, with noise that makes it as large as a camera's JPEG."""
    pixels = cv2.resize(cv2.imread(str(input_file)), (WIDTH, HEIGHT))
    pixels = cv2.add(pixels, generate_sensor_noise())
    cv2.imwrite(str(output_file), pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])


def decode_reduced(file: Path) -> None:
    """Decode `file` with Pillow at a reduced size, and discard the pixels."""
    image = Image.open(file)
    image.draft(None, (112, 112))
    image.load()


def time_decoding(files: Sequence[Path]) -> float:
    """Return the seconds that decoding `files` takes on every core."""
    with Pool() as pool:
        return time_call(partial(pool.map, decode_reduced, files, chunksize=8))


def measure_case(files: Sequence[Path], features: str, from_python: bool, directory: Path) -> Row:
    """Return the row of one run on `files`, which works in `directory`."""
    source, store = link_images(files, directory / "photos"), directory / "run"
    # Decoding half of the files before the run and half after cancels drift in the machine's speed.
    decoding_seconds = time_decoding(files[::2])
    if from_python:
        usage = measure_python(
            f"sv.categorise({str(source)!r}, {str(store)!r}, features={features!r})"
        )
    else:
        usage = measure_somvoc("run", source, "-o", store, "--features", features)
    decoding_seconds += time_decoding(files[1::2])
    stage_seconds = sv.open_run(store).info()["seconds"]
    return (
        f"`{features}`, from Python" if from_python else f"`{features}`",
        f"{len(files):,}",
        decoding_seconds,
        usage.seconds,
        f"{decoding_seconds / usage.seconds:.0%}",
        f"{decoding_seconds / (stage_seconds['extract'] + stage_seconds['encode']):.0%}",
        round(usage.child_mb),
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a directory of small photos to enlarge")
    parser.add_argument("--count", type=int, default=3600, help="the number of large photos")


def run_benchmark(arguments: Namespace) -> Results:
    paths, photo_count = list_images(arguments.photos), arguments.count
    with make_scratch_directory() as scratch:
        files = [scratch / f"{index}.jpg" for index in range(photo_count)]
        with Pool() as pool:
            originals = paths[:: len(paths) // photo_count]
            pool.starmap(enlarge_photo, zip(originals, files, strict=False))
        os.sync()
        cases = [
            (files, "dense", False),
            (files[::3], "dense", False),
            (files[::3], "dense", True),
            (files[:: photo_count // DINOV2_PHOTO_COUNT], "dinov2", False),
        ]
        yield TABLE.with_rows(
            (measure_case(*case, scratch / f"case{index}") for index, case in enumerate(cases)),
            megabytes=np.mean([file.stat().st_size for file in files]) / 1e6,
        )
