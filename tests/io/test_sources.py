"""Archives, lists and object stores."""

import csv
import io
import json
import os
import shutil
import tarfile
import zipfile

import pandas
import pytest
from helpers import (
    categorise_dense,
    get_column_by_path,
    hash_files,
    run_somvoc,
    start_cluster,
)
from servers import S3_CREDENTIALS, serve_s3

import somvoc_dask as sv
from somvoc_dask.images.generate import render_jpeg
from somvoc_dask.io import archives, filesystem
from somvoc_dask.io.filesystem import call_with_retries

DENSE_OPTIONS = "--features", "dense", "--categories", 4


def write_archive(directory, archive, class_pattern="*"):
    files = sorted(directory.glob(f"{class_pattern}/*.jpg"), key=lambda file: file.name)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
            for file in files:
                writer.write(file, file.relative_to(directory))
            writer.writestr("__MACOSX/x/y.jpg", "system file")
    else:
        with tarfile.open(archive, "w:gz" if archive.suffix == ".gz" else "w") as writer:
            for file in files:
                writer.add(file, file.relative_to(directory))
                writer.addfile(tarfile.TarInfo(f"{file.stem}.cls"), io.BytesIO())
    return archive


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_archive_source_supports_every_command(small_collection, output_directory, tmp_path, name):
    run = categorise_dense(
        write_archive(small_collection, tmp_path / name), output_directory, categories=4
    )
    member = f"{tmp_path / name}!/kind0001/0000001.jpg"
    assert (run.evaluate()["accuracy"], run.info()["skipped"], run.stale()) == (100, [], [])
    assert run.predict(member).category.tolist() == [get_column_by_path(run)[member]]
    assert set(run.similar(member, 5).category) == {get_column_by_path(run)[member]}
    run.to_folders(tmp_path / "sorted")
    assert sorted(hash_files(tmp_path / "sorted").values()) == sorted(
        hash_files(small_collection).values()
    )


def test_rerun_rescans_only_the_rewritten_tar_shard(
    image_directory, output_directory, tmp_path, monkeypatch, extraction_count
):
    (shards := tmp_path / "shards").mkdir()
    for class_index in range(4):
        write_archive(image_directory, shards / f"{class_index:02}.tar", f"kind000{class_index}")
    assert categorise_dense(shards / "{00..03}.tar", tmp_path / "range").info()["images"] == 80
    categorise_dense(shards, output_directory, categories=4)
    (image_directory / "kind0000/0000000.jpg").unlink()
    write_archive(image_directory, shards / "00.tar", "kind0000")
    assert sv.open_run(output_directory).stale()
    previous_extraction_count, scanned_paths = extraction_count(), []
    iterate_members = archives._iterate_tar_members
    monkeypatch.setattr(
        archives,
        "_iterate_tar_members",
        lambda path: scanned_paths.append(path) or iterate_members(path),
    )
    sv.categorise([], output_directory).to_folders(tmp_path / "sorted")
    assert scanned_paths == [str(shards / "00.tar")]
    assert extraction_count() == previous_extraction_count == 2 * 80
    assert len(hash_files(tmp_path / "sorted")) == 79


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_truncated_archive_is_reported_as_skipped(
    small_collection, output_directory, tmp_path, name
):
    archive = write_archive(small_collection, tmp_path / name)
    os.truncate(archive, archive.stat().st_size // 2)
    info = categorise_dense(archive, output_directory).info()
    assert 30 < info["images"] < 50
    assert any("truncated archive" in skipped_file["reason"] for skipped_file in info["skipped"])


def test_path_lists_give_the_same_categories_as_the_directory(
    image_directory, completed_run, tmp_path
):
    paths = [str(file.relative_to(tmp_path)) for file in sorted(image_directory.rglob("*.jpg"))]
    paths.append("photos/missing.jpg")
    (tmp_path / "a.txt").write_text(" \r\n".join(paths).replace("/", "\\"), encoding="utf-8-sig")
    (tmp_path / "a.csv").write_text(
        "Images\n\nid;Path\n" + "".join(f"1;{path}\n" for path in paths)
    )
    pandas.DataFrame({"path": paths}).to_parquet(tmp_path / "a.parquet")
    for suffix in ("txt", "csv", "parquet"):
        run = categorise_dense(tmp_path / f"a.{suffix}", tmp_path / suffix, categories=4)
        assert list(get_column_by_path(run).values()) == list(
            get_column_by_path(completed_run).values()
        )
        assert [skipped_file["path"] for skipped_file in run.info()["skipped"]] == [
            str(image_directory / "missing.jpg")
        ]


def test_url_with_password_is_rejected_without_printing_it(output_directory):
    stderr = run_somvoc("run", "s3://me:hunter2@bucket/x", "-o", output_directory, status=2).stderr
    assert "environment" in stderr
    assert "hunter2" not in stderr


def test_call_with_retries_retries_transient_errors_and_raises_on_persistent_ones(monkeypatch):
    monkeypatch.setattr(filesystem, "RETRY_DELAYS_SECONDS", (0, 0))
    outcomes = [ConnectionResetError(), TimeoutError(), "content", *[ConnectionResetError()] * 3]

    def return_next_outcome():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    assert call_with_retries(return_next_outcome, "resource") == "content"
    with pytest.raises(sv.SomvocError, match="cannot reach resource"):
        call_with_retries(return_next_outcome, "resource")


@pytest.fixture(scope="module")
def s3(tmp_path_factory, small_collection):
    if not (executable := shutil.which("weed")):
        pytest.skip("SeaweedFS is not installed")
    with serve_s3(executable, directory := tmp_path_factory.mktemp("s3")) as (
        environment,
        s3_filesystem,
    ):
        s3_filesystem.put(str(small_collection), "bucket/loose [1]", recursive=True)
        for name in ("a.tar", "a.zip"):
            s3_filesystem.put_file(
                str(write_archive(small_collection, directory / name)), f"bucket/{name}"
            )
        yield os.environ | environment, s3_filesystem


def export_categories(store, env):
    rows = csv.DictReader(run_somvoc("export", store, "--csv", "-", env=env).stdout.splitlines())
    return [int(row["category"]) for row in rows]


def test_cluster_run_supports_source_and_store_in_s3(s3, completed_run, tmp_path):
    (env, s3_filesystem), store = s3, "s3://bucket/loose [1]/run.somvoc"
    with start_cluster(tmp_path, env) as client:
        cluster_options = "--scheduler", client.scheduler.address
        completed_process = run_somvoc(
            "run", "s3://bucket/loose [1]", "-o", store, *DENSE_OPTIONS, *cluster_options, env=env
        )
    assert export_categories(store, env) == list(get_column_by_path(completed_run).values())
    # More than one page of a listing.
    s3_filesystem.pipe({f"bucket/loose [1]/a/{index}.json": b"{}" for index in range(1100)})
    s3_filesystem.pipe_file("bucket/loose [1]/z*.jpg", render_jpeg(100, 4))
    run_somvoc("edit", store, "rename", 0, "first", env=env)
    run_somvoc("run", "-o", store, env=env)
    info = json.loads(run_somvoc("info", store, "--json", env=env).stdout)
    assert (info["images"], info["ignored"], info["stale"]) == (81, 1100, [])
    run_somvoc("report", store, "--to", tmp_path / "copy", env=env)
    assert b"first" in (tmp_path / "copy/run.js").read_bytes()
    stored = (
        b"".join(map(s3_filesystem.cat_file, s3_filesystem.find(store)))
        + completed_process.stderr.encode()
    )
    assert not any(secret.encode() in stored for secret in S3_CREDENTIALS.values())


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_archive_in_s3_is_categorised(s3, output_directory, name):
    run_somvoc("run", f"s3://bucket/{name}", "-o", output_directory, *DENSE_OPTIONS, env=s3[0])
    assert sv.open_run(output_directory).evaluate()["accuracy"] == 100


def test_error_names_the_worker_that_cannot_reach_s3(
    s3, small_collection, output_directory, tmp_path
):
    env, invalid_env = s3[0], s3[0] | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert (
        "credentials"
        in run_somvoc(
            "run",
            "s3://bucket/a.tar",
            "-o",
            output_directory,
            *DENSE_OPTIONS,
            env=invalid_env,
            status=1,
        ).stderr
    )
    with start_cluster(tmp_path, invalid_env) as client:
        cluster_options = *DENSE_OPTIONS, "--scheduler", client.scheduler.address
        for source, store, unreachable_role in [
            ("s3://bucket/a.tar", output_directory, "source"),
            (small_collection, "s3://bucket/x", "store"),
        ]:
            stderr = run_somvoc(
                "run", source, "-o", store, *cluster_options, env=env, status=1
            ).stderr
            assert "on worker" in stderr
            assert f"cannot see the {unreachable_role}" in stderr
