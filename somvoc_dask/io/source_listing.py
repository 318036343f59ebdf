"""Listing the images in sources: directories, files, archives and path lists. Opens no image."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache

from ..errors import BadImageError, SomvocError
from .archives import (
    ARCHIVE_ERRORS,
    ArchiveContents,
    ArchiveMember,
    is_archive,
    iterate_members,
    list_archive,
    split_archive_path,
)
from .directory_listing import (
    FileMetadata,
    FileStatus,
    Listing,
    is_absence_error,
    list_directory_tree,
    stat_file,
    try_stat_file,
)
from .file_reading import read_file_bytes
from .filesystem import map_concurrently
from .paths import (
    FILE_TYPES_BY_SUFFIX,
    get_source_prefix,
    get_suffix,
    is_system_file,
    is_url,
    join_source_path,
    normalise_text,
)
from .tabular import read_path_list

# Spreadsheets are among these so that they are rejected as tables, and not decoded as images.
_TABLE_SUFFIX = re.compile(r"\.(txt|csv|tsv|parquet|xls[xmb]?|ods)$", re.IGNORECASE)
_REMEDIES_BY_FILE_TYPE = {
    "camera raw file": "raw files are not decoded, so export them as JPEG or TIFF",
    "video": "extract the videos' frames as images",
    "document": "export the documents' pages as images",
    "vector drawing": "export the drawings as PNG",
    "archive": "name each .zip, .tar or .tar.gz as a source, and unpack other or nested archives",
}
# Given the metadata of archives by path, returns their contents in the same order.
type ArchiveScanner = Callable[[dict[str, FileMetadata]], list[ArchiveContents]]


def scan_archive(archive: str, *, include_auxiliary: bool = False) -> ArchiveContents:
    """Return the result of `list_archive`, raising SomvocError for an I/O failure."""
    try:
        return list_archive(archive, include_auxiliary=include_auxiliary)
    except OSError as error:
        raise _build_unreadable_source_error(archive, error) from None


def scan_archives_locally(archive_metadata: dict[str, FileMetadata]) -> list[ArchiveContents]:
    """Scan each archive in threads of this process. This is the default ArchiveScanner."""
    return map_concurrently(scan_archive, archive_metadata, thread_count=4)


def compute_version_tag(metadata: FileMetadata) -> int:
    """Return the `time` that every member of the archive with `metadata` is listed with."""
    size, modification_time, _ = metadata
    return size + modification_time


def list_source(source: str) -> Listing:
    """List the images in `source`, as `list_sources` does."""
    return list_sources([source])[0]


def list_sources(
    sources: Sequence[str],
    optional_sources: Container[str] = (),
    scanner: ArchiveScanner = scan_archives_locally,
) -> list[Listing]:
    """Return a listing for each of `sources`. A file in two sources belongs to the first.

    A source with no images raises SomvocError, since it may be a disk that is not mounted. Each of
    `optional_sources` may be absent or empty, and then has no files; other failures still raise.
    """
    listings = [
        _list_without_expanding_archives(source, source in optional_sources) for source in sources
    ]
    archive_entries = [
        (listing, name, path)
        for source, listing in zip(sources, listings, strict=True)
        for name in listing.files
        # The suffix test spares most files the slower test below.
        if (name or source)[-3:].lower() in ("tar", "zip", ".gz", "tgz") or "!/" in (name or source)
        if is_archive(split_archive_path(path := join_source_path(source, name))[0])
    ]
    archive_metadata = {
        split_archive_path(path)[0]: listing.files[name] for listing, name, path in archive_entries
    }
    contents_by_archive = dict(
        zip(archive_metadata, scanner(archive_metadata) if archive_metadata else [], strict=True)
    )
    _expand_archives(archive_entries, contents_by_archive)
    for source, listing in zip(sources, listings, strict=True):
        if not listing.files and (listing.failed_names or source not in optional_sources):
            raise _build_empty_source_error(source, listing)
    if len(sources) > 1:
        _drop_repeated_files(sources, listings)
    return listings


def _list_without_expanding_archives(source: str, is_optional: bool) -> Listing:
    """List `source`, with each archive as a single file."""
    try:
        if not (status := _stat_file_or_archive(source)):
            return list_directory_tree(source)
        if _TABLE_SUFFIX.search(source):
            return _stat_path_list(read_path_list(source, read_file_bytes(source)))
    except (OSError, BadImageError) as error:
        if is_optional and is_absence_error(error):
            return Listing()
        raise _build_unreadable_source_error(source, error) from None
    listing = Listing()
    listing.add_file("", *status)
    return listing


def _stat_file_or_archive(path: str) -> FileStatus | None:
    archive = split_archive_path(path)[0]
    return (archive != path and stat_file(archive)) or stat_file(path)


def _stat_path_list(paths: list[str]) -> Listing:
    containers = list(dict.fromkeys(split_archive_path(path)[0] for path in paths))
    map_paths = map_concurrently if any(map(is_url, containers)) else map
    statuses = dict(zip(containers, map_paths(_stat_listed_path, containers), strict=True))
    listing = Listing()
    for path in paths:
        container = split_archive_path(path)[0]
        spelling, status = statuses[container]
        name = spelling + path.removeprefix(container)
        if isinstance(status, OSError):
            listing.add_error(name, status)
        elif status:
            listing.add_file(name, *status)
        else:
            listing.add_unreachable(name, "a directory; a path list must name files", failed=False)
    return listing


def _stat_listed_path(path: str) -> tuple[str, FileStatus | OSError | None]:
    """Return the status of `path`, or of another Unicode form of an absent URL, with that form."""
    status = try_stat_file(path)
    if isinstance(status, FileNotFoundError) and is_url(path):
        for spelling in {unicodedata.normalize(form, path) for form in ("NFC", "NFD")} - {path}:
            if not isinstance(other_status := try_stat_file(spelling), FileNotFoundError):
                return spelling, other_status
    return path, status


def _expand_archives(
    archive_entries: list[tuple[Listing, str, str]], contents_by_archive: dict[str, ArchiveContents]
) -> None:
    """Replace each archive by its images, or by the one member that a path names.

    Each of `archive_entries` is a listing, a name in it, and that name's full path.
    """

    @cache
    def index_members(archive: str, include_auxiliary: bool) -> dict[str, list[ArchiveMember]]:
        matches = defaultdict(list)
        if include_auxiliary:
            contents = scan_archive(archive, include_auxiliary=True)
        else:
            contents = contents_by_archive[archive]
        for image in contents.images:
            matches[normalise_text(image[0])].append(image)
        return matches

    def find_member(archive: str, name: str) -> ArchiveMember | None:
        matches = index_members(archive, False).get(key := normalise_text(name), [])
        # A WebDataset auxiliary member is an image where a path names it.
        if not matches and name.rpartition("/")[2].count(".") > 1:
            matches = index_members(archive, True).get(key, [])
        return next((image for image in matches if image[0] == name or len(matches) == 1), None)

    versions = [
        (compute_version_tag(listing.files.pop(name)), listing.change_times.pop(name, None))
        for listing, name, _ in archive_entries
    ]
    for (listing, name, path), (version_tag, change_time) in zip(
        archive_entries, versions, strict=True
    ):
        archive, member_name = split_archive_path(path)
        images, ignored_count, error_message = contents_by_archive[archive]
        if not member_name:
            for image_name, size, offset in images:
                listing.add_file(f"{name}!/{image_name}", (size, version_tag, offset), change_time)
            listing.ignored_count += ignored_count
            if error_message:
                listing.add_unreachable(f"{name}!/", error_message, failed=True)
        elif (member := find_member(archive, member_name)) and (name or member[0] == member_name):
            stored_name = name and name.removesuffix(member_name) + member[0]
            listing.add_file(stored_name, (member[1], version_tag, member[2]), change_time)
        else:
            reason = error_message or "not an image in its archive"
            listing.add_unreachable(name, reason, failed=bool(error_message))


def _build_empty_source_error(source: str, listing: Listing) -> SomvocError:
    """Return an error that counts the non-image files in `source` by type and suffix."""
    suffix_counts = listing.ignored_suffixes.copy()
    if listing.ignored_count and not suffix_counts and is_archive(source):
        with suppress(OSError, *ARCHIVE_ERRORS):
            base_names = (name.rpartition("/")[2] for name, *_ in iterate_members(source))
            suffix_counts.update(
                get_suffix(name) for name in base_names if not is_system_file(name)
            )
    counts_by_type: dict[str, Counter[str]] = defaultdict(Counter)
    for suffix, count in suffix_counts.most_common():
        if file_type := FILE_TYPES_BY_SUFFIX.get(suffix):
            counts_by_type[file_type][suffix] = count
    contents = ", ".join(
        f"{counts.total():,} {file_type}{'s' * (counts.total() > 1)} ({', '.join(counts)})"
        for file_type, counts in counts_by_type.items()
    )
    message = f"{source} holds no images" + (f", only {contents}" if contents else "")
    if first_failure := next(iter(listing.get_unreachable_paths(source).items()), None):
        message += " ({}: {})".format(*first_failure)
    remedies = [
        _REMEDIES_BY_FILE_TYPE[file_type]
        for file_type in counts_by_type
        if file_type in _REMEDIES_BY_FILE_TYPE
    ]
    return SomvocError("; ".join([message, *(remedies or ["name a directory that holds images"])]))


def _drop_repeated_files(sources: Sequence[str], listings: list[Listing]) -> None:
    listed_paths: set[str] = set()
    for source, listing in zip(sources, listings, strict=True):
        prefix = get_source_prefix(source, next(iter(listing.files), ""))
        paths = {prefix + name for name in listing.files}
        for path in paths & listed_paths:
            del listing.files[path.removeprefix(prefix)]
            listing.change_times.pop(path.removeprefix(prefix), None)
        listed_paths |= paths


def _build_unreadable_source_error(source: str, error: Exception) -> SomvocError:
    cause = getattr(error, "strerror", None) or (
        error if isinstance(error, BadImageError) else type(error).__name__
    )
    remedy = "the URL and the credentials" if is_url(source) else "the path, and that it is mounted"
    return SomvocError(f"cannot read {source} ({cause}); check {remedy}")
