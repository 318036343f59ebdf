"""Time `somvoc run` with no option against DINOv2 with UMAP."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_scores

from ..reporting import Results, Table
from ..support.datasets import (
    get_labels,
    list_images,
    make_scratch_directory,
)
from ..support.measurement import measure_command, measure_somvoc
from ..support.peer_scripts import (
    add_peer_argument,
    build_peer_command,
    write_path_list,
)

TABLE = Table("default-speed", ["", "seconds", "images a second", "accuracy, count inferred"])


def measure_peer(paths: Sequence[Path], python: str, scratch: Path) -> tuple[float, float, float]:
    """Return the peer's extraction seconds, its total seconds, and its accuracy."""
    paths_file, tokens_file = write_path_list(scratch / "paths.txt", paths), scratch / "tokens.npy"
    categories_file = scratch / "categories.npy"
    command = build_peer_command(python, "dinov2_umap")
    extraction = measure_command(*command, "extract", paths_file, tokens_file)
    clustering = measure_command(*command, "cluster", tokens_file, categories_file)
    accuracy = compute_scores(get_labels(paths), np.load(categories_file))["accuracy"]
    return extraction.seconds, extraction.seconds + clustering.seconds, accuracy


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a directory with a subdirectory for each class")
    add_peer_argument(parser)


def run_benchmark(arguments: Namespace) -> Results:
    paths = list_images(arguments.photos)
    with make_scratch_directory() as scratch:
        extraction_seconds, peer_seconds, peer_accuracy = measure_peer(
            paths, arguments.peer_python, scratch
        )
        usage = measure_somvoc("run", arguments.photos, "-o", scratch / "run")
        accuracy = sv.open_run(scratch / "run").evaluate()["accuracy"]
    yield TABLE.with_rows(
        [
            ("the peer's network alone", extraction_seconds, len(paths) / extraction_seconds, ""),
            ("the peer", peer_seconds, len(paths) / peer_seconds, peer_accuracy),
            ("`somvoc run`", usage.seconds, len(paths) / usage.seconds, accuracy),
        ]
    )
    yield f"A worker's peak memory: {usage.child_mb:.0f} MB."
