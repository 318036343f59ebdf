"""Edits, additions, similar images, duplicates and exports."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import pandas
import pytest
import xarray
from helpers import (
    categorise_dense,
    get_column_by_path,
    get_table_times,
    get_written_stages,
    hash_files,
    run_somvoc,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import somvoc_dask as sv
from somvoc_dask.images.generate import generate, render_jpeg
from somvoc_dask.operations import insertion


@pytest.fixture
def run(image_directory, output_directory):
    return categorise_dense(image_directory, output_directory, categories=4)


def write_images(directory, image_numbers, class_count=4, seed=0):
    directory.mkdir(exist_ok=True)
    for number in image_numbers:
        (directory / f"{number:07}.jpg").write_bytes(render_jpeg(number, class_count, seed))
    return directory


def get_majority_category(run, class_index):
    category_counts = Counter(
        category
        for path, category in get_column_by_path(run).items()
        if int(path[-11:-4]) % 4 == class_index
    )
    return category_counts.most_common(1)[0][0]


def test_edits_are_exported_and_survive_add_and_refit(
    run, image_directory, output_directory, tmp_path
):
    renamed_category, merged_category, split_category, unedited_category = (
        get_majority_category(run, class_index) for class_index in range(4)
    )
    run_somvoc("edit", output_directory, "rename", renamed_category, "=stars")
    run_somvoc("edit", output_directory, "merge", "=stars", merged_category)
    run_somvoc("edit", output_directory, "split", split_category)
    run_somvoc("edit", output_directory, "move", "0000003.jpg", "--to", renamed_category)
    edited_categories = get_column_by_path(output_directory)
    assert set(edited_categories.values()) == {
        renamed_category,
        split_category,
        unedited_category,
        4,
    }
    assert Counter(edited_categories.values())[renamed_category] == 41
    assert Counter(xarray.open_zarr(output_directory)["name"].values)["=stars"] == 41
    assert run_somvoc("export", output_directory, "--csv", "-").stdout.count(",'=stars,") == 41

    added_directory = write_images(tmp_path / "new", range(100, 108))
    assert (
        sv.open_run(output_directory).predict(added_directory)["name"].tolist().count("=stars") == 4
    )
    previous_times = get_table_times(output_directory)
    assert "Added 8 images" in run_somvoc("add", output_directory, added_directory).stdout
    assert not get_written_stages(output_directory, previous_times) & {
        "extract",
        "codebook",
        "map",
        "projection",
    }
    assert edited_categories.items() <= get_column_by_path(output_directory).items()
    assert sv.open_run(output_directory).stale() == []

    previous_times = get_table_times(output_directory)
    refitted_run = sv.categorise(image_directory, output_directory)
    assert not get_written_stages(output_directory, previous_times) & {
        "extract",
        "codebook",
        "encode",
    }
    assert edited_categories.items() <= get_column_by_path(refitted_run).items()
    assert (refitted_run.info()["names"], refitted_run.info()["images"]) == (
        {renamed_category: "=stars"},
        88,
    )
    assert "=stars" in sv.categorise([], output_directory, categories=5).info()["names"].values()


@settings(max_examples=5)
@given(
    edits=st.lists(
        st.tuples(
            st.sampled_from(["rename", "merge", "split", "move", "move to new"]), st.integers(0, 79)
        ),
        min_size=2,
        max_size=5,
    )
)
def test_undo_restores_every_previous_state(completed_run, tmp_path_factory, edits):
    run = sv.open_run(
        shutil.copytree(completed_run.location, tmp_path_factory.mktemp("undo") / "run")
    )
    paths, states = list(get_column_by_path(run)), []
    for operation, image_index in edits:
        states.append((categories := get_column_by_path(run), run.info()["names"]))
        category = categories[paths[image_index]]
        other_category = next(
            (number for number in categories.values() if number != category), None
        )
        if operation == "rename":
            run.rename(category, f"name {image_index}")
        elif operation == "merge" and other_category is not None:
            run.merge(category, other_category)
        elif operation == "split" and run.info()["sizes"][category] > 4:
            run.split(category)
        else:
            run.move(paths[image_index], other_category if operation == "move" else None)
    for state in reversed(states):
        run.undo()
        assert (get_column_by_path(run), run.info()["names"]) == state


def test_removed_category_number_is_not_reused(run):
    run.split(0)
    run.undo()
    run.merge(0, 3)
    run.move("0000001.jpg", None)
    assert set(run.info()["sizes"]) == {0, 1, 2, 5}


def test_examples_name_categories_and_unapplied_edit_is_reported(
    run, image_directory, output_directory, tmp_path
):
    (tmp_path / "few.csv").write_text("path,label\n0000000.jpg,zero\n0000001.jpg,one\n")
    run_somvoc("edit", output_directory, "name", tmp_path / "few.csv")
    assert sv.open_run(output_directory).info()["names"] == {
        get_majority_category(run, 0): "zero",
        get_majority_category(run, 1): "one",
    }
    shutil.rmtree(image_directory / "kind0001")
    process = run_somvoc("run", "-o", output_directory, "--allow-missing")
    assert "Could not apply this edit: named category" in process.stdout


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("merge 0 9", "no category '9'"),
        ("move 0000001.jpg none.jpg --to 0", "no image in the run"),
        ("split 0 --into 99", "ask for fewer"),
        ("undo", "no edit"),
        (f"apply {__file__}", "not a whole file"),
    ],
)
def test_invalid_edit_is_rejected_without_changing_store(completed_run, edit, message):
    expected_hashes = hash_files(completed_run.location)
    assert message in run_somvoc("edit", completed_run.location, *edit.split(), status=1).stderr
    assert hash_files(completed_run.location) == expected_hashes


def test_interrupted_add_leaves_run_unchanged(run, tmp_path, output_directory, monkeypatch):
    expected = get_column_by_path(run)
    added_directory = write_images(tmp_path / "new", range(100, 104))
    monkeypatch.setattr(insertion, "detect_duplicates", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run.add(added_directory)
    assert get_column_by_path(output_directory) == expected
    monkeypatch.undo()
    assert run.add(added_directory).info()["images"] == 84


def test_add_ignores_known_files_and_single_file_source_can_be_deleted(
    run, image_directory, tmp_path
):
    single_file = write_images(tmp_path / "single", [200, 201]) / "0000200.jpg"
    for source in (
        write_images(image_directory / "inner", [100, 101]),
        image_directory,
        single_file,
        single_file,
    ):
        run.add(source)
    assert (run.info()["images"], run.stale()) == (83, [])
    single_file.unlink()
    assert sv.categorise([], run.location).info()["images"] == 82


def test_add_reports_when_refit_is_due(output_directory, tmp_path):
    generate(tmp_path / "first", 320, 4)
    categorise_dense(tmp_path / "first", output_directory, categories=4)
    process = run_somvoc("add", output_directory, write_images(tmp_path / "same", range(400, 420)))
    assert "refit" not in process.stdout
    process = run_somvoc(
        "add", output_directory, write_images(tmp_path / "other", range(60), 30, 7)
    )
    assert "refit is due" in process.stdout


def test_similar_and_duplicates_find_modified_versions_of_image(
    image_directory, output_directory, tmp_path
):
    original = image_directory / "kind0001/0000001.jpg"
    shutil.copy(original, image_directory / "exact.jpg")
    image = Image.open(original)
    image.resize((96, 96)).save(image_directory / "small.png")
    image.save(image_directory / "rough.jpg", quality=40)
    image.crop((4, 3, 124, 125)).save(image_directory / "cropped.jpg")
    run = categorise_dense(image_directory, output_directory, categories=4)
    duplicate_rows = list(
        csv.DictReader(run_somvoc("duplicates", output_directory).stdout.splitlines())
    )
    assert [row["path"].split("/")[-1] for row in duplicate_rows] == [
        "0000001.jpg",
        "exact.jpg",
        "rough.jpg",
        "cropped.jpg",
        "small.png",
    ]
    assert set(run.similar("exact.jpg", 4).path) == {row["path"] for row in duplicate_rows} - {
        str(image_directory / "exact.jpg")
    }
    query_file = write_images(tmp_path / "new", [102]) / "0000102.jpg"
    expected_category = get_column_by_path(run)[str(image_directory / "kind0002/0000002.jpg")]
    categories = run.similar(query_file, 10).category.tolist()
    assert categories[:9] == [expected_category] * 9
    image.save(tmp_path / "late.png")
    assert len(run.add(tmp_path / "late.png").duplicates()) == 6


@pytest.mark.parametrize("image_count", [80, 160])
def test_ten_nearest_images_share_the_class_of_the_query(image_count, tmp_path, output_directory):
    generate(tmp_path / "images", image_count, 4)
    run = categorise_dense(tmp_path / "images", output_directory, categories=4)
    query_file = write_images(tmp_path / "new", [image_count + 22]) / f"{image_count + 22:07}.jpg"
    assert {Path(path).parent.name for path in run.similar(query_file, 10).path} == {"kind0002"}


def test_parquet_and_directory_exports_preserve_images_and_sanitise_names(
    image_directory, output_directory, tmp_path
):
    (image_directory / "0000000.JPG").write_bytes(render_jpeg(400, 4))
    (image_directory / "no ending").write_bytes(render_jpeg(404, 4))
    run = categorise_dense(image_directory, output_directory, categories=4)
    expected_hashes = hash_files(image_directory)
    for number, name in enumerate(["../../up", "a/b", "a:b", "3"]):
        run.rename(number, name)
    run.to_parquet(tmp_path / "table.parquet")
    table = pandas.read_parquet(tmp_path / "table.parquet")
    assert dict(zip(table.path, table.category, strict=True)) == get_column_by_path(run)
    for link_options in ([], ["--links"]):
        run_somvoc(
            "export",
            output_directory,
            "--folders",
            target := tmp_path / f"sorted{len(link_options)}",
            *link_options,
        )
        assert {directory.name for directory in target.iterdir()} == {"_.._up", "a_b", "a_b~2", "3"}
        assert sorted(hash_files(target).values()) == sorted(expected_hashes.values())
        assert all(
            file.suffix and file.is_symlink() == bool(link_options) for file in hash_files(target)
        )
    assert "exists" in run_somvoc("export", output_directory, "--folders", target, status=1).stderr
    process = run_somvoc(
        "export", output_directory, "--folders", image_directory / "sorted", status=1
    )
    assert "inside" in process.stderr
    assert hash_files(image_directory) == expected_hashes
    (image_directory / "no ending").unlink()
    run_somvoc("export", output_directory, "--folders", tmp_path / "half", status=1)
    assert not list(tmp_path.glob("*half*")) + list(tmp_path.glob("*.partial"))
