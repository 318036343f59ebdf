"""Time `sv.SOM` against other libraries on the same cores, with both errors on held-out rows."""

import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import somvoc_dask as sv
from somvoc_dask.backends.matrix_products import compute_inner_products
from somvoc_dask.som.bmu_search import centre_and_augment
from somvoc_dask.som.dask_training import TrainingState, train_som
from somvoc_dask.som.model import SomModel
from somvoc_dask.som.partitions import RowPartitions
from somvoc_dask.som.quality_measures import compute_bmu_distances, has_topographic_error
from somvoc_dask.som.schedule import build_training_schedule

from ..reporting import Results, Row, Table
from ..support.datasets import list_images, load_fashion_mnist, make_scratch_directory
from ..support.measurement import time_call
from ..support.peer_scripts import add_peer_argument, build_peer_command

MAX_TRAINING_ROW_COUNT, HELD_OUT_ROW_COUNT = 100_000, 10_000
REPEAT_COUNT = 3
SCORE_COLUMNS = "seconds", "quantisation error", "topographic error"
FIT_TABLE = Table("som-fit", ["data", "32×32 units", *SCORE_COLUMNS])
EPOCH_TABLE = Table("som-epoch", ["map", "one more epoch of RootSIFT", *SCORE_COLUMNS])
REFINEMENT_TABLE = Table("som-refinement", ["map", "columns", "`predict`", "`fit`"], page=None)

type FloatArray = NDArray[np.float32]


class DataSplit(NamedTuple):
    """Rows to fit and rows to score, each of shape (row, column)."""

    training: FloatArray
    held_out: FloatArray


class TimedFit(NamedTuple):
    """The duration of a fit, and its weights of shape (map row, map column, column)."""

    seconds: float
    weights: FloatArray


def load_datasets(photo_directory: Path) -> dict[str, DataSplit]:
    """Return RootSIFT descriptors and colours from every 20th photo, and Fashion-MNIST."""
    paths = [str(path) for path in list_images(photo_directory)[::20]]
    sift = cv2.SIFT_create()
    per_image = (sift.detectAndCompute(cv2.imread(path, 0), None)[1] for path in paths)
    descriptors = np.vstack([block for block in per_image if block is not None])
    colours = np.vstack([cv2.resize(cv2.imread(path), (16, 16)).reshape(-1, 3) for path in paths])
    datasets = {
        "RootSIFT": np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True)),
        "colours": colours / 255,
        "Fashion-MNIST": load_fashion_mnist()[0].reshape(-1, 784) / 255,
    }
    rng, splits = np.random.default_rng(0), {}
    for name, rows in datasets.items():
        indices = rng.permutation(len(rows))[: MAX_TRAINING_ROW_COUNT + HELD_OUT_ROW_COUNT]
        sample = rows[indices].astype(np.float32)
        splits[name] = DataSplit(sample[:-HELD_OUT_ROW_COUNT], sample[-HELD_OUT_ROW_COUNT:])
    return splits


def time_median(function: Callable[..., object], *arguments: object) -> float:
    """Return the median seconds of REPEAT_COUNT calls of `function(*arguments)`."""
    return float(np.median([time_call(function, *arguments) for _ in range(REPEAT_COUNT)]))


def time_cpu(function: Callable[..., object], *arguments: object) -> float:
    """Return the CPU seconds of `function(*arguments)` on one thread."""
    with threadpool_limits(1):
        return time_call(function, *arguments, clock=time.process_time)


def score_fit(fit: TimedFit, held_out: FloatArray, has_grid: bool = True) -> tuple[str, str, str]:
    """Return the cells for SCORE_COLUMNS. There is no topographic error unless `has_grid`."""
    som = SomModel.from_weights(fit.weights)
    return (
        f"{fit.seconds:.2f}",
        f"{compute_bmu_distances(som, held_out).mean():.4f}",
        f"{has_topographic_error(som, held_out).mean():.3f}" if has_grid else "",
    )


def fit_peer(python: str, library: str, rows: FloatArray, side: int, epoch_count: int) -> TimedFit:
    """Fit a map of `side` × `side` units with `library`, in the interpreter `python`."""
    with make_scratch_directory() as scratch:
        rows_file, result_file = scratch / "rows.npy", scratch / "result.npz"
        np.save(rows_file, rows)
        arguments = library, rows_file, side, epoch_count, result_file
        subprocess.run(build_peer_command(python, "soms", *arguments), check=True)
        with np.load(result_file) as result:
            return TimedFit(float(result["seconds"]), result["weights"].reshape(side, side, -1))


def compare_fits(
    datasets: dict[str, DataSplit], peer_python: str, somoclu_python: str | None
) -> Iterator[Row]:
    """Yield the rows of FIT_TABLE."""
    for name, (rows, held_out) in datasets.items():
        som = sv.SOM((32, 32), random_state=0)
        fit = TimedFit(time_median(som.fit, rows), som.weights_)
        yield f"{name}, {len(rows):,} × {rows.shape[1]}", "`sv.SOM`", *score_fit(fit, held_out)
        peers = [("fastersom", peer_python, 10), ("faiss", peer_python, 10)]
        # These take minutes on wide data, so they get fewer epochs and only the narrow datasets.
        if rows.shape[1] <= 128:
            peers += [("minisom", peer_python, 1), ("somoclu", somoclu_python, 2)]
        for library, python, epoch_count in peers:
            if python:
                fit = fit_peer(python, library, rows, 32, epoch_count)
                cells = score_fit(fit, held_out, has_grid=library != "faiss")
                yield "", f"{library}, epochs: {epoch_count}", *cells


def time_epoch(som: sv.SOM, state: TrainingState, rows: FloatArray) -> TimedFit:
    """Time one `partial_fit` of `som`, starting from `state` each time."""

    def run_epoch() -> None:
        som._state = state
        som.partial_fit(rows)

    return TimedFit(time_median(run_epoch), som.weights_)


def time_fastersom_epoch(python: str, rows: FloatArray, side: int) -> TimedFit:
    """Time one epoch from the difference of two fits, which excludes setup and final labelling."""
    extra_epoch_count = 10 if side < 64 else 2
    short_fit = fit_peer(python, "fastersom", rows, side, 1)
    long_fit = fit_peer(python, "fastersom", rows, side, 1 + extra_epoch_count)
    return TimedFit((long_fit.seconds - short_fit.seconds) / extra_epoch_count, long_fit.weights)


def compare_epochs(data: DataSplit, peer_python: str) -> Iterator[Row]:
    """Yield the rows of EPOCH_TABLE."""
    for side in (32, 128):
        som, methods = sv.SOM((side, side), random_state=0).fit(data.training), {}
        for pruned in (False,) if side < 64 else (True, False):
            search = f"pruned: {som.exact_share_:.1%} exact BMUs" if pruned else "exact"
            state = TrainingState(replace(som._model, pruned=pruned))
            methods[f"`sv.SOM`, {search}"] = partial(time_epoch, som, state, data.training)
        methods["fastersom"] = partial(time_fastersom_epoch, peer_python, data.training, side)
        # The methods are interleaved, so that drift in the machine's speed affects all equally.
        repeats = [
            {name: method() for name, method in methods.items()} for _ in range(REPEAT_COUNT)
        ]
        for index, name in enumerate(methods):
            seconds = np.median([repeat[name].seconds for repeat in repeats])
            cells = score_fit(TimedFit(seconds, repeats[0][name].weights), data.held_out)
            yield "" if index else f"{side}×{side}", name, *cells


def compare_search_with_products(rows: FloatArray) -> str:
    """Return a sentence on the rate of exact search relative to the matrix product alone."""
    som = SomModel.from_weights(sv.SOM((32, 32), random_state=0).fit(rows).weights_)
    augmented_rows = centre_and_augment(rows, som.origin)
    products = np.ones((len(rows), 1024), np.float32)
    blocks = np.array_split(rows, len(rows) // 512)
    methods = [
        partial(som.search, augmented_rows, 1),
        partial(np.matmul, rows, som.centred_weights.T, products),
        lambda: [len(compute_inner_products(block, som.centred_weights)) for block in blocks],
    ]
    with threadpool_limits(1):
        repeats = [list(map(time_median, methods)) for _ in range(3 * REPEAT_COUNT)]
    search_seconds, numpy_seconds, onnx_seconds = np.median(repeats, axis=0)
    return (
        f"Exact search runs at {numpy_seconds / search_seconds:.0%} of the rate of the bare matrix "
        f"product in NumPy, and at {onnx_seconds / search_seconds:.0%} of that in ONNX Runtime."
    )


def measure_refinement_cost(row_count: int = 50_000, repeat_count: int = 7) -> Iterator[Row]:
    """Yield the CPU time of the exact search relative to the unrefined float32 one."""
    for side, column_count in product((10, 32), (3, 8, 32, 128)):
        rows = np.random.default_rng(0).standard_normal((row_count, column_count), np.float32)
        som = sv.SOM((side, side), search="exact", n_jobs=1, random_state=0).fit(rows)
        partitions = RowPartitions.from_array(rows, row_count)
        schedule = build_training_schedule(som._model.grid, row_count)
        seconds = np.empty((repeat_count, 2, 2))
        for repeat, refined in product(range(repeat_count), (False, True)):
            som._state = TrainingState(replace(som._model, refined=refined))
            precision = "exact" if refined else "float32"
            fit = partial(train_som, partitions, schedule, 0, precision=precision, scheduler="sync")
            seconds[repeat, int(refined)] = time_cpu(som.predict, rows), time_cpu(fit)
        ratios = np.median(seconds[:, 1] / seconds[:, 0], axis=0)
        yield f"{side}×{side}", column_count, *(f"{ratio - 1:+.0%}" for ratio in ratios)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "caltech",
        nargs="?",
        type=Path,
        help="the Caltech-101 directory; omit it to measure only the cost of exact search",
    )
    add_peer_argument(parser)
    parser.add_argument("--somoclu-python", help="an interpreter with somoclu, which needs NumPy 1")


def run_benchmark(arguments: Namespace) -> Results:
    yield REFINEMENT_TABLE.with_rows(measure_refinement_cost())
    if not arguments.caltech:
        return
    datasets = load_datasets(arguments.caltech)
    yield compare_search_with_products(datasets["RootSIFT"].training)
    yield EPOCH_TABLE.with_rows(compare_epochs(datasets["RootSIFT"], arguments.peer_python))
    yield FIT_TABLE.with_rows(
        compare_fits(datasets, arguments.peer_python, arguments.somoclu_python)
    )
