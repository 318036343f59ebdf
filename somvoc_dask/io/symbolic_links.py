"""Finding the directory entry that a local path names, and its symbolic links."""

import os
import stat
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from .archives import split_archive_path
from .paths import is_url, unescape_path

# Linux's limit on the links that one look-up follows.
_MAX_LINK_DEPTH = 40


class DirectoryEntry(NamedTuple):
    # Equal for two paths if deleting one of them deletes the other.
    identity: Hashable
    # The length of the chain of symbolic links from the entry to its file.
    link_depth: int = 0
    is_in_linked_directory: bool = False


def find_directory_entries(paths: list[str]) -> list[DirectoryEntry]:
    """Return the entry of each of `paths`. A URL or a missing file counts as a regular file."""

    @cache
    def inspect_directory(directory: str) -> tuple[int, int, bool]:
        status = os.stat(directory)
        return status.st_dev, status.st_ino, os.path.realpath(directory) != directory

    def find_entry(path: str) -> DirectoryEntry:
        if is_url(path):
            return DirectoryEntry(path)
        file_path, member = split_archive_path(unescape_path(path))
        directory, name = os.path.split(file_path)
        try:
            device, directory_inode, is_linked = inspect_directory(directory)
            status = os.lstat(file_path)
            link_depth = _count_links(file_path) if stat.S_ISLNK(status.st_mode) else 0
        except OSError:
            return DirectoryEntry(path)
        # On a case-insensitive file system, two spellings name one entry.
        identity = device, directory_inode, status.st_ino, name.casefold(), member
        return DirectoryEntry(identity, link_depth, is_linked)

    return list(map(find_entry, paths))


def _count_links(path: str) -> int:
    link_count = 0
    while link_count < _MAX_LINK_DEPTH and os.path.islink(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
        link_count += 1
    return link_count
