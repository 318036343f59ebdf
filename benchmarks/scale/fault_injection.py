"""Kill a worker, the client or the scheduler at a random time, and compare the categories."""

import shutil
import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import somvoc_dask as sv
from somvoc_dask.images.generate import generate

from ..reporting import Results, Row, Table
from ..support.cluster import WORKER_COUNT, SubprocessCluster
from ..support.datasets import make_scratch_directory
from ..support.measurement import SOMVOC_COMMAND

TARGETS = "worker", "client", "scheduler"
TIMEOUT_SECONDS = 120
TABLE = Table("fault-injection", ["killed", "trials", "same categories"], page=None)


def start_run(source: Path, store: Path, cluster: SubprocessCluster) -> subprocess.Popen:
    """Start `somvoc run` on `cluster`, and return the client's process."""
    options = "--features=dense", "--categories=200", f"--scheduler={cluster.address}"
    command = [*SOMVOC_COMMAND, "run", source, "-o", store, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def read_categories(store: Path) -> NDArray[np.integer]:
    return sv.open_run(store).dataset.category.values


def run_trials(trial_count: int, scratch: Path) -> list[Row]:
    """Kill each of TARGETS in rotation, and count the runs that match an uninterrupted one."""
    source, store = scratch / "images", scratch / "run"
    generate(source, 2400, 300, side=64)
    rng, kill_counts, match_counts = np.random.default_rng(0), Counter(), Counter()
    cluster = SubprocessCluster(scratch, headless=True)
    try:
        start_time = time.perf_counter()
        assert start_run(source, store, cluster).wait() == 0
        run_seconds = time.perf_counter() - start_time
        expected_categories = read_categories(store)
        while kill_counts.total() < trial_count:
            shutil.rmtree(store)
            target = TARGETS[kill_counts.total() % len(TARGETS)]
            client = start_run(source, store, cluster)
            time.sleep(rng.uniform(0, run_seconds))
            if client.poll() is not None:
                continue
            kill_counts[target] += 1
            if target == "worker":
                # After losing a worker, the run must finish without a restart.
                cluster.workers.pop(rng.integers(WORKER_COUNT)).kill()
                cluster.start_missing_workers()
            else:
                (client if target == "client" else cluster.scheduler).kill()
                client.wait(TIMEOUT_SECONDS)
                if target == "scheduler":
                    cluster.close()
                    cluster = SubprocessCluster(scratch, headless=True)
                client = start_run(source, store, cluster)
            if client.wait(TIMEOUT_SECONDS) == 0:
                match_counts[target] += np.array_equal(read_categories(store), expected_categories)
    finally:
        cluster.close()
    return [(target, kill_counts[target], match_counts[target]) for target in TARGETS]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=50, help="the number of processes to kill")


def run_benchmark(arguments: Namespace) -> Results:
    with make_scratch_directory() as scratch:
        yield TABLE.with_rows(run_trials(arguments.trials, scratch))
