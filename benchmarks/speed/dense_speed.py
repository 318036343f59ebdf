"""Time `somvoc run --features dense` against a script of SIFT with k-means."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_scores

from ..reporting import Results, Row, Table
from ..support.datasets import get_labels, list_images, make_scratch_directory
from ..support.measurement import (
    ResourceUsage,
    measure_command,
    measure_python,
    measure_somvoc,
    sum_file_sizes,
)
from ..support.peer_scripts import add_peer_argument, build_peer_command, write_path_list

TABLE = Table(
    "dense-speed", ["", "seconds", "speed-up", "Sivic", "accuracy", "main MB", "worker MB"]
)


def build_row(
    label: str, usage: ResourceUsage, scores: dict[str, float], peer_seconds: float
) -> Row:
    """Return the row of one method, with its speed-up over `peer_seconds`."""
    speed_up, memory = peer_seconds / usage.seconds, (round(usage.main_mb), round(usage.child_mb))
    return label, usage.seconds, speed_up, scores["sivic"], scores["accuracy"], *memory


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a directory with a subdirectory for each class")
    add_peer_argument(parser)


def run_benchmark(arguments: Namespace) -> Results:
    source = arguments.photos
    paths = list_images(source)
    labels = get_labels(paths)
    class_count = len(set(labels))
    # Fill the page cache, so that no method pays for a cold disk.
    for path in paths:
        path.read_bytes()

    with make_scratch_directory() as scratch:
        store, api_store, peer_file = scratch / "run", scratch / "api", scratch / "peer.npy"
        paths_file = write_path_list(scratch / "paths.txt", paths)
        peer_usage = measure_command(
            *build_peer_command(
                arguments.peer_python, "sift_kmeans", paths_file, class_count, peer_file
            )
        )
        command_usage = measure_somvoc(
            "run", source, "-o", store, "--features=dense", "--categories", class_count
        )
        api_usage = measure_python(
            f"sv.categorise({str(source)!r}, {str(api_store)!r}, "
            f"features='dense', categories={class_count})"
        )
        methods = [
            ("SIFT script", peer_usage, compute_scores(labels, np.load(peer_file))),
            ("`somvoc run`", command_usage, sv.open_run(store).evaluate()),
            ("`sv.categorise`", api_usage, sv.open_run(api_store).evaluate()),
        ]
        sample_bytes = sum_file_sizes(*store.glob("tables/extract-*"))
        bytes_per_image = (sum_file_sizes(store) - sample_bytes) / len(paths)
        recut_usage = measure_somvoc("run", source, "-o", store, "--categories", class_count // 2)

    yield TABLE.with_rows(build_row(*method, peer_usage.seconds) for method in methods)
    yield (
        f"Store: {bytes_per_image / 1e3:.1f} KB an image, "
        f"and a sample of {sample_bytes / 1e6:.0f} MB."
    )
    yield (
        f"Another count: {recut_usage.seconds:.2f} s, "
        f"{recut_usage.seconds / command_usage.seconds:.1%} of the run."
    )
