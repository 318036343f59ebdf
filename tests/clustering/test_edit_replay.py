import numpy as np

from somvoc_dask.clustering.edit_replay import CategoryAssignment, EditStep


def apply_step(categories, kind, groups, name="", **state):
    """Apply one step. In a split, the last part is the nearest to every unlisted point."""
    assignment = CategoryAssignment(np.array(categories), 10, **state)
    step = EditStep(kind, [np.array(group) for group in groups], name, "text", len(categories))
    assignment.apply("key", step, np.arange(len(categories)), lambda points, parts: len(parts) - 1)
    return assignment


def test_rename_requires_a_majority_category():
    assert apply_step([0, 1, 1], "rename", [[0, 1, 2]], "cats").names == {1: "cats"}
    assignment = apply_step([0, 1, 1], "rename", [[0, 1]], "cats")
    assert (assignment.names, assignment.unapplied_edits) == ({}, ["text"])


def test_merge_keeps_the_first_number_and_the_first_name():
    assignment = apply_step([0, 1, 2], "merge", [[1], [2]], names={2: "cats"})
    assert (assignment.categories.tolist(), assignment.names) == ([0, 1, 1], {1: "cats"})


def test_split_assigns_unlisted_points_to_the_nearest_part():
    assignment = apply_step([0, 0, 0, 1], "split", [[0], [1]])
    assert (assignment.categories.tolist(), assignment.reserved_numbers) == (
        [0, 10, 10, 1],
        {"key:1": 10},
    )


def test_replayed_move_reuses_its_reserved_number():
    assignment = apply_step([0, 0], "move", [[1]], reserved_numbers={"key": 7})
    assert (assignment.categories.tolist(), assignment.next_number) == ([0, 7], 10)
