"""Special characters in paths, system files, and directories that change or cannot be read."""

import csv
import io
import os
import shutil

import pandas
from helpers import categorise_dense, get_column_by_path, hash_files, run_somvoc

import somvoc_dask as sv
from somvoc_dask.images.generate import render_jpeg
from somvoc_dask.pipeline import runner

UNUSUAL_NAMES = [
    'a, "b" [c]*.jpg',
    "é😀\n.jpg",
    "cr\r.JPG",
    os.fsdecode(b"caf\xe9.jpg"),
    "=1+1",
    "a::b#%20?",
]


def read_csv_output(*arguments):
    """Run a command and parse its standard output as CSV, without newline translation."""
    stdout = run_somvoc(*arguments, text=False).stdout.decode()
    return list(csv.DictReader(io.StringIO(stdout, newline="")))


def test_every_command_accepts_unusual_file_names(image_directory, tmp_path, page):
    image_directory = image_directory.rename(tmp_path / os.fsdecode(b"my [ph\xf6tos]"))
    output_directory, added_directory = tmp_path / os.fsdecode(b"r\xfcn [1]"), tmp_path / "more"
    for name_index, name in enumerate(UNUSUAL_NAMES):
        for directory_index, directory in enumerate(
            (image_directory / "kind0000", image_directory / "kind0001", added_directory)
        ):
            directory.mkdir(exist_ok=True)
            (directory / name).write_bytes(
                render_jpeg(100 + 4 * name_index + directory_index % 2, 4)
            )
    strict_encoding_options = {
        "errors": "replace",
        "env": os.environ | {"PYTHONIOENCODING": "utf-8:strict"},
    }
    run_somvoc(
        "run",
        image_directory,
        "-o",
        output_directory,
        "--features",
        "dense",
        "--categories",
        4,
        **strict_encoding_options,
    )
    run_somvoc("info", output_directory, **strict_encoding_options)
    assert "100.0" in run_somvoc("evaluate", output_directory).stdout
    predicted_rows = read_csv_output("predict", output_directory, added_directory)
    run_somvoc("add", output_directory, added_directory)
    exported_rows = read_csv_output("export", output_directory, "--csv", "-")
    paths = [row["path"] for row in exported_rows]
    assert len(set(paths)) == 80 + 3 * len(UNUSUAL_NAMES)
    assert {row["path"] for row in predicted_rows} < set(paths)
    assert str(added_directory / UNUSUAL_NAMES[1]) in paths
    assert (added_directory / UNUSUAL_NAMES[3]).as_uri() in paths
    assert len(read_csv_output("duplicates", output_directory)) >= 2 * len(UNUSUAL_NAMES)
    assert (
        read_csv_output("similar", output_directory, added_directory / UNUSUAL_NAMES[3])[0]["path"]
        == (image_directory / "kind0000" / UNUSUAL_NAMES[3]).as_uri()
    )
    run_somvoc(
        "edit",
        output_directory,
        "move",
        *(added_directory / name for name in UNUSUAL_NAMES),
        "--new",
    )

    run = sv.open_run(output_directory)
    assert (run.stale(), run.info()["sizes"][4]) == ([], 2 * len(UNUSUAL_NAMES))
    run.to_parquet(tmp_path / "a.parquet")
    assert pandas.read_parquet(tmp_path / "a.parquet").path.tolist() == paths
    run.to_csv(tmp_path / "a.csv")
    assert categorise_dense(tmp_path / "a.csv", tmp_path / "again").info()["images"] == len(paths)
    run.to_folders(tmp_path / "sorted")
    assert len(hash_files(tmp_path / "sorted")) == len(paths)
    page.goto(run.report(tmp_path / "copy").as_uri())
    page.get_by_role("searchbox").fill("😀")
    page.get_by_text("3 images").first.wait_for()


def test_system_files_are_counted_separately_from_invalid_images(image_directory, output_directory):
    (image_directory / "@eaDir").mkdir()
    for name in ("._a.jpg", ".DS_Store", "Thumbs.db", "a.xmp", "a.MOV", "a.CR2", "@eaDir/a.jpg"):
        (image_directory / name).write_bytes(render_jpeg(0, 4))
    (image_directory / "dangling.jpg").symlink_to("nowhere")
    info = categorise_dense(image_directory, output_directory).info()
    assert (info["images"], info["ignored"], len(info["skipped"])) == (80, 7, 1)


def test_unreadable_directory_is_reported_and_keeps_its_images(
    image_directory, output_directory, monkeypatch
):
    expected = get_column_by_path(categorise_dense(image_directory, output_directory))
    scandir = os.scandir

    # The error is simulated: in a container the tests run as root, which bypasses permissions.
    def scandir_with_permission_error(directory):
        if "kind0002" in str(directory):
            raise PermissionError(13, "Permission denied")
        return scandir(directory)

    monkeypatch.setattr(os, "scandir", scandir_with_permission_error)
    run = categorise_dense(image_directory, output_directory)
    assert get_column_by_path(run) == expected
    assert [entry["path"] for entry in run.info()["skipped"]] == [f"{image_directory}/kind0002/"]


def test_files_deleted_during_run_are_skipped_until_restored(
    image_directory, output_directory, small_collection, monkeypatch
):
    run_workflow = runner.run_workflow
    with monkeypatch.context() as patched:
        patched.setattr(
            runner,
            "run_workflow",
            lambda *arguments: (
                shutil.rmtree(image_directory / "kind0002") or run_workflow(*arguments)
            ),
        )
        assert len(categorise_dense(image_directory, output_directory).info()["skipped"]) == 20
    shutil.copytree(small_collection / "kind0002", image_directory / "kind0002")
    assert categorise_dense(image_directory, output_directory).evaluate()["accuracy"] == 100
