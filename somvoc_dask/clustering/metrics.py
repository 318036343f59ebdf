"""Metrics of the agreement between categories and ground-truth labels, in per cent."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import entr, gammaln


def build_contingency_table(labels: ArrayLike, categories: ArrayLike) -> scipy.sparse.coo_array:
    """Count the images of each class (rows) in each category (columns), both in sorted order."""
    indices = tuple(np.unique(values, return_inverse=True)[1] for values in (labels, categories))
    return scipy.sparse.csr_array((np.ones(len(indices[0])), indices)).tocoo()


def compute_scores(labels: ArrayLike, categories: ArrayLike) -> dict[str, float]:
    """Return "sivic", "accuracy", "nmi", "ami" and "ari" for two arrays of shape (n_images,)."""
    table = build_contingency_table(labels, categories)
    nmi, ami = _compute_mutual_information_scores(table)
    scores = {
        "sivic": _compute_sivic_score(table),
        "accuracy": _compute_matching_accuracy(table),
        "nmi": nmi,
        "ami": ami,
        "ari": _compute_adjusted_rand_index(table),
    }
    return {name: 100 * float(score) for name, score in scores.items()}


def _compute_sivic_score(table: scipy.sparse.coo_array) -> float:
    """Return the mean over classes of the highest intersection over union with any category."""
    unions = table.sum(axis=1)[table.row] + table.sum(axis=0)[table.col] - table.data
    best_ious = np.zeros(table.shape[0])
    np.maximum.at(best_ious, table.row, table.data / unions)
    return best_ious.mean()


def _compute_matching_accuracy(table: scipy.sparse.coo_array) -> float:
    """Return the accuracy under the optimal one-to-one matching of categories to classes."""
    from scipy.optimize import linear_sum_assignment

    counts = table.toarray()
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / table.sum()


def _compute_adjusted_rand_index(table: scipy.sparse.coo_array) -> float:
    joint_pairs, class_pairs, category_pairs, total_pairs = (
        np.sum(sizes * (sizes - 1))
        for sizes in (table.data, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    if joint_pairs == class_pairs == category_pairs:
        return 1
    expected_pairs = class_pairs * category_pairs / total_pairs
    return (joint_pairs - expected_pairs) / ((class_pairs + category_pairs) / 2 - expected_pairs)


def _compute_mutual_information_scores(table: scipy.sparse.coo_array) -> tuple[float, float]:
    """Return the normalised and the adjusted mutual information, with arithmetic-mean entropy."""
    if table.nnz == table.shape[0] == table.shape[1]:
        return 1, 1
    class_sizes, category_sizes = table.sum(axis=1), table.sum(axis=0)
    class_entropy, category_entropy, joint_entropy = (
        entr(sizes / table.sum()).sum() for sizes in (class_sizes, category_sizes, table.data)
    )
    information = class_entropy + category_entropy - joint_entropy
    mean_entropy = (class_entropy + category_entropy) / 2
    expected = _compute_expected_mutual_information(class_sizes, category_sizes)
    return information / mean_entropy, (information - expected) / (mean_entropy - expected)


def _compute_expected_mutual_information(
    class_sizes: np.ndarray, category_sizes: np.ndarray
) -> float:
    """Sum over distinct sizes only, which remains fast with thousands of classes."""
    total = int(class_sizes.sum())
    log_factorials = gammaln(np.arange(total + 1) + 1)

    def compute_log_binomial(n: np.ndarray | int, k: np.ndarray | int) -> np.ndarray:
        return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

    class_histogram, category_histogram = (
        list(zip(*np.unique(sizes.astype(int), return_counts=True), strict=True))
        for sizes in (class_sizes, category_sizes)
    )
    expected = 0.0
    for class_size, class_count in class_histogram:
        for category_size, category_count in category_histogram:
            min_overlap = max(1, class_size + category_size - total)
            overlaps = np.arange(min_overlap, min(class_size, category_size) + 1)
            # Under random assignment, the overlap has a hypergeometric distribution.
            log_probabilities = (
                compute_log_binomial(class_size, overlaps)
                + compute_log_binomial(total - class_size, category_size - overlaps)
                - compute_log_binomial(total, category_size)
            )
            information = overlaps / total * np.log(total * overlaps / (class_size * category_size))
            expected += class_count * category_count * information @ np.exp(log_probabilities)
    return expected


def compute_dendrogram_sivic(labels: ArrayLike, bmus: np.ndarray, merges: np.ndarray) -> float:
    """Return the Sivic score when each class is matched to its best node of the dendrogram.

    `labels` and `bmus` have shape (n_images,), and `merges` is `Dendrogram.merges`.
    """
    table = build_contingency_table(labels, bmus)
    class_sizes, best_ious = table.sum(axis=1).tolist(), [0.0] * table.shape[0]
    class_counts: dict[int, Counter[int]] = defaultdict(Counter)
    for label, unit, count in zip(table.row, np.unique(bmus)[table.col], table.data, strict=True):
        class_counts[unit][label] = count
    cluster_sizes = Counter(bmus.tolist())

    def update_best_ious(unit: int, classes: Iterable[int]) -> None:
        for label in classes:
            overlap = class_counts[unit][label]
            iou = overlap / (class_sizes[label] + cluster_sizes[unit] - overlap)
            best_ious[label] = max(best_ious[label], iou)

    for unit, counts in class_counts.items():
        update_best_ious(unit, counts)
    for target, source in merges.tolist():
        smaller, larger = sorted([class_counts[target], class_counts.pop(source)], key=len)
        larger.update(smaller)
        class_counts[target] = larger
        cluster_sizes[target] += cluster_sizes[source]
        # The merge can only lower the IoU of a class that is absent from `smaller`.
        update_best_ious(target, smaller)
    return 100 * float(np.mean(best_ious))


def compute_class_accuracy(
    labels: ArrayLike, categories: ArrayLike, unseen_labels: ArrayLike, unseen_categories: ArrayLike
) -> float:
    """Return the mean per-class recall on unseen images.

    Each category predicts the class that is most frequent among its `labels`.
    """
    modal_labels = np.unique(labels)[build_contingency_table(labels, categories).argmax(axis=0)]
    predictions = dict(zip(np.unique(categories).tolist(), modal_labels.tolist(), strict=True))
    pairs = zip(np.ravel(unseen_categories).tolist(), np.ravel(unseen_labels).tolist(), strict=True)
    is_correct = [predictions.get(category) == label for category, label in pairs]
    class_indices = np.unique(unseen_labels, return_inverse=True)[1]
    return 100 * float(np.mean(np.bincount(class_indices, is_correct) / np.bincount(class_indices)))
