"""A rerun distinguishes temporarily unavailable images from deleted images."""

import os
import shutil

import pytest
from helpers import (
    categorise_dense,
    get_assignments,
    get_column_by_path,
    hash_files,
    name_every_category,
    run_somvoc,
)

import somvoc_dask as sv
from somvoc_dask.errors import InfeasibleRequestError
from somvoc_dask.images.generate import render_jpeg
from somvoc_dask.io import file_reading
from somvoc_dask.io.file_reading import _convert_read_error, _read_local_file
from somvoc_dask.pipeline.indexing.missing_images import check_missing_images

REMAINING_PATHS = [f"/p/a/{number}.jpg" for number in range(30)] + ["/p/b/c/0.jpg"]


@pytest.mark.parametrize(
    "missing_paths", [[], ["/p/a/x.jpg", "/p/a/y.jpg", "/p/a/z.jpg"], ["/p/b/x.jpg"], ["/p/x.jpg"]]
)
def test_few_scattered_deletions_are_accepted(missing_paths):
    assert check_missing_images(missing_paths, REMAINING_PATHS, 34, {"/p"}) is None


@pytest.mark.parametrize(
    ("missing_paths", "message"),
    [
        (["/p/d/e/x.jpg"], "/p/d holds no images"),
        (["/p/s.tar!/x.jpg"], "/p/s.tar holds no images"),
        (["s3://bucket/q/x.jpg"], "s3://bucket/q holds no images"),
        ([f"/p/a/x{number}.jpg" for number in range(7)], "7 of 34 .*x0.jpg.* and 2 more"),
    ],
)
def test_missing_directory_or_over_ten_percent_is_rejected(missing_paths, message):
    with pytest.raises(InfeasibleRequestError, match=message):
        check_missing_images(missing_paths, REMAINING_PATHS, 34, {"/p", "s3://bucket/q"})


@pytest.mark.parametrize("replacement", ["empty directory", "dangling link", "empty files"])
def test_unavailable_directory_stops_run(image_directory, output_directory, tmp_path, replacement):
    run = name_every_category(categorise_dense(image_directory, output_directory))
    run.merge(0, 1)
    expected, directory = get_assignments(run), image_directory / "kind0002"
    backup = directory.rename(tmp_path / "backup")
    if replacement == "dangling link":
        directory.symlink_to(tmp_path / "unmounted")
    else:
        directory.mkdir()
    for file in backup.iterdir() if replacement == "empty files" else []:
        (directory / file.name).touch()
    with pytest.raises(sv.SomvocError, match=f"20 of 80 .*{directory} .*--allow-missing"):
        sv.categorise([], output_directory)
    assert get_assignments(output_directory) == expected
    directory.unlink() if directory.is_symlink() else shutil.rmtree(directory)
    backup.rename(directory)
    assert get_assignments(sv.categorise([], output_directory)) == expected


def test_allow_missing_removes_images_and_reports_count(
    image_directory, output_directory, tmp_path
):
    (added := tmp_path / "added").mkdir()
    (added / "a.jpg").write_bytes(render_jpeg(100, 4))
    categorise_dense(image_directory, output_directory).add(added)
    shutil.rmtree(added)
    shutil.rmtree(image_directory / "kind0002")
    assert "21 of 81" in run_somvoc("run", "-o", output_directory, status=1).stderr
    process = run_somvoc("run", "-o", output_directory, "--allow-missing")
    assert "Removed 21 images" in process.stdout
    run = sv.categorise([], output_directory)
    assert (run.info()["images"], run.info()["removed"], run.stale()) == (60, 0, [])


def test_moved_files_keep_their_rows(image_directory, output_directory, extraction_count):
    expected = get_assignments(
        name_every_category(categorise_dense(image_directory, output_directory, categories=4))
    )
    (image_directory / "kind0002").rename(image_directory / "renamed")
    run = sv.categorise([], output_directory)
    assert get_assignments(run) == expected
    assert (extraction_count(), run.info()["removed"], run.stale()) == (80, 0, [])
    assert all(map(os.path.exists, get_column_by_path(run)))


def test_deleted_directory_of_exact_duplicates_is_not_missing(image_directory, output_directory):
    shutil.copytree(image_directory / "kind0001", image_directory / "copies")
    categorise_dense(image_directory, output_directory)
    shutil.rmtree(image_directory / "copies")
    assert sv.categorise([], output_directory).info()["removed"] == 20


def test_read_failures_during_new_extraction_stop_run(
    image_directory, output_directory, monkeypatch
):
    categorise_dense(image_directory, output_directory, categories=4)
    read_error = _convert_read_error(OSError(5, "Input/output error"))

    def read_with_failures(file):
        return read_error if "kind0002" in file.path else _read_local_file(file)

    with monkeypatch.context() as patch:
        patch.setattr(file_reading, "_read_local_file", read_with_failures)
        with pytest.raises(sv.SomvocError, match="kind0002 holds no images"):
            sv.categorise([], output_directory, seed=1)
    assert sv.categorise([], output_directory, seed=1).info()["images"] == 80


def test_replacement_with_same_size_and_mtime_is_detected(
    image_directory, output_directory, tmp_path
):
    (file := image_directory / "a.jpg").write_bytes(render_jpeg(500, 4).ljust(20_000, b"\0"))
    categorise_dense(image_directory, output_directory, categories=4)
    file_stat = file.stat()
    file.write_bytes(render_jpeg(501, 4).ljust(20_000, b"\0"))
    os.utime(file, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    run = sv.categorise([], output_directory)
    assert (
        get_column_by_path(run)[str(file)]
        == get_column_by_path(run)[str(image_directory / "kind0001/0000001.jpg")]
    )
    run.to_folders(tmp_path / "sorted")
    assert sorted(hash_files(tmp_path / "sorted").values()) == sorted(
        hash_files(image_directory).values()
    )
