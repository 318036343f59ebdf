"""Score the categories of `dense`, as means over three seeds.

Every collection has one subdirectory for each class.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

import somvoc_dask as sv

from ..reporting import Results, Row, Table
from ..support.datasets import make_scratch_directory, parse_named_directory

TABLE = Table(
    "dense-accuracy",
    ["images", "classes", "Sivic, count given", "accuracy, count given", "our count", "AMI kept"],
    page=None,
)


def score_seed(source: Path, seed: int) -> list[float]:
    """Return the table's columns from "classes" on for one seed."""
    with make_scratch_directory() as store:
        run = sv.categorise(source, store, features="dense", seed=seed, progress=False)
        inferred_scores = run.evaluate()
        run = sv.categorise(source, store, categories=inferred_scores["classes"], progress=False)
        given_scores = run.evaluate()
    return [
        given_scores["classes"],
        given_scores["sivic"],
        given_scores["accuracy"],
        inferred_scores["categories"],
        100 * inferred_scores["ami"] / given_scores["ami"],
    ]


def score_collection(label: str, source: Path) -> Row:
    """Return the row of the collection in `source`."""
    class_count, *means = np.mean([score_seed(source, seed) for seed in range(3)], axis=0)
    return label, int(class_count), *means


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "collections", nargs="+", type=parse_named_directory, metavar="[LABEL=]DIRECTORY"
    )


def run_benchmark(arguments: Namespace) -> Results:
    yield TABLE.with_rows(score_collection(*collection) for collection in arguments.collections)
