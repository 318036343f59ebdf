"""Fit a 256×256 SOM on ten million rows that are stored in Zarr."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import zarr
from distributed import Client
from numpy.typing import NDArray

import somvoc_dask as sv

from ..internals import get_allocator_environment
from ..reporting import Results, Row, Table
from ..support.cluster import LOOPBACK_OPTIONS
from ..support.datasets import make_scratch_directory
from ..support.measurement import read_peak_memory_mb

COLUMN_COUNT, SUBSPACE_DIMENSION = 128, 24
CLUSTER_COUNT = 5000
HELD_OUT_ROW_COUNT = 5000
MAX_CHUNK_ROWS = 50_000
TABLE = Table(
    "som-scale",
    [
        "workers, {row_count:,} rows on 256×256",
        "seconds",
        "worker MB",
        "exact BMUs",
        "quantisation error",
        "topographic error",
    ],
)


def generate_rows(start: int, stop: int) -> NDArray[np.float32]:
    """Return rows `start` to `stop` of a Gaussian mixture that lies near a linear subspace."""
    mixture_rng, row_rng = np.random.default_rng(0), np.random.default_rng([1, start])
    row_count = stop - start
    centres = mixture_rng.standard_normal((CLUSTER_COUNT, SUBSPACE_DIMENSION), np.float32)
    basis = mixture_rng.standard_normal((SUBSPACE_DIMENSION, COLUMN_COUNT), np.float32)
    labels = row_rng.integers(CLUSTER_COUNT, size=row_count)
    offsets = 0.4 * row_rng.standard_normal((row_count, SUBSPACE_DIMENSION), np.float32)
    noise = row_rng.random((row_count, COLUMN_COUNT), np.float32)
    return (centres[labels] + offsets) @ basis + noise


def write_rows(path: Path, row_count: int) -> zarr.Array:
    """Write `row_count` generated rows to an uncompressed Zarr array at `path`."""
    chunk_rows = min(row_count, MAX_CHUNK_ROWS)
    array = zarr.create_array(
        path,
        shape=(row_count, COLUMN_COUNT),
        dtype="f4",
        chunks=(chunk_rows, COLUMN_COUNT),
        compressors=None,
    )
    for start in range(0, row_count, chunk_rows):
        array[start : start + chunk_rows] = generate_rows(start, min(row_count, start + chunk_rows))
    return array


def pin_processes(pids: Sequence[int]) -> None:
    """Restrict each of `pids` to its own core."""
    # Zarr reads on its own threads, so a single-threaded worker would use more than one core.
    for core, pid in zip(sorted(os.sched_getaffinity(0)), pids, strict=False):
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, {core})


def import_on_worker() -> None:
    """Do nothing. A worker that unpickles this imports the module, before the fit is timed."""


def measure_fit(
    array: zarr.Array, held_out: NDArray[np.float32], worker_count: int, is_pinned: bool
) -> Row:
    """Return the row of one fit on a new cluster of `worker_count` single-threaded workers."""
    with Client(n_workers=worker_count, threads_per_worker=1, **LOOPBACK_OPTIONS) as client:
        client.run(import_on_worker)
        pids = [worker.pid for worker in client.cluster.workers.values()]
        if is_pinned:
            pin_processes(pids)
        start_time = time.perf_counter()
        som = sv.SOM((256, 256), random_state=0, progress=False).fit(array)
        seconds = time.perf_counter() - start_time
        peak_mb = max(map(read_peak_memory_mb, pids))
    return (
        f"{worker_count}, {'a core each' if is_pinned else 'free to use every core'}",
        seconds,
        round(peak_mb),
        f"{som.exact_share_:.0%}",
        f"{som.quantisation_error(held_out):.3f}",
        f"{som.topographic_error(held_out):.3f}",
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=10_000_000, help="the number of rows")
    parser.add_argument(
        "--keep-memory", action="store_true", help="set glibc's allocator as the manual advises"
    )


def run_benchmark(arguments: Namespace) -> Results:
    if arguments.keep_memory:
        os.environ.update(get_allocator_environment())
    with make_scratch_directory() as scratch:
        array = write_rows(scratch / "rows", arguments.rows)
        held_out = generate_rows(arguments.rows, arguments.rows + HELD_OUT_ROW_COUNT)
        cases = (1, False), (1, True), (2, True)
        rows = (measure_fit(array, held_out, *case) for case in cases)
        yield TABLE.with_rows(rows, row_count=arguments.rows)
