import os
import shutil

import numpy as np
import pytest
from helpers import categorise_dense, hash_files, run_somvoc
from PIL import Image

import somvoc_dask as sv


def test_run_skips_invalid_files_without_shifting_rows(image_directory, output_directory):
    valid_jpeg = (image_directory / "kind0000/0000000.jpg").read_bytes()
    invalid_files = {
        "a.jpg": b"",
        "kind0001/b.jpg": valid_jpeg[: len(valid_jpeg) // 2],
        "z.png": b"words",
    }
    for name, content in invalid_files.items():
        (image_directory / name).write_bytes(content)
    (image_directory / "notes.txt").write_text("a sidecar")
    os.mkfifo(image_directory / "pipe.jpg")
    (image_directory / "loop").symlink_to(image_directory)
    expected_hashes = hash_files(image_directory)
    run_output = run_somvoc(
        "run", image_directory, "-o", output_directory, "--features", "dense", "--categories", 4
    ).stdout
    assert "Skipped 3 files" in run_output
    assert "2 other files" in run_output
    info_output = run_somvoc("info", output_directory).stdout
    for line in ("a.jpg: empty file", "b.jpg: damaged or truncated", "z.png: not an image"):
        assert line in info_output
    assert sv.open_run(output_directory).evaluate()["accuracy"] == 100
    assert hash_files(image_directory) == expected_hashes


def test_blank_and_tiny_images_do_not_affect_accuracy(image_directory, output_directory):
    for name, size in [("blank.png", (99, 99)), ("dot.png", (1, 1)), ("strip.png", (4000, 2))]:
        Image.new("RGB", size, "white").save(image_directory / name)
    dataset = categorise_dense(image_directory, output_directory, categories=5).dataset
    assert np.isfinite(dataset["map"]).all()
    assert sv.open_run(output_directory).evaluate()["accuracy"] == 100


def test_store_inside_source_is_excluded_from_input(image_directory):
    store_directory = image_directory / "run.somvoc"
    categorise_dense(image_directory, store_directory)
    shutil.copy(image_directory / "kind0000/0000000.jpg", store_directory / "stray.jpg")
    info = categorise_dense(image_directory, store_directory).info()
    assert (info["images"], info["skipped"], info["ignored"]) == (80, [], 0)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run missing -o new", 1, "check the path"),
        ("run empty -o new", 1, "holds no images"),
        ("run photos -o new --categories 81", 1, "--categories 80 or fewer"),
        ("run photos -o photos", 1, "holds something other"),
        ("run photos -o photos/kind0000/0000000.jpg", 1, "holds something other"),
        ("run photos -o new --categories 0", 2, "at least 1"),
        ("run photos -o new --map 5", 2, "such as 20x30"),
        ("run photos -o new --workers many", 2, "whole number"),
        ("run -o new", 2, "name a directory"),
        ("info new", 1, "no run"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(
    image_directory, tmp_path, arguments, status, message
):
    (tmp_path / "empty").mkdir()
    expected_hashes = hash_files(tmp_path)
    [line] = run_somvoc(*arguments.split(), status=status, cwd=tmp_path).stderr.splitlines()
    assert message in line
    assert hash_files(tmp_path) == expected_hashes
    assert not (tmp_path / "new").exists()


def test_run_succeeds_after_valid_image_joins_invalid_files(
    small_collection, output_directory, tmp_path
):
    source = tmp_path / "source"
    source.mkdir()
    (source / "a.jpg").write_bytes(b"")
    with pytest.raises(sv.SomvocError, match="empty file"):
        categorise_dense(source, output_directory)
    shutil.copy(small_collection / "kind0000/0000000.jpg", source)
    assert categorise_dense(source, output_directory).info()["images"] == 1


def test_category_count_can_equal_image_count(small_collection, output_directory):
    assert set(
        categorise_dense(small_collection, output_directory, categories=80).info()["sizes"].values()
    ) == {1}
