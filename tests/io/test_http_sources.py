"""Sources on an HTTP server that fails."""

import shutil
import tarfile
from collections import Counter

import pytest
from helpers import categorise_dense
from servers import serve_http

import somvoc_dask as sv
from somvoc_dask.io import filesystem, http_filesystem
from somvoc_dask.io.file_reading import FileReference, iterate_file_contents
from somvoc_dask.io.http_filesystem import StrictHttpFileSystem
from somvoc_dask.io.paths import join_source_path
from somvoc_dask.io.source_listing import list_source, list_sources

CONTENTS = {"a/0.jpg": b"zero", "a/1.jpg": b"one", "b c/é#.jpg": b"two"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "RETRY_DELAYS_SECONDS", (0,) * 4)
    for name, content in CONTENTS.items():
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).write_bytes(content)
    for archive_format in ("zip", "tar", "gztar"):
        shutil.make_archive(tmp_path / "images", archive_format, tmp_path / "images")
    with serve_http(tmp_path) as server:
        paths = "a/0.jpg", "a/1.jpg", "b%20c/%C3%A9%23.jpg"
        (tmp_path / "list.txt").write_text("".join(f"images/{path}\n" for path in paths))
        yield server


def read_source(source):
    files = [
        FileReference(join_source_path(source, name), *metadata)
        for name, metadata in list_source(source).files.items()
    ]
    return sorted(iterate_file_contents(files))


SOURCES = ["images", "list.txt", "images.zip", "images.tar", "images.tar.gz"]


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("supports_ranges", [True, False])
def test_transient_failures_are_retried(server, name, supports_ranges):
    request_counts = Counter()

    def fail_first_two_attempts(request):
        request_counts[key := (request.command, request.path, request.headers["Range"])] += 1
        return {1: 503, 2: 429}.get(request_counts[key])

    server.get_fault, server.supports_ranges = fail_first_two_attempts, supports_ranges
    assert read_source(f"{server.url}/{name}") == sorted(CONTENTS.values())


@pytest.mark.parametrize("fault", [429, 500, 503, "reset"])
@pytest.mark.parametrize(
    ("name", "failing_path"),
    [
        ("images", "/a/"),
        ("images", "/1.jpg"),
        ("list.txt", "/1.jpg"),
        *zip(SOURCES, SOURCES, strict=True),
    ],
)
def test_persistent_failure_stops_the_listing(server, name, failing_path, fault):
    server.get_fault = lambda request: request.path.endswith(failing_path) and fault
    source = f"{server.url}/{name}"
    with pytest.raises(sv.SomvocError, match=f"cannot reach .*{failing_path}"):
        list_sources([source], {source})


def test_timeout_stops_the_listing(server, monkeypatch):
    monkeypatch.setattr(http_filesystem, "_SOCKET_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(StrictHttpFileSystem, "cachable", False)
    server.get_fault = lambda request: "timeout"
    with pytest.raises(sv.SomvocError, match=r"cannot reach .*Timeout"):
        list_source(f"{server.url}/images")


@pytest.mark.parametrize("name", SOURCES[2:])
def test_failed_block_read_is_not_archive_damage(server, name):
    server.get_fault = lambda request: request.headers["Range"] not in (None, "bytes=0-0") and 503
    with pytest.raises(sv.SomvocError, match=r"cannot reach .*HTTP 503"):
        list_source(f"{server.url}/{name}")


@pytest.mark.parametrize(("status", "is_failed"), [(404, 0), (410, 0), (401, 1), (403, 1)])
@pytest.mark.parametrize(
    ("name", "path"), [("images", "a/1.jpg"), ("images", "a/"), ("list.txt", "a/1.jpg")]
)
def test_only_404_and_410_mean_absent(server, name, path, status, is_failed):
    server.get_fault = lambda request: request.path.endswith(path) and status
    listing = list_source(f"{server.url}/{name}")
    [(unreachable_name, reason)] = listing.unreachable.items()
    assert unreachable_name.endswith(path)
    assert f"HTTP {status}" in reason
    assert listing.failed_names == ({unreachable_name} if is_failed else set())
    assert listing.change_times == {}


@pytest.mark.parametrize("methods", [("GET",), ("GET", "HEAD")])
def test_run_skips_a_forbidden_url(server, image_directory, tmp_path, output_directory, methods):
    urls = [
        f"{server.url}/{path.relative_to(tmp_path)}"
        for path in sorted(image_directory.rglob("*.jpg"))
    ]
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    server.get_fault = lambda request: (
        request.command in methods and server.url + request.path == urls[3] and 403
    )
    info = categorise_dense(tmp_path / "urls.txt", output_directory, categories=4).info()
    assert info["images"] == 79
    assert info["skipped"] == [{"path": urls[3], "reason": "cannot be read: HTTP 403 Forbidden"}]


def test_large_archive_needs_range_support(server, monkeypatch):
    monkeypatch.setattr(filesystem, "_MAX_BUFFERED_BYTES", tarfile.BLOCKSIZE)
    server.supports_ranges = False
    with pytest.raises(sv.SomvocError, match="ignores Range"):
        list_source(f"{server.url}/images.tar")
