"""Measure the accuracy that each stage adds with the count given, as means over three seeds."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_scores

from .. import internals
from ..reporting import Results, Row, Table
from ..support.accuracy_suite import SEEDS, Collection, add_suite_arguments, select_collections
from ..support.datasets import get_labels, link_images, make_scratch_directory
from ..support.feature_cache import start_caching_client

# Larger collections would spend minutes in k-means.
MAX_IMAGE_COUNT = 4000
TABLE = Table(
    "ablation",
    [
        "images",
        "class token",
        "+ codebook",
        "+ smoothing",
        "+ map",
        "+ merge",
        "all but the codebook",
    ],
    page=None,
)


def score_stages(source: Path, labels: NDArray[np.str_], seed: int, store: Path) -> list[float]:
    """Return the accuracy for each of the table's columns.

    Before the merge, k-means makes the categories: from the embeddings, and then from the weights
    of their best-matching units.
    """
    class_count = len(set(labels))
    options = {"seed": seed, "categories": class_count, "progress": False}

    def score_k_means(run: sv.Run, vectors: NDArray[np.floating]) -> float:
        categories = KMeans(class_count, n_init=3, random_state=seed).fit_predict(vectors)
        point_labels = labels[internals.read_point_file_indices(run)]
        return compute_scores(point_labels, categories)["accuracy"]

    run = sv.categorise(source, store, words=0, **options)
    accuracy_without_codebook = run.evaluate()["accuracy"]
    class_token_accuracy = score_k_means(run, internals.read_embeddings(run).astype(np.float32))
    run = sv.categorise(source, store, words=1024, **options)
    return [
        class_token_accuracy,
        score_k_means(run, internals.read_embeddings(run).astype(np.float32)),
        score_k_means(run, internals.read_smoothed_embeddings(run)),
        score_k_means(run, internals.read_bmu_weights(run)),
        run.evaluate()["accuracy"],
        accuracy_without_codebook,
    ]


def score_collections(collections: Sequence[Collection]) -> Iterator[Row]:
    """Yield a row for each of `collections`, and their mean."""
    mean_scores = []
    for collection in collections:
        paths = collection.list_paths()
        with make_scratch_directory() as scratch:
            source, labels = link_images(paths, scratch / "images"), get_labels(paths)
            scores = [score_stages(source, labels, seed, scratch / str(seed)) for seed in SEEDS]
        mean_scores.append(np.mean(scores, axis=0))
        yield collection.name, *mean_scores[-1]
    yield "**mean**", *np.mean(mean_scores, axis=0)


def add_arguments(parser: ArgumentParser) -> None:
    add_suite_arguments(parser)


def run_benchmark(arguments: Namespace) -> Results:
    collections = [
        collection
        for collection in select_collections(arguments)
        if collection.is_averaged and len(collection.list_paths()) <= MAX_IMAGE_COUNT
    ]
    with start_caching_client(arguments.cache), internals.skip_duplicates_and_report():
        yield TABLE.with_rows(score_collections(collections))
