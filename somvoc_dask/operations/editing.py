"""Turning a user's corrections into the steps of one edit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..clustering.assignment import renumber_by_size
from ..clustering.edit_replay import EditStep
from ..errors import SomvocError, UsageError
from ..pipeline.result_builder import ResultBuilder
from ..settings import make_integer_parser, parse_argument
from ..storage.edit_log import read_edit_attributes, write_edit
from ..storage.fingerprints import TableKey
from ..storage.records import ReportRecord
from ..storage.result import Result
from ..text import format_count

# A category's number, or its name.
type Category = int | str
_MAX_NAME_LENGTH = 200
# Stands for the edit's key in the keys of its steps, until the edit is stored.
_UNSAVED_EDIT_KEY = "unsaved"


class Editor:
    """Nothing is stored before `commit`, so an edit that fails halfway changes nothing."""

    def __init__(self, result: Result) -> None:
        self.result, self._builder = result, ResultBuilder.from_result(result)
        user_tables = result.manifest.inputs.user_tables
        self.edit_keys, self._undone_keys = list(user_tables.edits), list(user_tables.undone_edits)
        self._steps: list[EditStep] = []
        # Set if the steps come from a report's page.
        self.report_record: ReportRecord | None = None
        # What was done, for the user.
        self.messages: list[str] = []

    @property
    def next_number(self) -> int:
        """The number that the next new category gets."""
        return self._builder.assignment.next_number

    def rename_category(self, category: Category, name: str) -> None:
        number, name = self._resolve_category(category), name.strip()
        if len(name) > _MAX_NAME_LENGTH or name.encode(errors="replace").decode() != name:
            raise UsageError(f"a name must be text of at most {_MAX_NAME_LENGTH} characters")
        self._add_step(
            "rename", [self._get_points(number)], f"named category {number} {name!r}", name
        )

    def merge_categories(self, categories: Iterable[Category]) -> None:
        numbers = list(dict.fromkeys(map(self._resolve_category, categories)))
        if len(numbers) < 2:
            raise UsageError("name at least two different categories to merge")
        message = f"merged {', '.join(map(str, numbers[1:]))} into category {numbers[0]}"
        self._add_step("merge", list(map(self._get_points, numbers)), message)

    def split_category(self, category: Category, part_count: int) -> None:
        """Divide a category where the dendrogram does."""
        number = self._resolve_category(category)
        points, part_count = (
            self._get_points(number),
            parse_argument("into", part_count, make_integer_parser(2)),
        )
        subtrees = self.result.fit.dendrogram.divide_cluster(part_count, self._builder.bmus[points])
        parts = renumber_by_size(subtrees)
        if parts.max() + 1 < part_count:
            raise SomvocError(
                f"category {number} has only {format_count(parts.max() + 1, 'part')} on the map; "
                "ask for fewer, or move images to a new category"
            )
        self._add_split_step(number, [points[parts == part] for part in range(part_count)])

    def split_off_images(self, category: Category, image_indices: Sequence[int]) -> None:
        """Divide a category into the images at `image_indices` and the others."""
        points = self._get_points(number := self._resolve_category(category))
        is_leaving = np.isin(points, self.result.point_indices[image_indices])
        if is_leaving.all() or not is_leaving.any():
            raise SomvocError(f"category {number} has changed; split it again")
        self._add_split_step(number, [points[~is_leaving], points[is_leaving]])

    def move_images(self, image_indices: Sequence[int], category: Category | None) -> None:
        """Move images to `category`, or with None to a new category."""
        if not len(image_indices):
            raise UsageError("name at least one image to move")
        groups, number = [np.unique(self.result.point_indices[image_indices])], self.next_number
        if category is not None:
            number = self._resolve_category(category)
            if not len(other_points := np.setdiff1d(self._get_points(number), groups[0])):
                return
            groups.append(other_points)
        self._add_step(
            "move",
            groups,
            f"moved {format_count(len(image_indices), 'image')} to category {number}",
        )

    def name_from_examples(self, labels_by_image: Mapping[int, str]) -> None:
        """Give each category the commonest label of its examples, unless that is a tie."""
        if not labels_by_image:
            raise UsageError("the table labels no image; add rows of path,label")
        votes: dict[int, Counter[str]] = defaultdict(Counter)
        for image_index, label in labels_by_image.items():
            point = self.result.point_indices[image_index]
            votes[int(self._builder.assignment.categories[point])][label] += 1
        for number, counts in sorted(votes.items()):
            (first, first_count), (second, second_count) = [*counts.most_common(2), ("", 0)][:2]
            if first_count > second_count:
                self.rename_category(number, first)
            else:
                self.messages.append(f"left category {number}, where {first!r} and {second!r} tie")

    def undo_edit(self) -> None:
        self._transfer_edit(self.edit_keys, self._undone_keys, "undo", "undid")

    def redo_edit(self) -> None:
        self._transfer_edit(self._undone_keys, self.edit_keys, "redo", "redid")

    def commit(self) -> Result:
        """Store the edit and the new result, and return that result. It is not yet published."""
        builder, manifest = self._builder, self.result.manifest
        if self._steps:
            inherited_count = min(builder.cut.inherited_edit_count, len(self.edit_keys))
            builder.cut = replace(builder.cut, inherited_edit_count=inherited_count)
            key = write_edit(
                self.result.store, self._steps, builder.point_identities, self.report_record
            )
            self.edit_keys.append(key)
            self._undone_keys.clear()
            builder.assignment.reserved_numbers = {
                step_key.replace(_UNSAVED_EDIT_KEY, key): number
                for step_key, number in builder.assignment.reserved_numbers.items()
            }
        user_tables = replace(
            manifest.inputs.user_tables,
            edits=tuple(self.edit_keys),
            undone_edits=tuple(self._undone_keys),
        )
        inputs, result_key = (
            replace(manifest.inputs, user_tables=user_tables),
            builder.write_result(user_tables.edits),
        )
        return Result(
            self.result.store,
            replace(manifest, inputs=inputs, result_key=result_key),
            builder.catalogue,
        )

    def _transfer_edit(
        self, source: list[TableKey], target: list[TableKey], verb: str, past_tense: str
    ) -> None:
        """Move the last key of `source` to `target`, and replay the edits that are in effect."""
        if not source:
            raise SomvocError(f"there is no edit to {verb}")
        target.append(source.pop())
        steps = read_edit_attributes(self.result.store, target[-1]).steps
        self.messages += [f"{past_tense}: {step.description}" for step in steps]
        self._builder.replay_edits(tuple(self.edit_keys))

    def _add_split_step(self, number: int, parts: list[np.ndarray]) -> None:
        new_numbers = ", ".join(
            map(str, range(self.next_number, self.next_number + len(parts) - 1))
        )
        self._add_step("split", parts, f"split {new_numbers} off category {number}")

    def _add_step(self, kind: str, groups: list[np.ndarray], message: str, name: str = "") -> None:
        step = EditStep(kind, groups, name, message, len(self.result.catalogue.files.table))
        self._builder.apply_step(f"{_UNSAVED_EDIT_KEY}:{len(self._steps)}", step)
        self._steps.append(step)
        self.messages.append(message)

    def _get_points(self, number: int) -> np.ndarray:
        return np.flatnonzero(self._builder.assignment.categories == number)

    def _resolve_category(self, category: Category) -> int:
        assignment = self._builder.assignment
        if str(category).isdecimal() and int(category) in assignment.categories:
            return int(category)
        matches = [number for number, name in assignment.names.items() if name == category]
        if len(matches) != 1:
            problem = "several categories are named" if matches else "there is no category"
            raise SomvocError(f"{problem} {category!r}; give a number that `somvoc info` lists")
        return matches[0]
