"""Time `dense` by stage over the numbers of images, classes and workers, on tar shards.

Results are cached in the directory, and only missing ones are measured. With --scheduler, the
workers must share the directory; run the benchmark again after each change of the cluster's size.
"""

import json
import os
import shutil
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from bokeh.layouts import gridplot
from bokeh.palettes import Category10_10
from bokeh.plotting import figure
from dask.system import CPU_COUNT
from distributed import Client

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_scores
from somvoc_dask.neighbours.top_k_accumulator import TopKAccumulator

from .. import internals
from ..reporting import Results, Row, Table
from ..support.browser import save_plot_image
from ..support.datasets import FASHION_MNIST_DIRECTORY
from ..support.measurement import measure_somvoc, sum_file_sizes
from .tar_shards import write_fashion_mnist_shards, write_generated_shards, write_omniglot_shards

IMAGES_PER_CLASS = 200
RECALL_QUERY_COUNT, RECALL_NEIGHBOUR_COUNT = 500, 10
# The keys of `info()["seconds"]` that each column sums.
STAGES_BY_COLUMN = {
    "index": ["index"],
    "codebook": ["extract", "codebook"],
    "encode": ["encode"],
    "embed": [
        "projection",
        "embed",
        "cells",
        "partition",
        "sort",
        "neighbours",
        "smooth1",
        "smooth2",
    ],
    "map": ["map", "bmus"],
    "group": ["group", "candidates", "copies", "duplicates"],
}
# This column is the rest of the wall time, which includes REMAINDER_STAGES.
REMAINDER_COLUMN, REMAINDER_STAGES = "start, cut, report", {"compare", "purge", "report"}
RUN_TABLE = Table(
    "scaling-runs",
    [
        "",
        "images",
        "classes",
        "workers",
        "seconds",
        "ms an image",
        "client MB",
        "worker MB",
        "accuracy",
        "faiss",
        "plan ÷ time",
        "plan ÷ size",
    ],
)
STAGE_TABLE = Table(
    "scaling-stages", ["seconds", *STAGES_BY_COLUMN, REMAINDER_COLUMN, "neighbour recall"]
)

# The JSON object that `measure_run` caches.
type Measurement = dict[str, Any]


def score_faiss_k_means(run: sv.Run, class_count: int) -> float:
    """Return the accuracy of k-means on the SOM's training data, or NaN without faiss."""
    if not find_spec("faiss"):
        return np.nan
    import faiss

    embeddings = internals.read_smoothed_embeddings(run)
    k_means = faiss.Kmeans(embeddings.shape[1], class_count, min_points_per_centroid=1, seed=0)
    k_means.train(embeddings)
    categories = k_means.assign(embeddings)[1][internals.read_image_point_indices(run)]
    return compute_scores(internals.read_image_labels(run), categories)["accuracy"]


def compute_neighbour_recall(run: sv.Run) -> float:
    """Return the fraction of the exact nearest neighbours of a sample that `run` has stored."""
    embeddings = internals.read_embeddings(run)
    query_indices = np.random.default_rng(0).permutation(len(embeddings))[:RECALL_QUERY_COUNT]
    accumulator = TopKAccumulator(embeddings[query_indices], RECALL_NEIGHBOUR_COUNT, query_indices)
    accumulator.add_candidates(embeddings, 0, np.arange(len(query_indices)))
    expected = accumulator.get_result()[0]
    actual = internals.read_neighbour_indices(run, query_indices)[:, :RECALL_NEIGHBOUR_COUNT]
    return float((expected[:, :, None] == actual[:, None]).any(axis=2).mean())


def measure_run(
    source: Path, class_count: int, worker_count: int, scheduler: str | None
) -> Measurement:
    """Measure a run on `source`, unless its result is already in a file beside `source`."""
    result_file = source.with_name(f"{source.name}-on-{worker_count}.json")
    if not result_file.exists():
        store = source.with_name("run")
        shutil.rmtree(store, ignore_errors=True)
        # Shards that are still being flushed to disk would slow the first timed run.
        os.sync()
        cluster_options = {"scheduler": scheduler} if scheduler else {"workers": worker_count}
        plan = sv.plan(source, features="dense", **cluster_options)
        options = {
            "features": "dense",
            "categories": class_count,
            "output": store,
        } | cluster_options
        usage = measure_somvoc(
            "run", source, *(f"--{name}={value}" for name, value in options.items())
        )
        run = sv.open_run(store)
        measurement = {
            "bytes": sum_file_sizes(store),
            "faiss": score_faiss_k_means(run, class_count),
            "plan": plan,
            "recall": compute_neighbour_recall(run),
            "stages": run.info()["seconds"],
        }
        result_file.write_text(json.dumps(measurement | asdict(usage) | run.evaluate()))
    return json.loads(result_file.read_text())


def sum_stage_seconds(measurement: Measurement) -> dict[str, float]:
    """Return the seconds for each of STAGES_BY_COLUMN and for REMAINDER_COLUMN."""
    stage_seconds = measurement["stages"]
    if unknown := set(stage_seconds).difference(REMAINDER_STAGES, *STAGES_BY_COLUMN.values()):
        warnings.warn(
            f"the stages {sorted(unknown)} have no column and count as {REMAINDER_COLUMN!r}; "
            "delete any cached result that another version wrote",
            stacklevel=2,
        )
    seconds = {
        column: sum(stage_seconds.get(stage, 0.0) for stage in stages)
        for column, stages in STAGES_BY_COLUMN.items()
    }
    return seconds | {REMAINDER_COLUMN: measurement["seconds"] - sum(seconds.values())}


def get_accuracies(measurement: Measurement) -> dict[str, float]:
    return {"somvoc": measurement["accuracy"], "faiss k-means": measurement["faiss"]}


def build_run_row(label: str, measurement: Measurement) -> Row:
    """Return the row of RUN_TABLE for `measurement`."""
    plan, seconds = measurement["plan"], measurement["seconds"]
    return (
        label,
        f"{measurement['images']:,}",
        f"{measurement['classes']:,}",
        plan["cores"],
        seconds,
        f"{1000 * seconds / measurement['images']:.2f}",
        round(measurement["main_mb"]),
        round(measurement["child_mb"]),
        measurement["accuracy"],
        measurement["faiss"],
        f"{plan['seconds'] / seconds:.2f}",
        f"{plan['store_bytes'] / measurement['bytes']:.2f}",
    )


def plot_curves(
    x_label: str,
    y_label: str,
    measurement_by_x: dict[int, Measurement],
    get_y_values: Callable[[Measurement], dict[str, float]],
    y_axis_type: str = "log",
) -> figure:
    """Plot one curve for each key that `get_y_values` returns, on a logarithmic x axis."""
    x_values = sorted(measurement_by_x)
    points = [get_y_values(measurement_by_x[x]) for x in x_values]
    plot = figure(
        x_axis_type="log",
        y_axis_type=y_axis_type,
        x_axis_label=x_label,
        y_axis_label=y_label,
        frame_width=300,
        frame_height=240,
    )
    for name, colour in zip(points[0], Category10_10, strict=False):
        y_values = [point[name] for point in points]
        plot.line(x_values, y_values, color=colour, line_width=2, legend_label=name)
        plot.scatter(x_values, y_values, color=colour)
    plot.xaxis.ticker = x_values
    plot.xaxis.major_label_overrides = {x: f"{x:,}" for x in x_values}
    plot.add_layout(plot.legend[0], "right")
    return plot


def count_workers(scheduler: str | None) -> int:
    """Return the thread count of the cluster at `scheduler`, or else this machine's core count."""
    if not scheduler:
        return CPU_COUNT
    with Client(scheduler, set_as_default=False) as client:
        return sum(client.nthreads().values())


class ScalingSuite:
    """The runs that `arguments` selects. `measure_runs` fills the series that are plotted."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.worker_count = count_workers(arguments.scheduler)
        # The image counts at which the number of workers, and of classes, is varied.
        self.worker_series_size = arguments.sizes[len(arguments.sizes) // 2]
        self.class_series_size = 2 * arguments.sizes[0]
        self.by_image_count: dict[int, Measurement] = {}
        self.by_worker_count: dict[int, Measurement] = {}
        self.by_class_count: dict[int, Measurement] = {}

    def measure_runs(self) -> Iterator[Row]:
        """Measure every run, and yield its row of RUN_TABLE."""
        yield from self._vary_images_and_workers()
        directory = self.arguments.directory
        for class_count in self.arguments.classes:
            source = write_generated_shards(directory, self.class_series_size, class_count)
            self.by_class_count[class_count] = self._measure_source(source, class_count)
            yield build_run_row("generated", self.by_class_count[class_count])
        if self.arguments.omniglot:
            source = write_omniglot_shards(directory, self.arguments.omniglot)
            yield build_run_row("Omniglot", self._measure_source(source, 1623))
        if not self.arguments.no_fashion and FASHION_MNIST_DIRECTORY.exists():
            source = write_fashion_mnist_shards(directory)
            yield build_run_row("Fashion-MNIST", self._measure_source(source, 10))

    def save_plots(self) -> None:
        """Save the four plots as scaling.html and scaling.png."""
        by_class_count_at_fixed_size = {
            measurement["classes"]: measurement for measurement in self.by_image_count.values()
        }
        worker_label = f"workers, on {self.worker_series_size:,} images"
        class_label = f"classes, in {self.class_series_size:,} images"
        fixed_size_label = f"classes of {IMAGES_PER_CLASS} images"
        plots = [
            plot_curves("images", "seconds", self.by_image_count, sum_stage_seconds),
            plot_curves(worker_label, "seconds", self.by_worker_count, sum_stage_seconds),
            plot_curves(class_label, "accuracy", self.by_class_count, get_accuracies, "linear"),
            plot_curves(
                fixed_size_label, "accuracy", by_class_count_at_fixed_size, get_accuracies, "linear"
            ),
        ]
        grid = gridplot(plots, ncols=2, toolbar_location=None)
        save_plot_image(grid, self.arguments.directory / "scaling.png", 1100, 630)

    def _vary_images_and_workers(self) -> Iterator[Row]:
        directory, scheduler = self.arguments.directory, self.arguments.scheduler
        class_counts = {size: max(2, size // IMAGES_PER_CLASS) for size in self.arguments.sizes}
        sources = {
            size: write_generated_shards(directory, size, class_count)
            for size, class_count in class_counts.items()
        }
        for size, source in sources.items():
            self.by_image_count[size] = self._measure_source(source, class_counts[size])
            yield build_run_row("generated", self.by_image_count[size])
            if size == self.worker_series_size and not scheduler:
                for exponent in range((self.worker_count - 1).bit_length()):
                    measurement = measure_run(source, class_counts[size], 2**exponent, None)
                    yield build_run_row("generated", measurement)
        # The cached files include earlier invocations on clusters of other sizes.
        for file in directory.glob(f"{sources[self.worker_series_size].name}-on-*.json"):
            measurement = json.loads(file.read_text())
            self.by_worker_count[measurement["plan"]["cores"]] = measurement

    def _measure_source(self, source: Path, class_count: int) -> Measurement:
        return measure_run(source, class_count, self.worker_count, self.arguments.scheduler)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="where the shards, results and plots are kept")
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000], help="image counts"
    )
    parser.add_argument(
        "--classes", type=int, nargs="+", default=[10, 100, 1000], help="class counts"
    )
    parser.add_argument("--omniglot", type=Path, help="a tar archive of Omniglot")
    parser.add_argument("--no-fashion", action="store_true", help="skip Fashion-MNIST")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")


def run_benchmark(arguments: Namespace) -> Results:
    suite = ScalingSuite(arguments)
    yield RUN_TABLE.with_rows(suite.measure_runs())
    yield STAGE_TABLE.with_rows(
        (
            f"{size:,} images",
            *sum_stage_seconds(measurement).values(),
            f"{measurement['recall']:.3f}",
        )
        for size, measurement in suite.by_image_count.items()
    )
    suite.save_plots()
