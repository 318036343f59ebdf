"""Reading and hashing the bytes of local files, remote objects and archive members."""

import errno
import hashlib
import os
import stat
import threading
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import tlz

from ..errors import BadImageError, SkipCode
from .archives import (
    ARCHIVE_ERRORS,
    NO_ARCHIVE_OFFSET,
    SKIP_REASONS_BY_OFFSET,
    ZIP_MEMBER_OFFSET,
    decode_zip_name,
    is_compressed_tar,
    open_tar_stream,
    split_archive_path,
)
from .filesystem import ByteRange, fetch_ranges, open_seekable
from .paths import is_url, unescape_path

MAX_FILE_BYTES = 1 << 30
# The prefix of every message whose code is SkipCode.UNREADABLE.
UNREADABLE_PREFIX = "cannot be read"
_MAX_BATCH_FILE_COUNT = 128
_MAX_BATCH_BYTES = 16 << 20
# Tar members separated by fewer bytes than this are fetched in one request.
_MAX_GAP_BYTES = 64 << 10
_zip_lock = threading.Lock()


class FileReference(NamedTuple):
    """The location and version of a file, as a listing gives them."""

    path: str
    size: int = 0
    # The modification time in nanoseconds, or a version tag.
    version_tag: int = 0
    # The offset of its bytes in a tar archive, or a negative sentinel from `archives`.
    offset: int = NO_ARCHIVE_OFFSET


type FileContent = bytes | BadImageError


def read_file_bytes(file: FileReference | str) -> bytes:
    """Return the bytes of `file`, or raise BadImageError."""
    [content] = _read_batch([FileReference(file) if isinstance(file, str) else file])
    if isinstance(content, BadImageError):
        raise content
    return content


def iterate_file_contents(files: Iterable[FileReference]) -> Iterator[FileContent]:
    """Yield the bytes of each of `files` in order, or the error for which it is skipped."""
    return chain.from_iterable(iterate_content_batches(files))


def iterate_content_batches(files: Iterable[FileReference]) -> Iterator[list[FileContent]]:
    """Yield the contents of `files` in batches of bounded size, prefetching one batch."""
    with ThreadPoolExecutor(1) as reader:
        pending = None
        for batch in _split_into_batches(files):
            previous, pending = pending, reader.submit(_read_batch, batch)
            if previous:
                yield previous.result()
        if pending:
            yield pending.result()


def compute_digest(content: bytes) -> np.ndarray:
    """Return the first 128 bits of the SHA-256 of `content`, as uint64 of shape (2,)."""
    return np.frombuffer(hashlib.sha256(content).digest(), "<u8", count=2)


def _split_into_batches(files: Iterable[FileReference]) -> Iterator[list[FileReference]]:
    batch: list[FileReference] = []
    batch_bytes = 0
    for file in files:
        is_full = len(batch) >= _MAX_BATCH_FILE_COUNT and not is_compressed_tar(
            _get_container_path(file)
        )
        if batch and (is_full or batch_bytes + file.size > _MAX_BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(file)
        batch_bytes += file.size
    yield batch


def _get_container_path(file: FileReference) -> str:
    """Return the path of the archive that contains `file`, or its own path if there is none."""
    return file.path if file.offset == NO_ARCHIVE_OFFSET else split_archive_path(file.path)[0]


def _group_by_container(files: list[FileReference]) -> Iterable[tuple[str, list[FileReference]]]:
    """Return each container path with its `files`, sorted by offset."""
    return tlz.groupby(_get_container_path, sorted(files, key=lambda file: file.offset)).items()


def _read_batch(files: list[FileReference]) -> list[FileContent]:
    contents: dict[FileReference, FileContent] = {}
    for method, group in tlz.groupby(_choose_read_method, files).items():
        if method == "too large":
            contents |= dict.fromkeys(group, _build_size_error())
        elif method == "no bytes":
            contents |= {
                file: BadImageError(*SKIP_REASONS_BY_OFFSET[file.offset]) for file in group
            }
        elif method == "streamed":
            contents |= _read_compressed_tar_members(group)
        elif method == "local":
            contents |= {file: _read_local_file(file) for file in group}
        else:
            contents |= _fetch_remote_files(group)
    return [contents[file] for file in files]


def _choose_read_method(file: FileReference) -> str:
    """Return a key that is equal for files that can be read together."""
    if file.size > MAX_FILE_BYTES:
        return "too large"
    if file.offset in SKIP_REASONS_BY_OFFSET:
        return "no bytes"
    if file.offset >= 0 and is_compressed_tar(_get_container_path(file)):
        return "streamed"
    if is_url(file.path) and file.offset != ZIP_MEMBER_OFFSET:
        return f"{file.path.split('://')[0]}://"
    return "local"


def _build_size_error() -> BadImageError:
    return BadImageError(SkipCode.TOO_LARGE, f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


def _build_unreadable_error(cause: str) -> BadImageError:
    return BadImageError(SkipCode.UNREADABLE, f"{UNREADABLE_PREFIX}: {cause}")


def _convert_read_error(error: Exception) -> BadImageError:
    """Classify `error` as a possibly transient I/O failure, or as damage to an archive."""
    error_name = type(error).__name__
    if isinstance(error, OSError) and not isinstance(error, ARCHIVE_ERRORS):
        return _build_unreadable_error(error.strerror or error_name)
    return BadImageError(SkipCode.DAMAGED, f"damaged or locked in its archive: {error_name}")


def _read_local_file(file: FileReference) -> FileContent:
    """Read a local file, a member of a local uncompressed tar, or a member of any zip."""
    try:
        if file.offset == ZIP_MEMBER_OFFSET:
            return _read_zip_member(file)
        path = unescape_path(_get_container_path(file))
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as stream:
            if file.offset >= 0:
                return os.pread(stream.fileno(), file.size, file.offset)
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode):
                return _build_unreadable_error("not a regular file")
            return _build_size_error() if status.st_size > MAX_FILE_BYTES else stream.read()
    except OSError as error:
        return _convert_read_error(error)


def _read_zip_member(file: FileReference) -> FileContent:
    archive, member_name = split_archive_path(file.path)
    try:
        with _zip_lock:
            zip_file, members = _open_zip(archive, file.version_tag)
            # An older store may hold the name as zipfile decodes it.
            member = members.get(unescape_path(member_name)) or zip_file.getinfo(
                unescape_path(member_name)
            )
            with zip_file.open(member) as stream:
                return stream.read(file.size + 1)
    except (*ARCHIVE_ERRORS, KeyError, RuntimeError) as error:
        return _convert_read_error(error)
    except OSError as error:
        # bz2 reports damage as a bare OSError, and a corrupt offset makes a seek invalid.
        if type(error) is OSError and error.errno in (None, errno.EINVAL):
            return _convert_read_error(zipfile.BadZipFile())
        raise


@lru_cache(maxsize=2)
def _open_zip(archive: str, version_tag: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Return the open `archive` and its members by name. `version_tag` is only a cache key."""
    zip_file = zipfile.ZipFile(
        open_seekable(archive, 1 << 20) if is_url(archive) else unescape_path(archive)
    )
    return zip_file, {decode_zip_name(member): member for member in zip_file.infolist()}


def _read_compressed_tar_members(files: list[FileReference]) -> dict[FileReference, FileContent]:
    contents: dict[FileReference, FileContent] = {}
    for archive, members in _group_by_container(files):
        try:
            with open_tar_stream(archive) as stream:
                # Links share their target's offset, and seeking back would restart the stream.
                for (offset, size), links in groupby(members, attrgetter("offset", "size")):
                    stream.seek(offset)
                    contents |= dict.fromkeys(links, stream.read(size))
        except (*ARCHIVE_ERRORS, OSError) as error:
            contents = dict.fromkeys(members, _convert_read_error(error)) | contents
    return contents


def _fetch_remote_files(files: list[FileReference]) -> dict[FileReference, FileContent]:
    """Fetch `files` concurrently, with one request for adjacent members of a tar."""
    groups = [
        (container, group)
        for container, members in _group_by_container(files)
        for group in _group_adjacent_members(members)
    ]
    ranges: list[ByteRange] = [
        (container, group[0].offset, group[-1].offset + group[-1].size)
        if group[0].offset >= 0
        else (container, None, None)
        for container, group in groups
    ]
    contents: dict[FileReference, FileContent] = {}
    for (_, group), content in zip(groups, fetch_ranges(ranges), strict=True):
        for file in group:
            start = file.offset - group[0].offset
            if isinstance(content, Exception):
                contents[file] = _convert_read_error(content)
            else:
                contents[file] = content if file.offset < 0 else content[start : start + file.size]
    return contents


def _group_adjacent_members(files: list[FileReference]) -> list[list[FileReference]]:
    """Split `files`, which are sorted by offset, at each gap of _MAX_GAP_BYTES or more."""
    groups = [files[:1]]
    for previous, file in pairwise(files):
        if file.offset >= previous.offset + previous.size + _MAX_GAP_BYTES:
            groups.append([])
        groups[-1].append(file)
    return groups
