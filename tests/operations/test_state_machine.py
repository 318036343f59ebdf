"""Random sequences of operations, checked against a reference model of the user's corrections."""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from helpers import append_byte, categorise_dense, get_assignments
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import somvoc_dask as sv
from somvoc_dask.images.generate import render_jpeg

CLASS_COUNT, IMAGE_COUNT = 4, 48
FILE_NAMES = [f"{number}.jpg" for number in range(IMAGE_COUNT)]
file_names = st.sampled_from(FILE_NAMES)


def group_by_value(mapping):
    groups = defaultdict(set)
    for key, value in mapping.items():
        groups[value].add(key)
    return sorted(map(sorted, groups.values()))


class CorrectionMachine(RuleBasedStateMachine):
    """Compare a run with a history of states, which map files to groups and groups to names.

    The classes are well separated, so a cut into CLASS_COUNT categories always recovers them.
    """

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.image_directory = self.directory / "photos"
        self.trash_directory = self.directory / "trash"
        self.image_directory.mkdir()
        self.trash_directory.mkdir()
        for number, name in enumerate(FILE_NAMES):
            (self.image_directory / name).write_bytes(render_jpeg(number, CLASS_COUNT))
        self.run = categorise_dense(
            self.image_directory, self.directory / "run", categories=CLASS_COUNT, progress=False
        )
        self.history = [({name: i % CLASS_COUNT for i, name in enumerate(FILE_NAMES)}, {})]
        self.redo_stack, self.is_finer, self.counter = [], False, 100

    def teardown(self):
        shutil.rmtree(self.directory)

    def can_edit(self):
        return not self.is_finer and not any(self.trash_directory.iterdir())

    def get_category(self, file_name):
        return get_assignments(self.run)[file_name][0]

    def find_file(self, file_name):
        return next(self.directory.glob(f"[pt]*/**/{file_name}"))

    def push_state(self):
        self.counter += 1
        self.redo_stack.clear()
        self.history.append(tuple(map(dict, self.history[-1])))
        return self.history[-1]

    def update_run(self, **options):
        self.run = sv.categorise([], self.run.location, progress=False, **options)

    @precondition(can_edit)
    @rule(file_name=file_names)
    def rename_category(self, file_name):
        groups, names = self.push_state()
        names[groups[file_name]] = f"name {self.counter}"
        self.run.rename(self.get_category(file_name), f"name {self.counter}")

    @precondition(can_edit)
    @rule(first=file_names, second=file_names, is_merge=st.booleans())
    def merge_categories_or_move_image(self, first, second, is_merge):
        target, source = self.get_category(first), self.get_category(second)
        groups, names = self.push_state()
        if target == source:
            groups[second] = self.counter
            self.run.move(second, None)
        elif is_merge:
            target_group, source_group = groups[first], groups[second]
            groups.update(
                {name: target_group for name, group in groups.items() if group == source_group}
            )
            names[target_group] = names.get(target_group) or names.get(source_group, "")
            self.run.merge(target, source)
        else:
            groups[second] = groups[first]
            self.run.move(second, target)

    @precondition(lambda self: len(self.history) > 1)
    @rule()
    def undo_edit(self):
        self.redo_stack.append(self.history.pop())
        self.run.undo()

    @precondition(lambda self: self.redo_stack)
    @rule()
    def redo_edit(self):
        self.history.append(self.redo_stack.pop())
        self.run.redo()

    @rule(class_index=st.integers(0, CLASS_COUNT - 1))
    def add_image(self, class_index):
        self.counter += 1
        file = self.image_directory / f"added{self.counter}.jpg"
        file.write_bytes(render_jpeg(self.counter * CLASS_COUNT + class_index, CLASS_COUNT))
        self.run.add(file, progress=False)

    @rule()
    def toggle_finer_cut(self):
        self.is_finer = not self.is_finer
        self.update_run(categories=CLASS_COUNT * (1 + self.is_finer))

    @rule(file_name=file_names)
    def delete_image(self, file_name):
        self.find_file(file_name).rename(self.trash_directory / file_name)
        self.update_run(allow_missing=True)

    @precondition(lambda self: any(self.trash_directory.iterdir()))
    @rule()
    def restore_images(self):
        for file in list(self.trash_directory.iterdir()):
            file.rename(self.image_directory / file.name)
        self.update_run()

    @rule()
    def retag_images(self):
        for file in self.image_directory.rglob("*.jpg"):
            append_byte(file)
        self.update_run()

    @rule(file_name=file_names)
    def move_file(self, file_name):
        self.counter += 1
        file = self.find_file(file_name)
        (directory := file.parent / str(self.counter)).mkdir()
        file.rename(
            (self.image_directory if file.parent == self.trash_directory else directory) / file_name
        )
        if not any(directory.iterdir()):
            directory.rmdir()
        self.update_run()

    @invariant()
    def check_corrections(self):
        groups, names = self.history[-1]
        present_files = sorted(
            set(FILE_NAMES) - {file.name for file in self.trash_directory.iterdir()}
        )
        assignments = get_assignments(self.run)
        assert sorted(assignments.keys() & set(FILE_NAMES)) == present_files
        assert {file: assignments[file][1].split(" (")[0] for file in present_files} == {
            file: names.get(groups[file], "") for file in present_files
        }
        actual = group_by_value({file: assignments[file][0] for file in present_files})
        expected = group_by_value({file: groups[file] for file in present_files})
        if self.is_finer:
            assert all(len({groups[file] for file in category}) == 1 for category in actual)
        else:
            assert actual == expected


TestCorrections = CorrectionMachine.TestCase
TestCorrections.settings = settings(
    max_examples=5,
    stateful_step_count=12,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
