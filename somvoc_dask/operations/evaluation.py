"""Scoring a run's categories against labels."""

import numpy as np

from ..clustering.metrics import compute_class_accuracy, compute_dendrogram_sivic, compute_scores
from ..errors import SomvocError
from ..io.paths import Location
from ..storage.result import Result
from .labelling import get_labels
from .prediction import Prediction


def evaluate_result(
    result: Result, label_file: Location | None, unseen: Prediction | None = None
) -> dict[str, float]:
    """Return the counts and the scores that `Run.evaluate` documents."""
    columns = result.columns
    labels, unseen_labels = np.split(get_labels(result, label_file, unseen), [len(columns.rows)])
    scores = {
        "images": len(labels),
        "classes": len(np.unique(labels)),
        "categories": len(result.category_sizes),
        **compute_scores(labels, columns.categories),
        "sivic_tree": compute_dendrogram_sivic(labels, columns.bmus, result.fit.dendrogram.merges),
    }
    if not unseen:
        return scores
    if not np.isin(unseen_labels, labels).any():
        raise SomvocError(
            f"the unseen images' classes, such as {str(unseen_labels[0])!r}, are none of the "
            "run's; give their directories the same layout as the run's, or pass --labels"
        )
    accuracy = compute_class_accuracy(
        labels, columns.categories, unseen_labels, unseen.table["category"]
    )
    return scores | {"unseen_images": len(unseen_labels), "class_accuracy": accuracy}
