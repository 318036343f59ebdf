"""Matching the categories of a refit to those of the previous fit."""

import numpy as np
import scipy.sparse


def match_category_numbers(
    categories: np.ndarray, previous_categories: np.ndarray, next_number: int
) -> tuple[np.ndarray, int]:
    """Renumber `categories` by greedy one-to-one matching on overlap with `previous_categories`.

    Both arrays have shape (n_points,), and `previous_categories` is -1 for a point that had none.
    Unmatched categories are numbered from `next_number`. Return the renumbered array and the next
    unused number.
    """
    shape = categories.max() + 1, next_number
    overlaps = _count_overlaps(categories, previous_categories, shape).tocoo()
    numbers, used_numbers = np.full(shape[0], -1), set()
    order = np.argsort(-overlaps.data, kind="stable")
    pairs = zip(overlaps.row[order].tolist(), overlaps.col[order].tolist(), strict=True)
    for category, previous_number in pairs:
        if numbers[category] < 0 and previous_number not in used_numbers:
            numbers[category] = previous_number
            used_numbers.add(previous_number)
    unmatched = np.flatnonzero(numbers < 0)
    numbers[unmatched] = next_number + np.arange(len(unmatched))
    return numbers[categories], next_number + len(unmatched)


def stabilise_assignments(
    clusters: np.ndarray, bmus: np.ndarray, previous_categories: np.ndarray, is_new: np.ndarray
) -> np.ndarray:
    """Keep `previous_categories`, but add each of `clusters` in which most points are new.

    Where classes overlap, many cuts score equally well, and a few more points would change which
    is selected. All arrays have shape (n_points,). A point whose previous category is -1 takes
    the majority category of its unit, or else of its cluster. The result is numbered from 0.
    """
    is_new_cluster = 2 * np.bincount(clusters, is_new) > np.bincount(clusters)
    categories, previous_count = previous_categories.copy(), previous_categories.max() + 1
    for groups in (bmus, clusters):
        votes = _count_overlaps(groups, previous_categories, (groups.max() + 1, previous_count))
        is_assignable = (categories < 0) & (votes.sum(axis=1)[groups] > 0)
        categories[is_assignable] = votes.argmax(axis=1)[groups[is_assignable]]
    categories = np.where(is_new_cluster[clusters], previous_count + clusters, categories)
    return np.unique(categories, return_inverse=True)[1]


def _count_overlaps(
    groups: np.ndarray, previous_categories: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """Count the points of each group (rows) in each previous category (columns), ignoring -1."""
    has_previous = previous_categories >= 0
    coordinates = groups[has_previous], previous_categories[has_previous]
    return scipy.sparse.csr_array((np.ones(has_previous.sum()), coordinates), shape)
