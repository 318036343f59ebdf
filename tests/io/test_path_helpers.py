"""Joining, splitting, resolving and escaping paths."""

import pytest

from somvoc_dask.io.archives import split_archive_path
from somvoc_dask.io.paths import (
    escape_path,
    format_path,
    join_source_path,
    resolve_path,
    unescape_path,
)


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("/photos", "a/0.jpg", "/photos/a/0.jpg"),
        ("/0.jpg", "", "/0.jpg"),
        ("/a.tar", "!/0.jpg", "/a.tar!/0.jpg"),
        ("/list.txt", "/photos/0.jpg", "/photos/0.jpg"),
    ],
)
def test_join_source_path_handles_each_source_type(source, name, expected):
    assert join_source_path(source, name) == expected


def test_split_archive_path_requires_an_archive_suffix():
    assert split_archive_path("/a.TAR.gz!/b/0.jpg") == ("/a.TAR.gz", "b/0.jpg")
    assert split_archive_path("/a!/0.jpg") == ("/a!/0.jpg", "")


def test_resolve_path_starts_at_the_base_directory():
    assert resolve_path("../0.jpg", "/photos/a") == "/photos/0.jpg"
    assert resolve_path("file:///a%20b.jpg", "/photos") == "/a b.jpg"


def test_non_utf8_path_is_escaped_reversibly():
    escaped = escape_path("/caf\udce9.jpg")
    assert escaped == "/caf\U0010ff69.jpg"
    assert unescape_path(escaped) == "/caf\udce9.jpg"
    assert format_path(escaped) == "file:///caf%E9.jpg"
