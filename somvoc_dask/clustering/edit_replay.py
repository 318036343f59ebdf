"""Replay of the user's edits. An edit identifies images by content, so it survives a refit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Takes point indices and groups of point indices, and returns each point's nearest group's index.
type NearestGroupFinder = Callable[[np.ndarray, list[np.ndarray]], np.ndarray]


class EditStep(NamedTuple):
    """One operation of an edit.

    Attributes
    ----------
    kind : {"rename", "merge", "split", "move"}
        The operation.
    groups : list of ndarray
        For "rename", the members of the category. For "merge", those of each category. For
        "split", those of each part, largest first. For "move", the moved images, followed by the
        members of the destination category unless it is new.
    name : str
        The new name, for "rename".
    text : str
        A description of the step for the user.
    row_count : int or None
        The catalogue's length when the step was made. Later rows did not inform the user's choice.
    """

    kind: str
    groups: list[np.ndarray]
    name: str
    text: str
    row_count: int | None = None


@dataclass
class CategoryAssignment:
    """Each point's category, with the state that keeps category numbers stable across replays.

    Attributes
    ----------
    categories : ndarray of shape (n_points,)
        The category number of each point.
    next_number : int
        The next category number to allocate.
    names : dict
        The user's name for each category number that has one.
    reserved_numbers : dict
        The number that each step key was allocated, which every replay of that step reuses.
    unapplied_edits : list of str
        The `text` of each step that has a group with no matching category.
    """

    categories: np.ndarray
    next_number: int
    names: dict[int, str] = field(default_factory=dict)
    reserved_numbers: dict[str, int] = field(default_factory=dict)
    unapplied_edits: list[str] = field(default_factory=list)

    def apply(
        self,
        key: str,
        step: EditStep,
        point_rows: np.ndarray,
        find_nearest_group: NearestGroupFinder,
    ) -> None:
        """Apply `step` in place. Its groups hold point indices, and `key` identifies it.

        `point_rows` is the catalogue row of each point. In a split, `find_nearest_group` assigns
        the members of the category that are in none of the groups.
        """
        matches = [self._find_majority_category(group) for group in step.groups]
        if step.kind == "split":
            self._split_categories(key, step.groups, matches, find_nearest_group)
        elif step.kind == "move":
            self._move_points(key, step.groups)
            # A move needs no matching category, only a point that still exists.
            matches = [0 if len(step.groups[0]) else None]
        elif step.kind == "merge":
            # A finer cut may have divided a group, and then its largest part is merged.
            matches = [
                self._find_plurality_category(group) if len(group) else None
                for group in step.groups
            ]
            self._merge_categories(key, step.groups, matches, point_rows < (step.row_count or 0))
        elif matches[0] is not None:
            self.names[matches[0]] = step.name
        if None in matches:
            self.unapplied_edits.append(step.text)
        is_occupied = np.bincount(self.categories, minlength=self.next_number) > 0
        self.names = {
            number: name for number, name in self.names.items() if name and is_occupied[number]
        }

    def _find_majority_category(self, group: np.ndarray) -> int | None:
        """Return the category that contains more than half of `group`, if there is one."""
        counts = np.bincount(self.categories[group], minlength=1)
        return int(counts.argmax()) if 2 * counts.max() > len(group) else None

    def _find_plurality_category(self, group: np.ndarray) -> int:
        """Return the most frequent category in `group`, which must not be empty."""
        return int(np.bincount(self.categories[group]).argmax())

    def _reserve_number(self, key: str) -> int:
        if key not in self.reserved_numbers:
            self.reserved_numbers[key] = self.next_number
            self.next_number += 1
        return self.reserved_numbers[key]

    def _renumber_categories(self, old_numbers: list[int], new_number: int) -> None:
        """Replace `old_numbers` with `new_number`, which takes the first of their names."""
        self.categories[np.isin(self.categories, old_numbers)] = new_number
        names = [self.names.pop(number) for number in old_numbers if number in self.names]
        self.names[new_number] = names[0] if names else ""

    def _merge_categories(
        self, key: str, groups: list[np.ndarray], matches: list[int | None], is_older: np.ndarray
    ) -> None:
        """Merge the categories in `matches`. `is_older` marks the points that predate the step."""
        matched = {index: number for index, number in enumerate(matches) if number is not None}
        if not matched:
            return
        is_member = np.zeros(len(self.categories), bool)
        is_member[np.concatenate(groups)] = True
        member_counts, other_counts = (
            np.bincount(self.categories[mask], minlength=self.next_number)
            for mask in (is_member, is_older & ~is_member)
        )
        # A category of mostly other points is not merged: only the group's points are moved.
        merged = [
            number for number in matched.values() if member_counts[number] > other_counts[number]
        ]
        merged = merged or [matched[max(matched, key=lambda index: len(groups[index]))]]
        for index, number in matched.items():
            if number not in merged:
                self.categories[groups[index][self.categories[groups[index]] == number]] = merged[0]
        reserved_number = self.reserved_numbers.setdefault(key, merged[0])
        is_available = reserved_number in merged or reserved_number not in self.categories
        self._renumber_categories(merged, reserved_number if is_available else merged[0])

    def _move_points(self, key: str, groups: list[np.ndarray]) -> None:
        if len(groups) > 1 and len(groups[1]):
            # If a refit has divided the destination category, its largest part is the destination.
            self.categories[groups[0]] = self._find_plurality_category(groups[1])
        elif len(groups[0]):
            self.categories[groups[0]] = self._reserve_number(key)

    def _split_categories(
        self,
        key: str,
        groups: list[np.ndarray],
        matches: list[int | None],
        find_nearest_group: NearestGroupFinder,
    ) -> None:
        """Split each category in `matches` into one part for each group that matches it."""
        for number in dict.fromkeys(match for match in matches if match is not None):
            group_indices = [index for index, match in enumerate(matches) if match == number]
            part_groups = [groups[index] for index in group_indices]
            members = np.flatnonzero(self.categories == number)
            parts = np.full(len(self.categories), -1)
            parts[members] = find_nearest_group(members, part_groups)
            for part, group in enumerate(part_groups):
                parts[np.intersect1d(group, members)] = part
            part_keys = [f"{key}:{index}" for index in group_indices]
            for part, part_key in enumerate(part_keys[1:], 1):
                self.categories[parts == part] = self._reserve_number(part_key)
            if part_keys[0] in self.reserved_numbers:
                self._renumber_categories([number], self.reserved_numbers[part_keys[0]])
