"""One directory for each category, which training libraries read as a labelled data set."""

import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from ..errors import BadImageError, SomvocError
from ..images.decoding import open_image_header
from ..io.file_reading import FileContent, compute_digest, iterate_file_contents
from ..io.paths import Location, unescape_path
from ..storage.catalogue import Catalogue
from ..storage.result import Result
from .atomic_output import create_atomically

_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200


def write_category_directories(result: Result, target: Location, use_links: bool) -> None:
    """Copy or link each image into a subdirectory of `target` that is named after its category."""
    catalogue, rows, sizes = result.catalogue, result.columns.rows, result.category_sizes
    for source in catalogue.files.sources:
        if Path(target).resolve().is_relative_to(Path(unescape_path(source)).resolve()):
            raise SomvocError(
                f"{target} lies inside {source}, where the next run would find the copies; "
                "choose a directory outside it"
            )
    digit_count, names = len(str(max(sizes))), result.attributes.names
    directory_names = (
        _sanitise_name(names.get(number, "")) or f"{number:0{digit_count}}" for number in sizes
    )
    directories = dict(zip(sizes, _make_unique(directory_names), strict=True))
    stems = _make_unique(
        f"{directories[number]}/"
        + (_sanitise_name(PurePosixPath(unescape_path(path)).stem) or "image")
        for number, path in zip(
            result.columns.categories.tolist(), catalogue.files.get_paths(rows), strict=True
        )
    )
    # The order of the shards reads each archive sequentially.
    order = np.argsort(catalogue.feature_indices[rows])
    files = catalogue.files.get_files(rows[order])
    with create_atomically(target) as root:
        for directory in directories.values():
            (root / directory).mkdir(parents=True)
        for index, file, content in zip(order, files, iterate_file_contents(files), strict=True):
            content = _verify_content(catalogue, rows[index], file.path, content)
            destination = root / f"{stems[index]}{_choose_suffix(file.path, content)}"
            if not use_links:
                destination.write_bytes(content)
            elif os.path.isfile(unescape_path(file.path)):
                destination.symlink_to(unescape_path(file.path))
            else:
                raise SomvocError(
                    f"{file.path} is not a file on this machine; export copies instead of links"
                )


def _verify_content(catalogue: Catalogue, row: int, path: str, content: FileContent) -> bytes:
    if isinstance(content, BadImageError):
        raise SomvocError(f"{path} {content}; restore it, or update the run first")
    # A row with no pixel count holds a vector, whose digest is not that of the file.
    has_file_digest = catalogue.outcomes.pixel_counts[row]
    if has_file_digest and not np.array_equal(compute_digest(content), catalogue.file_digests[row]):
        raise SomvocError(f"{path} has changed since the run; update the run first")
    return content


def _choose_suffix(path: str, content: bytes) -> str:
    """Training libraries select files by suffix. A format unknown to Pillow keeps its own."""
    suffix = PurePosixPath(path).suffix
    if suffix.lower() not in {*Image.registered_extensions(), ".heic"}:
        with suppress(Exception):
            return f".{str(open_image_header(content).format).lower().replace('mpo', 'jpg')}"
    return suffix


def _sanitise_name(name: str) -> str:
    """Return `name` as one path component that is valid on every operating system."""
    truncated = os.fsencode(_UNSAFE_CHARACTER.sub("_", name))[:_MAX_NAME_BYTES]
    name = truncated.decode(errors="ignore").strip(". ")
    return f"_{name}" if _WINDOWS_DEVICE_NAME.match(name) else name


def _make_unique(names: Iterable[str]) -> list[str]:
    """Number the names that a file system which ignores case and Unicode form sees as repeats."""
    occurrence_counts: dict[str, int] = {}
    unique_names = []
    for name in names:
        folded_name, candidate = _fold_name(name), name
        while _fold_name(candidate) in occurrence_counts:
            occurrence_counts[folded_name] += 1
            candidate = f"{name}~{occurrence_counts[folded_name]}"
        occurrence_counts[_fold_name(candidate)] = 1
        unique_names.append(candidate)
    return unique_names


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
