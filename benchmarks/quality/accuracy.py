"""Score the categories against peers on the same class tokens, as means over three seeds."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import batched, product, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

import somvoc_dask as sv

from .. import internals
from ..reporting import Results, Row, Table
from ..support.accuracy_suite import SEEDS, Collection, add_suite_arguments, select_collections
from ..support.datasets import get_labels, link_images, make_scratch_directory
from ..support.feature_cache import start_caching_client
from ..support.peer_scripts import add_peer_argument
from ..support.token_peers import score_peers

GIVEN_PEERS = "k-means", "UMAP + k-means", "EVoC, given"
INFERRED_PEERS = "UMAP + HDBSCAN", "EVoC, inferred"
GIVEN_TABLE = Table(
    "accuracy-given", ["count given", "images", "ours", "spread", "`--words 0`", *GIVEN_PEERS]
)
INFERRED_TABLE = Table(
    "accuracy-inferred",
    ["count inferred", "classes", "our count", "ours", "spread", *INFERRED_PEERS],
)
INDEX_TABLE = Table(
    "accuracy-index", ["count given", "neighbour index", "exact neighbours"], page=None
)


class Scores(NamedTuple):
    """Accuracies, and the inferred count, each with one value for each of SEEDS."""

    inferred: np.ndarray
    inferred_count: np.ndarray
    given: np.ndarray
    without_codebook: np.ndarray
    # NaN for a collection that is too small for the neighbour index.
    exact_neighbours: np.ndarray


def score_seed(paths: Sequence[Path], seed: int, cache_directory: Path) -> list[float]:
    """Return the fields of `Scores` for one seed."""
    with (
        start_caching_client(cache_directory),
        internals.skip_duplicates_and_report(),
        make_scratch_directory() as scratch,
    ):
        source, store = link_images(paths, scratch / "images"), scratch / "run"
        inferred = sv.categorise(source, store, seed=seed, progress=False).evaluate()

        def score_with_count(**options: int) -> float:
            run = sv.categorise(
                [], store, categories=inferred["classes"], progress=False, **options
            )
            return run.evaluate()["accuracy"]

        given, exact = score_with_count(), np.nan
        if internals.uses_neighbour_index(inferred["images"]):
            with internals.disable_neighbour_index():
                exact = score_with_count()
        without_codebook = score_with_count(words=0)
    return [inferred["accuracy"], inferred["categories"], given, without_codebook, exact]


def score_collections(collections: Sequence[Collection], cache_directory: Path) -> Iterator[Scores]:
    """Yield the scores of each of `collections`."""
    # A caching client has one process, which leaves cores idle. Each run gets a new one, so that
    # the cache is installed only once in it.
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        jobs = product([collection.list_paths() for collection in collections], SEEDS)
        results = pool.map(score_seed, *zip(*jobs, strict=True), repeat(cache_directory))
        for seed_results in batched(results, len(SEEDS), strict=True):
            yield Scores(*np.transpose(seed_results))


def append_mean(rows: Mapping[Collection, Row], count_column_count: int) -> Iterator[Row]:
    """Yield the averaged collections' rows, their mean, and the other collections' rows."""
    averaged = [row for collection, row in rows.items() if collection.is_averaged]
    yield from averaged
    if averaged:
        means = np.mean([row[1 + count_column_count :] for row in averaged], axis=0)
        yield "**mean**", *[""] * count_column_count, *means
    yield from (row for collection, row in rows.items() if not collection.is_averaged)


def add_arguments(parser: ArgumentParser) -> None:
    add_suite_arguments(parser)
    add_peer_argument(parser)


def run_benchmark(arguments: Namespace) -> Results:
    collections = select_collections(arguments)
    given_rows, inferred_rows, index_rows = {}, {}, []
    internals.install_feature_cache(arguments.cache)
    peer_scores = score_peers(collections, arguments.peer_python, arguments.cache)
    all_scores = score_collections(collections, arguments.cache)
    for collection, scores in zip(collections, all_scores, strict=True):
        name, labels = collection.name, get_labels(collection.list_paths())
        peers = peer_scores[name]
        yield f"{name}: {scores}"
        given_rows[collection] = (
            name,
            f"{len(labels):,}",
            scores.given.mean(),
            np.ptp(scores.given),
            scores.without_codebook.mean(),
            *map(peers.get, GIVEN_PEERS),
        )
        inferred_rows[collection] = (
            name,
            f"{len(set(labels)):,}",
            f"{scores.inferred_count.mean():,.0f}",
            scores.inferred.mean(),
            np.ptp(scores.inferred),
            *map(peers.get, INFERRED_PEERS),
        )
        if np.isfinite(scores.exact_neighbours).all():
            index_rows.append((name, scores.given.mean(), scores.exact_neighbours.mean()))
    yield GIVEN_TABLE.with_rows(append_mean(given_rows, 1))
    yield INFERRED_TABLE.with_rows(append_mean(inferred_rows, 2))
    yield INDEX_TABLE.with_rows(index_rows)
