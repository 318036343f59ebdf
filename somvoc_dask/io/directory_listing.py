"""Listing the files under a directory: local, in an object store, or on an HTTP server."""

import errno
import os
import stat
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from ..errors import SomvocError
from .archives import NO_ARCHIVE_OFFSET, is_archive
from .filesystem import call_with_retries, get_filesystem, is_http, map_concurrently
from .paths import (
    escape_path,
    format_path,
    get_suffix,
    is_excluded_directory_name,
    is_system_file,
    is_url,
    join_source_path,
    may_be_image,
    unescape_path,
)
from .store_markers import is_store_or_report

# A server that follows a cycle of symbolic links generates index pages without end.
_MAX_HTTP_DEPTH = 32
_VERSION_TAG_KEYS = "ETag", "etag", "mtime", "LastModified", "Last-Modified", "created"
# A file's size, its modification time or version tag, and its offset in an archive.
type FileMetadata = tuple[int, int, int]
# A file's metadata, and its `st_ctime_ns` if it is local.
type FileStatus = tuple[FileMetadata, int | None]


@dataclass
class Listing:
    """The candidate images in one source, and the entries that could not be listed."""

    # By escaped name within the source.
    files: dict[str, FileMetadata] = field(default_factory=dict)
    # The number of files that are not images.
    ignored_count: int = 0
    # Directories, links and archives that could not be followed, with the reason.
    unreachable: dict[str, str] = field(default_factory=dict)
    # The names in `unreachable` whose existence is unknown, as opposed to known absent.
    # One that ends in "/" is a directory or an archive, and stands for all names under it.
    failed_names: set[str] = field(default_factory=set)
    # `st_ctime_ns` of each local file in `files`; for an archive's member, the archive's.
    change_times: dict[str, int] = field(default_factory=dict)
    # The number of ignored files with each suffix, outside archives.
    ignored_suffixes: Counter[str] = field(default_factory=Counter)

    def add_ignored(self, base_name: str) -> None:
        self.ignored_count += 1
        if not is_system_file(base_name):
            self.ignored_suffixes[get_suffix(base_name)] += 1

    def add_file(self, name: str, metadata: FileMetadata, change_time: int | None = None) -> None:
        self.files[name] = metadata
        if change_time is not None:
            self.change_times[name] = change_time

    def add_unreachable(self, name: str, reason: str, *, failed: bool) -> None:
        self.unreachable[name] = reason
        if failed:
            self.failed_names.add(name)

    def add_error(self, name: str, error: OSError) -> None:
        if is_archive(name):
            name += "" if is_absence_error(error) else "!/"
        action = "listed" if name.endswith("/") else "read"
        reason = f"cannot be {action}: {error.strerror or type(error).__name__}"
        self.add_unreachable(name, reason, failed=not is_absence_error(error))

    def get_unreachable_paths(self, source: str) -> dict[str, str]:
        """Return `unreachable` keyed by full path, given the `source` that was listed."""
        return {
            format_path(join_source_path(source, name)): reason
            for name, reason in self.unreachable.items()
        }


def is_absence_error(error: Exception) -> bool:
    """Return whether `error` proves that no file exists at the path."""
    is_link_cycle = isinstance(error, OSError) and error.errno == errno.ELOOP
    return is_link_cycle or isinstance(error, FileNotFoundError | NotADirectoryError)


def stat_file(path: str) -> FileStatus | None:
    """Return the status of `path`, or None if it is a directory."""
    if is_url(path):
        metadata = _convert_remote_info(
            call_with_retries(lambda: get_filesystem(path).info(path), path)
        )
        return (metadata, None) if metadata else None
    status = os.stat(unescape_path(path))
    return None if stat.S_ISDIR(status.st_mode) else _convert_status(status)


def try_stat_file(path: str) -> FileStatus | OSError | None:
    """Return the result of `stat_file`, or the OSError that it raises."""
    try:
        return stat_file(path)
    except OSError as error:
        return error.with_traceback(None)


def _convert_status(status: os.stat_result) -> FileStatus:
    return (status.st_size, status.st_mtime_ns, NO_ARCHIVE_OFFSET), status.st_ctime_ns


def get_file_metadata(path: str) -> FileMetadata | None:
    """Return the metadata of `path`, or None if it is a directory."""
    status = stat_file(path)
    return status[0] if status else None


def list_directory_tree(source: str) -> Listing:
    """List the candidate images and tar archives under the directory `source`."""
    if is_http(source):
        return _walk_http(source)
    return _walk_remote(source) if is_url(source) else _walk_local(unescape_path(source))


def _is_image_or_tar(name: str) -> bool:
    return may_be_image(name) or (name.lower().endswith(".tar") and not is_system_file(name))


def _convert_remote_info(info: dict[str, Any]) -> FileMetadata | None:
    """Return the metadata in an fsspec `info`, or None for a directory.

    Object stores keep times to the second at best, so a content tag replaces the time.
    """
    if info["type"] == "directory":
        return None
    tags = (info.get(name) for name in _VERSION_TAG_KEYS)
    version_tag = str(next(filter(None, tags), "")).strip('"').encode()
    return info["size"] or 0, zlib.crc32(version_tag), NO_ARCHIVE_OFFSET


def _read_remote_file(directory_url: str, name: str) -> bytes:
    url = f"{directory_url.rstrip('/')}/{name}"
    return call_with_retries(partial(get_filesystem(url).cat_file, url), url)


def _walk_remote(source: str) -> Listing:
    filesystem, listing = get_filesystem(source), Listing()
    root = filesystem._strip_protocol(source).rstrip("/") + "/"
    # The generic `find` omits a directory that it fails to list; object stores have their own.
    is_generic = not filesystem.async_impl and type(filesystem).find is AbstractFileSystem.find
    options = {"on_error": "raise"} if is_generic else {}
    infos_by_path = call_with_retries(
        lambda: filesystem.find(source, detail=True, **options), source
    )
    infos_by_name = {
        path.removeprefix(root): info
        for path, info in infos_by_path.items()
        if path.startswith(root)
    }
    entry_names: dict[str, set[str]] = defaultdict(set)
    for name in infos_by_name:
        directory, _, base_name = name.rpartition("/")
        while directory and base_name not in entry_names[directory]:
            entry_names[directory].add(base_name)
            directory, _, base_name = directory.rpartition("/")

    def is_excluded(directory: str) -> bool:
        parent, _, base_name = directory.rpartition("/")
        return (
            parent in excluded
            or is_excluded_directory_name(base_name)
            or is_store_or_report(
                entry_names[directory] - {""},
                partial(_read_remote_file, f"{source}/{directory}"),
                lambda name: entry_names.get(f"{directory}/{name}", ()),
            )
        )

    excluded: set[str] = set()
    # Parents sort first, so that only the outermost marker of a store is fetched.
    for directory in sorted(entry_names):
        if is_excluded(directory):
            excluded.add(directory)
    for name, info in infos_by_name.items():
        directory, _, base_name = name.rpartition("/")
        if base_name and directory not in excluded and (metadata := _convert_remote_info(info)):
            if _is_image_or_tar(base_name):
                listing.add_file(name, metadata)
            else:
                listing.add_ignored(base_name)
    return listing


def _walk_http(source: str) -> Listing:
    """Follow a server's index pages. Names stay percent-encoded, so that paths are URLs."""

    def list_links(prefix: str, name: str = "") -> list[str]:
        url = f"{source}/{prefix}{name}"
        return call_with_retries(partial(get_filesystem(url).list_links, url), url)

    def list_names(prefix: str, name: str) -> list[str]:
        return [link.rstrip("/") for link in list_links(prefix, name)]

    listing, prefixes, file_names = Listing(), [""], []
    while prefixes:
        prefix = prefixes.pop()
        if prefix.count("/") > _MAX_HTTP_DEPTH:
            raise SomvocError(
                f"{source}/{prefix} is over {_MAX_HTTP_DEPTH} directories deep; "
                "remove the server's cycle of links, or pass a list of URLs"
            )
        try:
            links = list_links(prefix)
        except OSError as error:
            if not prefix:
                raise
            listing.add_error(prefix, error)
            continue
        if prefix and is_store_or_report(
            {link.rstrip("/") for link in links},
            partial(_read_remote_file, f"{source}/{prefix}"),
            partial(list_names, prefix),
        ):
            continue
        for link in links:
            base_name = unquote(link.rstrip("/"))
            if link.endswith("/"):
                prefixes += [] if is_excluded_directory_name(base_name) else [prefix + link]
            elif _is_image_or_tar(base_name):
                file_names.append(prefix + link)
            else:
                listing.add_ignored(base_name)
    statuses = map_concurrently(try_stat_file, [f"{source}/{name}" for name in file_names])
    for name, status in zip(file_names, statuses, strict=True):
        if isinstance(status, OSError):
            listing.add_error(name, status)
        elif status:
            listing.add_file(name, *status)
        else:
            listing.add_unreachable(name, "a directory whose link lacks a slash", failed=False)
    return listing


def _walk_local(root: str) -> Listing:
    listing = Listing()
    visited_inodes = set()
    # Linked directories go last, so that a directory with two paths is listed by its real one.
    pending_prefixes = deque([""])
    while pending_prefixes:
        prefix = pending_prefixes.popleft()
        directory = os.path.join(root, prefix)
        try:
            status = os.stat(directory)
            if (status.st_dev, status.st_ino) in visited_inodes:
                continue
            visited_inodes.add((status.st_dev, status.st_ino))
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise
            listing.add_error(escape_path(prefix), error)
            continue
        if prefix and _is_local_store_or_report(directory, {entry.name for entry in entries}):
            continue
        for entry in entries:
            name = prefix + entry.name
            try:
                status = entry.stat()
            except OSError as error:
                is_directory = entry.is_dir(follow_symlinks=False)
                listing.add_error(escape_path(name) + "/" * is_directory, error)
                continue
            if stat.S_ISDIR(status.st_mode):
                if not is_excluded_directory_name(entry.name):
                    if entry.is_symlink():
                        pending_prefixes.append(name + "/")
                    else:
                        pending_prefixes.appendleft(name + "/")
                listing.ignored_count += is_system_file(entry.name)
            elif stat.S_ISREG(status.st_mode) and _is_image_or_tar(entry.name):
                listing.add_file(escape_path(name), *_convert_status(status))
            else:
                listing.add_ignored(entry.name)
    return listing


def _is_local_store_or_report(directory: str, entry_names: Collection[str]) -> bool:
    def read_file(name: str) -> bytes:
        # Opening a named pipe would block.
        return path.read_bytes() if (path := Path(directory, name)).is_file() else b""

    return is_store_or_report(
        entry_names, read_file, lambda name: os.listdir(os.path.join(directory, name))
    )


def _is_excluded_directory(directory: str) -> bool:
    """Return whether `directory` is hidden, a system directory, a Zarr store or a report."""
    if is_excluded_directory_name(os.path.basename(directory)):
        return True
    try:
        return _is_local_store_or_report(directory, os.listdir(directory))
    except OSError:
        return False


def is_path_listed(source: str, relative_path: str) -> bool:
    """Return whether the listing of `source` would include `relative_path`."""
    paths = accumulate(relative_path.split("/"), os.path.join, initial=source)
    subpaths = map(unescape_path, list(paths)[1:])
    return not relative_path or (
        _is_image_or_tar(relative_path) and not any(map(_is_excluded_directory, subpaths))
    )
