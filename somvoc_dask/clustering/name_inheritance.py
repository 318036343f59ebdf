"""Inheritance of the user's category names by the categories of a new cut."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from .edit_replay import EditStep

# The label of a point that no step names.
_UNNAMED = -1


def inherit_names(
    steps: Sequence[EditStep], categories: np.ndarray, point_rows: np.ndarray
) -> tuple[dict[int, str], list[str]]:
    """Return the name of each category, and the text of each rename that has no category.

    A category that consists mostly of one named group is a child of that group. The largest child
    takes the name, and the others take it with a suffix. A group with no child names the category
    that holds most of it, if that one has no name.
    """
    labels = _label_points(steps, point_rows)
    parents = _find_parent_labels(categories, labels, steps, point_rows)
    renames = {
        index: step for index, step in enumerate(steps) if step.kind == "rename" and step.name
    }
    used_names = {step.name for step in renames.values()}
    names: dict[int, str] = {}
    orphans = []
    for label, step in renames.items():
        sizes = np.bincount(categories[labels == label], minlength=1)
        children = [category for category, parent in parents.items() if parent == label]
        suffixed_names = (
            name for n in count(2) if (name := f"{step.name} ({n})") not in used_names
        )
        for rank, category in enumerate(sorted(children, key=lambda child: -sizes[child])):
            names[category] = next(suffixed_names) if rank else step.name
            used_names.add(names[category])
        # A label that later steps have mostly overwritten is superseded, not lost.
        is_superseded = len(step.groups[0]) and 2 * sizes.sum() <= len(step.groups[0])
        if not children and not is_superseded:
            orphans.append((int(sizes.max()), int(sizes.sum()), int(sizes.argmax()), step))
    unmatched_texts = []
    for overlap, size, category, step in sorted(orphans, key=lambda orphan: -orphan[0]):
        if 2 * overlap > size and names.setdefault(category, step.name) == step.name:
            continue
        unmatched_texts.append(step.text)
    return names, unmatched_texts


def _label_points(steps: Sequence[EditStep], point_rows: np.ndarray) -> np.ndarray:
    """Return, for each point, the index of the rename step that names it."""
    labels = np.full(len(point_rows), _UNNAMED)

    def find_label(group: np.ndarray) -> int:
        membership = np.zeros(len(labels), int)
        membership[group] = 1
        return _find_parent_labels(membership, labels, steps, point_rows).get(1, _UNNAMED)

    for index, step in enumerate(steps):
        if step.kind == "rename":
            labels[step.groups[0]] = index if step.name else _UNNAMED
        elif step.kind == "merge":
            named_labels = (label for label in map(find_label, step.groups) if label != _UNNAMED)
            labels[np.concatenate(step.groups)] = next(named_labels, _UNNAMED)
        elif step.kind == "move":
            labels[step.groups[0]] = find_label(step.groups[1]) if step.groups[1:] else _UNNAMED
        else:
            labels[np.concatenate(step.groups[1:])] = _UNNAMED
    return labels


def _find_parent_labels(
    categories: np.ndarray, labels: np.ndarray, steps: Sequence[EditStep], point_rows: np.ndarray
) -> dict[int, int]:
    """Return the label that the majority of a category's points have, where there is one.

    Points that were added after a name was given do not vote, unless the category has a
    disproportionate share of them, as a new class of images does.
    """
    is_named = labels != _UNNAMED
    pairs, overlaps = np.unique(
        categories[is_named].astype(np.int64) * len(steps) + labels[is_named], return_counts=True
    )
    order = np.argsort(overlaps, kind="stable")
    modal_labels = {
        pair // len(steps): (pair % len(steps), overlap)
        for pair, overlap in zip(pairs[order].tolist(), overlaps[order].tolist(), strict=True)
    }
    sizes = np.bincount(categories)
    voter_counts = {}
    for row_count in {steps[label].row_count for label, _ in modal_labels.values()}:
        is_older = point_rows < (row_count or np.inf)
        voter_counts[row_count] = np.maximum(
            np.bincount(categories[is_older], minlength=len(sizes)), is_older.mean() * sizes
        )
    return {
        category: label
        for category, (label, overlap) in modal_labels.items()
        if 2 * overlap > voter_counts[steps[label].row_count][category]
    }
