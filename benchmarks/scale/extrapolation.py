"""Extrapolate the largest run of `scaling` to 100 million images. A model, not a measurement."""

import json
import math
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from distributed import Client

from ..internals import list_training_unit_counts
from ..reporting import Results, Table
from ..support.cluster import LOOPBACK_OPTIONS
from ..support.measurement import time_call
from .scaling import Measurement

IMAGE_COUNT = 100_000_000
WORKER_COUNTS = 64, 256, 1024
IMAGES_PER_SHARD, IMAGES_PER_BLOCK, IMAGES_PER_CELL = 1024, 65_536, 512
BLOCK_COUNT = math.ceil(IMAGE_COUNT / IMAGES_PER_BLOCK)
# Assumed rates: of the whole store, of one network link, and of one core.
STORE_BYTES_PER_SECOND, LINK_BYTES_PER_SECOND, PRODUCTS_PER_SECOND = 10e9, 1.25e9, 40e9
# Measured on the generated images.
FILE_BYTES, THUMBNAIL_BYTES, COMPARED_THUMBNAILS_PER_IMAGE = 4600, 2500, 0.55
VECTOR_BYTES, UNIT_BYTES = 256, 516

# The bytes that sorting by cell and comparing thumbnails would read from whole chunks, and the
# bytes that they do read.
THUMBNAIL_COUNT = IMAGE_COUNT * COMPARED_THUMBNAILS_PER_IMAGE
WHOLE_CHUNK_BYTES = (
    BLOCK_COUNT * IMAGE_COUNT * VECTOR_BYTES + THUMBNAIL_COUNT * IMAGES_PER_SHARD * THUMBNAIL_BYTES
)
SCATTERED_BYTES = (
    BLOCK_COUNT**2 * 512 * VECTOR_BYTES
    + IMAGE_COUNT * VECTOR_BYTES
    + THUMBNAIL_COUNT * (THUMBNAIL_BYTES + 4 * IMAGES_PER_SHARD)
)

TABLE = Table("extrapolation", ["minutes, on workers:", *(f"{count:,}" for count in WORKER_COUNTS)])


def measure_task_overhead(task_count: int = 5000) -> float:
    """Return the CPU seconds that the client and the scheduler spend on one trivial task."""
    with Client(n_workers=1, **LOOPBACK_OPTIONS) as client:
        seconds = time_call(
            lambda: client.gather(client.map(abs, range(task_count))), clock=time.process_time
        )
    return seconds / task_count


def estimate_seconds(
    measurement: Measurement, worker_count: int, seconds_per_task: float, default_ms: float
) -> dict[str, float]:
    """Return the seconds of each part of a run on IMAGE_COUNT images, by row label.

    `default_ms` is the time that the default feature extractor takes for an image on one core.
    """
    stages, core_count = measurement["stages"], measurement["plan"]["cores"]
    scale = IMAGE_COUNT / measurement["images"]
    parallel_scale = core_count * scale / worker_count
    extraction_seconds = stages["extract"] + stages["encode"]
    serial_seconds = stages["group"] + measurement["main_seconds"] / core_count
    other_parallel_seconds = measurement["seconds"] - extraction_seconds - serial_seconds
    unit_counts = list_training_unit_counts(IMAGE_COUNT, IMAGES_PER_CELL)
    task_count = 2 * IMAGE_COUNT / IMAGES_PER_SHARD + BLOCK_COUNT * (10 + len(unit_counts) * 4 / 3)
    # The weights are broadcast by doubling, and the unit statistics return by a tree reduction.
    hop_count = math.log2(worker_count) + math.log(BLOCK_COUNT, 4)
    som_bytes = sum(unit_counts) * UNIT_BYTES * hop_count
    cell_product_count = IMAGE_COUNT**2 / IMAGES_PER_CELL * 128
    streamed_bytes = IMAGE_COUNT * FILE_BYTES + 2 * scale * measurement["bytes"]
    parts = {
        "extraction, `dense`": extraction_seconds * parallel_scale,
        "other parallel work": other_parallel_seconds * parallel_scale,
        "finding each image's cells": cell_product_count / PRODUCTS_PER_SECOND / worker_count,
        "the tree, in one task": stages["group"] * scale,
        "the client": measurement["main_seconds"] * scale,
        f"scheduling {task_count:,.0f} tasks": task_count * seconds_per_task,
        f"the maps of {len(unit_counts)} training steps": som_bytes / LINK_BYTES_PER_SECOND,
        "the store's traffic": (streamed_bytes + SCATTERED_BYTES) / STORE_BYTES_PER_SECOND,
    }
    dense_seconds = sum(parts.values())
    default_extraction_seconds = IMAGE_COUNT * default_ms / 1000 / worker_count
    default_seconds = dense_seconds - parts["extraction, `dense`"] + default_extraction_seconds
    return parts | {"all, `dense`": dense_seconds, "all, the default": default_seconds}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="the directory that was passed to `scaling`")
    parser.add_argument(
        "--default-ms",
        type=float,
        required=True,
        help="the default feature extractor's milliseconds for an image on one core",
    )


def run_benchmark(arguments: Namespace) -> Results:
    files = arguments.directory.glob("generated-*.json")
    measurements = (json.loads(file.read_text()) for file in files)
    largest = max(measurements, key=lambda measurement: measurement["images"])
    seconds_per_task = measure_task_overhead()
    columns = [
        estimate_seconds(largest, worker_count, seconds_per_task, arguments.default_ms)
        for worker_count in WORKER_COUNTS
    ]
    yield TABLE.with_rows(
        (label, *(column[label] / 60 for column in columns)) for label in columns[0]
    )
    yield (
        f"Scattered reads: {SCATTERED_BYTES / 1e12:.1f} TB; by whole chunks "
        f"{WHOLE_CHUNK_BYTES / 1e12:.0f} TB, "
        f"or {WHOLE_CHUNK_BYTES / STORE_BYTES_PER_SECOND / 60:.0f} minutes."
    )
    client_gb = largest["main_mb"] * IMAGE_COUNT / largest["images"] / 1000
    yield f"The client's memory: {client_gb:.0f} GB."
