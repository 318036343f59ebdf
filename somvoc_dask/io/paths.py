"""Classifying, resolving and escaping paths and URLs."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from ..errors import UsageError

Location = str | os.PathLike

# Python represents an undecodable byte as a lone surrogate, which no text format can store.
# An escaped path has a character from the end of the last private-use plane instead.
_ESCAPES = {0xDC80 + byte: 0x10FF00 + byte for byte in range(128)}
_UNESCAPES = {escape: surrogate for surrogate, escape in _ESCAPES.items()}

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+://")
_SYSTEM_FILE_NAMES = {"@eadir", "__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "#recycle"}
ARCHIVE_SUFFIX_PATTERN = r"\.(?:zip|tar|tgz|tar\.gz)"
_SHARD_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_MAX_SHARD_COUNT = 1_000_000
_ZERO_WIDTH_SPACES = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
# The file type of each suffix that does not denote a decodable image.
FILE_TYPES_BY_SUFFIX = {
    f".{suffix}": file_type
    for file_type, suffixes in {
        "camera raw file": "3fr arw cr2 cr3 crw dng erf iiq mrw nef nrw orf pef raf raw rw2 sr2 "
        "srw x3f",
        "video": "3gp flv avi lrv m2ts m4v mkv mov mp4 mpeg mpg mts webm wmv",
        "audio file": "ogg m4a mp3 wav",
        "document": "doc docx htm html md ods odt pdf ppt pptx xls xlsx",
        "vector drawing": "ai eps ps svg",
        "archive": "7z bz2 gz rar tar tgz xz zip zst",
        "sidecar or data file": "aae cls csv db dop ini json jsonl log lrcat mat npy npz parquet "
        "pp3 pto py thm tsv txt xml xmp yaml yml",
    }.items()
    for suffix in suffixes.split()
}


def is_system_file(name: str) -> bool:
    """Return whether an operating system created the file or directory called `name`."""
    return name.startswith(("._", ".DS_Store")) or name.lower() in _SYSTEM_FILE_NAMES


def is_excluded_directory_name(name: str) -> bool:
    """Return whether the directory `name` is hidden or belongs to an operating system."""
    return is_system_file(name) or (name.startswith(".") and bool(name.strip(".")))


def get_suffix(name: str) -> str:
    """Return the lower-case suffix of `name` with its dot, or its last character if it has none."""
    return name[name.rfind(".") :].lower()


def normalise_text(text: str) -> str:
    """Return `text` in NFC, with each run of Unicode spaces as one space and none at the ends."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_ZERO_WIDTH_SPACES))
    return " ".join(text.split())


def may_be_image(name: str) -> bool:
    """Return False for system files and FILE_TYPES_BY_SUFFIX; otherwise the content decides."""
    return not is_system_file(name) and get_suffix(name) not in FILE_TYPES_BY_SUFFIX


def escape_path(name: str) -> str:
    """Return `name` with the bytes that are not UTF-8 replaced by storable characters."""
    return name if name.isascii() else name.translate(_ESCAPES)


def unescape_path(name: str) -> str:
    """Invert `escape_path`, giving a path that the operating system accepts."""
    return name if name.isascii() else name.translate(_UNESCAPES)


def is_url(path: str) -> bool:
    return bool(_URL_SCHEME.match(path))


def is_absolute(path: str) -> bool:
    return os.path.isabs(path) or is_url(path)


def resolve_path(path: str | os.PathLike, base_directory: str = "") -> str:
    """Return `path` as an escaped absolute path or URL, relative to `base_directory`.

    Raises UsageError for a URL that may contain credentials.
    """
    path = os.path.expanduser(path)
    if path.startswith("file://"):
        path = os.fsdecode(unquote_to_bytes(path.removeprefix("file://")))
    if not is_absolute(path):
        path = os.path.join(base_directory, path)
    if not is_url(path):
        return escape_path(os.path.abspath(path))
    if re.match(r"[^/]*//[^/]*@|https?://.*\?", path):
        raise UsageError(
            "a URL contains a user name, a password or a query, which would be stored; "
            "remove it, and set credentials in the environment"
        )
    return path.rstrip("/")


def resolve_paths(paths: Location | Iterable[Location]) -> list[str]:
    """Apply `resolve_path` to one path or to each of several."""
    return [resolve_path(path) for path in ([paths] if isinstance(paths, Location) else paths)]


def expand_shard_ranges(sources: list[str]) -> list[str]:
    """Expand WebDataset ranges, as in `shard-{000..127}.tar`, and drop repeated `sources`."""
    return list(dict.fromkeys(path for source in sources for path in _expand_ranges(source)))


def _expand_ranges(source: str) -> list[str]:
    is_archive = re.search(f"{ARCHIVE_SUFFIX_PATTERN}$", source, re.IGNORECASE)
    if not is_archive or os.path.exists(unescape_path(source)):
        return [source]
    head, *parts = _SHARD_RANGE.split(source)
    paths = [head]
    for first, last, tail in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        step = 1 if int(first) <= int(last) else -1
        numbers = range(int(first), int(last) + step, step)
        if len(paths) * len(numbers) > _MAX_SHARD_COUNT:
            raise UsageError(f"{source} names over {_MAX_SHARD_COUNT:,} archives; narrow its range")
        width = len(first if step > 0 else last)
        paths = [f"{path}{number:0{width}}{tail}" for path in paths for number in numbers]
    return paths


def is_array(sources: object) -> bool:
    """Return whether `sources` is an array of vectors rather than paths."""
    return getattr(getattr(sources, "dtype", None), "kind", "O") not in "OUT"


def join_source_path(source: str, name: str) -> str:
    """Return the full path of the file that the listing of `source` calls `name`.

    `name` is empty if `source` is itself the file, and absolute if `source` is a path list.
    """
    if is_absolute(name):
        return name
    if not name or (name.startswith("!/") and source.lower().endswith((".zip", ".tar", "gz"))):
        return source + name
    return f"{source.rstrip('/')}/{name}"


def get_source_prefix(source: str, name: str) -> str:
    """Return the prefix that `join_source_path` adds to `name`, and to all names of `source`."""
    return join_source_path(source, name).removesuffix(name)


def format_path(path: str) -> str:
    """Return the escaped `path` as text that programs can open: a file URL if it is not UTF-8."""
    if path.isascii() or (unescaped := unescape_path(path)) == path:
        return path
    return quote(os.fsencode(unescaped), ":/!") if is_url(unescaped) else Path(unescaped).as_uri()
