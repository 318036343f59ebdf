"""Listing directories and path lists, and the errors for sources without images."""

import os
import shutil
import unicodedata
import zipfile

import fsspec
import pandas
import pytest
import zarr
from servers import serve_http

import somvoc_dask as sv
from somvoc_dask.io.source_listing import list_source, list_sources
from somvoc_dask.io.tabular import read_columns
from somvoc_dask.operations.image_lookup import ImageFinder
from somvoc_dask.operations.labelling import read_label_file
from somvoc_dask.storage.lease import Lease
from somvoc_dask.storage.tables import TableStore


def write_files(directory, *names, content=b"{}"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


@pytest.mark.parametrize("protocol", ["local", "memory", "http"])
def test_only_real_stores_and_reports_are_excluded(completed_run, tmp_path, protocol):
    expected = set()
    for index, marker in enumerate(["lease.json", "zarr.json", "somvoc.js", "tables/oak-1.txt"]):
        for directory, content in [(f"json{index}", b'{"host": 1}'), (f"empty{index}", b"")]:
            write_files(tmp_path / directory, marker, "0.jpg", content=content)
            expected.add(f"{directory}/0.jpg")
    for name in ("intact", "emptied", "lost"):
        shutil.copytree(completed_run.location, tmp_path / name)
    (tmp_path / "emptied/zarr.json").write_bytes(b"")
    (tmp_path / "lost/zarr.json").unlink()
    shutil.copytree(tmp_path / "intact/report", tmp_path / "report")
    for zarr_format in (2, 3):
        zarr.ones(4, store=tmp_path / f"array{zarr_format}", zarr_format=zarr_format)[:] = 2
    write_files(tmp_path, "starting/lease.json", "starting/0.partial", content=b"")
    write_files(tmp_path, "leased/0.partial")
    with Lease(TableStore.from_location(tmp_path / "leased")), serve_http(tmp_path) as server:
        source = {"local": str(tmp_path), "memory": f"memory://{tmp_path.name}", "http": server.url}
        if protocol == "memory":
            fsspec.filesystem("memory").put(str(tmp_path), source[protocol], recursive=True)
        listing = list_source(source[protocol])
    assert {name for name in listing.files if not name.endswith("somvoc.js")} == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0.DNG", "a/1.dng", "2.nef", "2.xmp"], r"only 3 camera raw files \(.dng, .nef\).*JPEG"),
        (["0.mp4"], r"only 1 video \(.mp4\).*frames"),
        (["0.pdf", "1.pdf"], r"only 2 documents \(.pdf\)"),
        (["0.zip", "1.tar.gz"], r"only 2 archives \(.zip, .gz\).*as a source"),
    ],
)
def test_source_without_images_names_its_contents(tmp_path, names, message):
    write_files(tmp_path / "files", *names)
    with zipfile.ZipFile(tmp_path / "files.zip", "w") as zip_file:
        for name in names:
            zip_file.writestr(name, b"")
    for source in ("files", "files.zip"):
        with pytest.raises(sv.SomvocError, match=message):
            list_source(str(tmp_path / source))


def test_optional_sources_may_be_absent_or_empty(tmp_path):
    sources = [str(tmp_path), str(tmp_path / "absent"), str(tmp_path / "absent/a.tar")]
    assert [listing.files for listing in list_sources(sources, sources)] == [{}, {}, {}]
    with pytest.raises(sv.SomvocError, match="cannot read"):
        list_sources(sources, sources[:2])


def test_failed_names_exclude_absent_ones(tmp_path, monkeypatch):
    write_files(tmp_path, "0.jpg", "locked/1.jpg")
    (tmp_path / "dangling.jpg").symlink_to("absent.jpg")
    scandir = os.scandir

    def scandir_with_permission_error(path):
        if str(path).endswith("locked/"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_permission_error)
    listing = list_source(str(tmp_path))
    assert (set(listing.unreachable), listing.failed_names) == (
        {"dangling.jpg", "locked/"},
        {"locked/"},
    )
    assert listing.change_times == {"0.jpg": (tmp_path / "0.jpg").stat().st_ctime_ns}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_listed_paths_match_any_unicode_form_and_space(tmp_path, form):
    names = ["caf\u00e9/e\u0301.jpg", "1.00\u202fPM.jpg", "a b.jpg"]
    write_files(tmp_path, *names)
    with zipfile.ZipFile(tmp_path / "\u00e9.zip", "w") as zip_file:
        zip_file.writestr("e\u0301.jpg", b"")
    text = "café/é.jpg\n1.00 PM.jpg\na\u00a0b.jpg\né.zip!/é.jpg\n"
    (tmp_path / "list.txt").write_text(unicodedata.normalize(form, text))
    expected = {f"{tmp_path}/{name}" for name in [*names, "\u00e9.zip!/e\u0301.jpg"]}
    assert set(list_source(str(tmp_path / "list.txt")).files) == expected


def test_unicode_spaces_make_no_new_label(tmp_path):
    names = ["a b.jpg", "a\u00a0b.jpg", "c\u202fd.jpg", "e.jpg"]
    rows = "a b.jpg,sea lion", "a\u00a0b.jpg,sea\u00a0lion", "c d.jpg,sea \u3000lion\u200b"
    (tmp_path / "labels.csv").write_text("\n".join(["path,label\u00a0", *rows]))
    finder = ImageFinder([f"/images/{name}" for name in names], names)
    assert read_label_file(finder, tmp_path / "labels.csv") == dict.fromkeys(range(3), "sea lion")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"PK\x03\x04\x14\x00\xff", "spreadsheet workbook"),
        ("a.ods", b"PK\x03\x04\x14\x00", "spreadsheet workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Excel workbook"),
        ("a.txt", "path\tlabel\n".encode("utf-16"), "is UTF-16 text"),
        ("a.csv", "path,label\n".encode("utf-16-le"), "UTF-16 or binary"),
    ],
)
def test_unsupported_table_format_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sv.SomvocError, match=f"{message}.*CSV UTF-8"):
        list_source(str(tmp_path / name))
    with pytest.raises(sv.SomvocError, match=f"{message}.*CSV UTF-8"):
        read_label_file(ImageFinder([], []), tmp_path / name)


def test_read_columns_decodes_text_bytes_and_rejects_binary_parquet_cells():
    image = bytes(range(256)) * 1000
    frame = pandas.DataFrame({"image": image, "Path": ["é.jpg".encode(), None], "label": 3})
    assert read_columns("a", frame.to_parquet(), ("path", "label")) == [["é.jpg", "3"]]
    with pytest.raises(sv.SomvocError, match=r"bytes value .* in the column image"):
        read_columns("a", frame.to_parquet(), ("image",))
