"""Measure how well low confidence predicts errors, in finished runs on labelled directories.

An image is an error if its class is not the most frequent one in its category.
"""

from argparse import ArgumentParser, Namespace

import numpy as np
from sklearn.metrics import roc_auc_score

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import build_contingency_table

from ..internals import read_image_labels
from ..reporting import Results, Row, Table

TABLE = Table(
    "confidence",
    [
        "per cent wrong",
        "least confident fifth",
        "second",
        "third",
        "fourth",
        "most confident",
        "AUC",
    ],
)


def score_confidence(run: sv.Run) -> Row:
    """Return the feature extractor, the error rate in each quintile of confidence, and the AUC."""
    classes = np.unique(read_image_labels(run), return_inverse=True)[1]
    categories = np.unique(run.dataset.category, return_inverse=True)[1]
    majority_classes = build_contingency_table(classes, categories).toarray().argmax(axis=0)
    is_error = majority_classes[categories] != classes
    confidence = run.dataset.confidence.values
    quintiles = np.array_split(is_error[confidence.argsort()], 5)
    features = run.info()["settings"]["features"]
    return (
        "the default" if features == "dinov2" else f"`{features}`",
        *(100 * quintile.mean() for quintile in quintiles),
        100 * roc_auc_score(is_error, -confidence),
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", help="finished runs, one for each row")


def run_benchmark(arguments: Namespace) -> Results:
    yield TABLE.with_rows(score_confidence(sv.open_run(location)) for location in arguments.runs)
