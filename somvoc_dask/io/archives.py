"""Listing the members of zip and tar archives. Nested archives are not opened."""

import gzip
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from ..errors import SkipCode, SomvocError
from .filesystem import open_seekable
from .paths import ARCHIVE_SUFFIX_PATTERN, escape_path, is_excluded_directory_name, may_be_image
from .tar_members import normalise_member_path, read_headers, resolve_symbolic_links
from .webdataset import find_auxiliary_members

MAX_MEMBER_COUNT = 2_000_000
# A compressed tar can only be read from its start, once for each shard of images.
MAX_STREAMED_BYTES = 4 << 30
# Sentinel offsets of files that are not tar members.
NO_ARCHIVE_OFFSET, ZIP_MEMBER_OFFSET = -1, -2
# Sentinel offsets of tar members that have no contiguous bytes to read.
BROKEN_LINK_OFFSET, SPARSE_MEMBER_OFFSET = -3, -4
SKIP_REASONS_BY_OFFSET = {
    BROKEN_LINK_OFFSET: (SkipCode.BROKEN_LINK, "a link whose target is not a file in its archive"),
    SPARSE_MEMBER_OFFSET: (SkipCode.UNSUPPORTED, "a sparse tar member; unpack the archive"),
}
ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    struct.error,
    EOFError,
    # zipfile raises these for a corrupt name, offset, version or compression method.
    ValueError,
    OverflowError,
    NotImplementedError,
)
_MEMBER_SEPARATOR = re.compile(f"{ARCHIVE_SUFFIX_PATTERN}!/", re.IGNORECASE)
_ZIP_UTF8_FLAG = 0x800
_SIZE_LIMIT_REMEDY = "unpack it, or split it into plain tar shards"

# A member's name, size in bytes, and offset.
type ArchiveMember = tuple[str, int, int]


class ArchiveContents(NamedTuple):
    """The result of listing one archive."""

    images: list[ArchiveMember]
    # The number of members that are not in `images`.
    ignored_count: int = 0
    # Why the rest of the archive cannot be read; empty if it is intact.
    error_message: str = ""


def is_archive(path: str) -> bool:
    return bool(re.search(f"{ARCHIVE_SUFFIX_PATTERN}$", path, re.IGNORECASE))


def split_archive_path(path: str) -> tuple[str, str]:
    """Split `ARCHIVE!/member` into the archive and the member; otherwise return (`path`, "")."""
    match = _MEMBER_SEPARATOR.search(path)
    return (path[: match.end() - 2], path[match.end() :]) if match else (path, "")


def is_compressed_tar(archive: str) -> bool:
    return archive.lower().endswith("gz")


@contextmanager
def open_tar_stream(archive: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open the tar `archive` as a seekable stream of its uncompressed bytes."""
    with open_seekable(archive, 8 << 20) as file:
        yield gzip.GzipFile(fileobj=file) if is_compressed_tar(archive) else file


def list_archive(archive: str, *, include_auxiliary: bool = False) -> ArchiveContents:
    """List the images in `archive`. Of several members with one name, the last is the image."""
    images, member_count, error_message = {}, 0, ""
    try:
        for name, size, offset in iterate_members(archive):
            member_count += 1
            *directories, base_name = name.split("/")
            if may_be_image(base_name) and not any(map(is_excluded_directory_name, directories)):
                images[name] = escape_path(name), size, offset
    except ARCHIVE_ERRORS as error:
        detail = (str(error) or type(error).__name__).splitlines()[0]
        error_message = f"damaged or truncated archive: {detail}"
    if not include_auxiliary and not _is_zip(archive):
        for name in find_auxiliary_members(images):
            del images[name]
    return ArchiveContents(list(images.values()), member_count - len(images), error_message)


def iterate_members(archive: str) -> Iterator[ArchiveMember]:
    """Yield the name, size and offset of each member of `archive` that is not a directory."""
    return (_iterate_zip_members if _is_zip(archive) else _iterate_tar_members)(archive)


def decode_zip_name(member: zipfile.ZipInfo) -> str:
    """Return the name of `member`, decoded as UTF-8 if it is valid UTF-8.

    Many programs write UTF-8 names without the flag, which zipfile then decodes as CP437.
    """
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_zip(archive: str) -> bool:
    return archive.lower().endswith("zip")


def _check_member_count(archive: str, member_count: int) -> None:
    if member_count > MAX_MEMBER_COUNT:
        raise SomvocError(f"{archive} has over {MAX_MEMBER_COUNT:,} members; {_SIZE_LIMIT_REMEDY}")


def _iterate_zip_members(archive: str) -> Iterator[ArchiveMember]:
    with open_seekable(archive, 1 << 20) as file, zipfile.ZipFile(file) as zip_file:
        members = [member for member in zip_file.infolist() if not member.is_dir()]
    _check_member_count(archive, len(members))
    yield from (
        (decode_zip_name(member), member.file_size, ZIP_MEMBER_OFFSET) for member in members
    )


def _iterate_tar_members(archive: str) -> Iterator[ArchiveMember]:
    """Yield the members of a tar; a link has its target's size and offset.

    Symbolic links may refer to later members, so they are yielded last.
    """
    extents: dict[str, tuple[int, int]] = {}
    link_targets: dict[str, str] = {}
    link_names, member_count, archive_error = [], 0, None
    try:
        with open_tar_stream(archive) as file:
            for header in read_headers(file):
                if header.isdir():
                    continue
                _check_member_count(archive, member_count := member_count + 1)
                if (
                    is_compressed_tar(archive)
                    and header.offset_data + header.size > MAX_STREAMED_BYTES
                ):
                    raise SomvocError(
                        f"{archive} unpacks to over {MAX_STREAMED_BYTES >> 30} GiB; "
                        f"{_SIZE_LIMIT_REMEDY}"
                    )
                name, path = header.name.removeprefix("./"), normalise_member_path(header.name)
                link_targets.pop(path, None)
                target = normalise_member_path(header.linkname) if header.islnk() else None
                if header.issym() or target in link_targets:
                    link_targets[path] = link_targets[target] if target else header.linkname
                    link_names.append(name)
                    continue
                if target:
                    extents[path] = extents.get(target, (0, BROKEN_LINK_OFFSET))
                elif header.issparse():
                    extents[path] = header.size, SPARSE_MEMBER_OFFSET
                elif header.isreg():
                    extents[path] = header.size, header.offset_data
                else:
                    continue
                yield name, *extents[path]
    except ARCHIVE_ERRORS as error:
        archive_error = error
    for name in link_names:
        target = resolve_symbolic_links(name, link_targets)
        yield name, *extents.get(target or "", (0, BROKEN_LINK_OFFSET))
    if archive_error:
        raise archive_error
