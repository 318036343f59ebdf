"""Corrections survive changes to the files, the cut and the store."""

import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import (
    append_byte,
    categorise_dense,
    get_assignments,
    get_column_by_path,
    name_every_category,
    run_somvoc,
)

import somvoc_dask as sv
from somvoc_dask.cli.main import main
from somvoc_dask.clustering.edit_replay import CategoryAssignment, EditStep
from somvoc_dask.clustering.name_inheritance import inherit_names
from somvoc_dask.images.generate import render_jpeg
from somvoc_dask.pipeline.transaction import Transaction


@pytest.fixture
def named_run(image_directory, output_directory):
    return name_every_category(categorise_dense(image_directory, output_directory, categories=4))


def test_metadata_change_preserves_image_identities(
    extraction_count, named_run, image_directory, output_directory, tmp_path
):
    named_run.move("0000003.jpg", None)
    expected = get_assignments(named_run)
    for _ in range(2):
        for file in image_directory.rglob("*.jpg"):
            append_byte(file)
        run = sv.categorise([], output_directory)
        assert get_assignments(run) == expected
    assert (extraction_count(), run.stale()) == (80, [])
    run.to_folders(tmp_path / "sorted")
    assert run.predict(image_directory / "kind0003/0000003.jpg").category.tolist() == [4]
    run = sv.categorise([], output_directory, fresh=True, features="dense", categories=4)
    assert {file: name for file, (_, name) in get_assignments(run).items()} == {
        file: name for file, (_, name) in expected.items()
    }


def test_fresh_keeps_added_sources_and_their_edits(
    named_run, image_directory, output_directory, tmp_path
):
    (added := tmp_path / "added").mkdir()
    for number in range(100, 104):
        (added / f"{number}.jpg").write_bytes(render_jpeg(number, 4))
    named_run.add(added).move(sorted(added.iterdir()), None)
    named_run.rename(4, "added")
    run = categorise_dense(image_directory, output_directory, fresh=True, categories=4)
    assert Counter(get_column_by_path(run, "name").values())["added"] == 4
    assert run.info()["sources"] == [str(image_directory), str(added)]


def test_children_of_finer_cut_inherit_names(named_run, output_directory):
    named_run.merge(0, 1)
    expected = get_column_by_path(named_run, "name")
    run = sv.categorise([], output_directory, categories=12)
    finer_names, info = get_column_by_path(run, "name"), run.info()
    assert {path: name.split(" (")[0] for path, name in finer_names.items()} == expected
    assert (len(set(finer_names.values())), info["unplaced"]) == (info["categories"], [])
    for name in set(expected.values()):
        sizes = Counter(child for child in finer_names.values() if child.startswith(name))
        assert sizes[name] == max(sizes.values())
    run.rename(min(info["sizes"]), "other")
    run.undo()
    assert get_column_by_path(run, "name") == finer_names
    assert get_column_by_path(sv.categorise([], output_directory, categories=4), "name") == expected


def test_later_images_affect_name_inheritance_only_as_new_class():
    # Category 1 has a proportional share of later rows; 2 is a new class with one earlier row.
    categories = np.repeat([0, 1, 2, 0, 1, 2], [6, 3, 1, 12, 6, 30])
    step = EditStep("rename", [np.arange(10)], "dogs", "named", row_count=10)
    assert inherit_names([step], categories, np.arange(58)) == ({0: "dogs", 1: "dogs (2)"}, [])


def test_replayed_merge_skips_category_with_few_matching_images():
    assignment = CategoryAssignment(np.repeat([0, 1], 10), 2)
    step = EditStep("merge", [np.arange(10), np.array([10])], "", "merged", row_count=20)
    assignment.apply("key", step, np.arange(20), find_nearest_group=None)
    assert assignment.categories.tolist() == [0] * 11 + [1] * 9


def test_redo_reverses_undo_until_a_new_edit(named_run, output_directory):
    named_run.split(0)
    expected = get_assignments(named_run)
    named_run.undo()
    named_run.undo()
    assert run_somvoc("edit", output_directory, "redo").stdout.startswith("Redid: named category 3")
    sv.categorise([], output_directory).redo()
    assert get_assignments(output_directory) == expected
    named_run.undo()
    named_run.rename(0, "other")
    with pytest.raises(sv.SomvocError, match="no edit to redo"):
        named_run.redo()


@pytest.mark.parametrize(
    ("method", "edit_count", "message"),
    [("publish", 4, "was not saved"), ("update_export_columns", 3, "do not repeat it")],
)
def test_interrupted_undo_reports_whether_it_was_saved(
    named_run, output_directory, monkeypatch, capsys, method, edit_count, message
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, method, raise_interrupt)
        patch.setattr("logging.disable", lambda level: None)
        assert main(["edit", str(output_directory), "undo"]) == 1
    output = capsys.readouterr()
    assert message in output.err
    assert ("Undid: named category 3" in output.out) == (edit_count == 3)
    assert sv.open_run(output_directory).info()["edits"] == edit_count


def test_edit_table_is_fsynced_before_root_references_it(named_run, output_directory, monkeypatch):
    inodes, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: inodes.append(os.fstat(fd).st_ino) or fsync(fd))
    previous_tables = set(output_directory.glob("tables/edit-*"))
    named_run.rename(0, "other")
    [table] = set(output_directory.glob("tables/edit-*")) - previous_tables
    root_sync_index = inodes.index(output_directory.stat().st_ino)
    assert {path.stat().st_ino for path in [table, *table.rglob("*")]} <= set(
        inodes[:root_sync_index]
    )
    assert (output_directory / "zarr.json").stat().st_ino in inodes


@pytest.mark.parametrize("lost_files", [["zarr.json"], ["zarr.json", "somvoc-backup.json"]])
def test_repair_recovers_lost_root_metadata(
    extraction_count, named_run, image_directory, output_directory, lost_files
):
    named_run.merge(0, 1)
    named_run.rename(2, "undone")
    named_run.undo()
    expected = get_assignments(named_run)
    for name in lost_files:
        (output_directory / name).write_bytes(b"")
    with pytest.raises(sv.SomvocError, match="--repair"):
        sv.open_run(output_directory)
    assert (
        get_assignments(
            categorise_dense(image_directory, output_directory, categories=4, repair=True)
        )
        == expected
    )
    assert extraction_count() == 80


def test_repair_replaces_malformed_lease_and_corrupt_report_files(
    named_run, output_directory, monkeypatch
):
    monkeypatch.setattr("somvoc_dask.storage.lease.RENEWAL_INTERVAL_SECONDS", 0.1)
    expected = {file: file.read_bytes() for file in (output_directory / "report").iterdir()}
    for content in (b"", b"[1]", json.dumps({"host": os.uname().nodename}).encode()):
        (output_directory / "lease.json").write_bytes(content)
        next(output_directory.glob("report/m-*-1.jpg")).unlink()
        next(output_directory.glob("report/t-*")).write_bytes(b"")
        sv.categorise([], output_directory, repair=True)
        assert {
            file: file.read_bytes() for file in (output_directory / "report").iterdir()
        } == expected


def test_user_files_inside_store_are_not_deleted(
    named_run, output_directory, small_collection, tmp_path
):
    paths = ["report/my-notes.txt", "report/t-1-0.js", "tables/my-tables/a", "path/notes.txt"]
    for path in paths:
        (output_directory / path).parent.mkdir(exist_ok=True)
        (output_directory / path).write_text("mine")
    named_run.rename(0, "other")
    sv.categorise([], output_directory, fresh=True, repair=True, features="dense")
    assert [(output_directory / path).read_text() for path in paths] == ["mine"] * 4
    shutil.rmtree(output_directory)
    output_directory.mkdir()
    (output_directory / "lease.json").write_text('{"tenant": "mine"}')
    with pytest.raises(sv.SomvocError, match="something other"):
        categorise_dense(small_collection, output_directory)
