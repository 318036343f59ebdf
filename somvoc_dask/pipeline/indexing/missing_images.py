"""Distinguishing deleted images from an unavailable directory or disk."""

import os
import posixpath
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from ...errors import InfeasibleRequestError
from ...io.paths import format_path, unescape_path
from ...text import format_count

_MAX_MISSING_SHARE = 0.1
_MAX_LISTED_COUNT = 5


def check_missing_images(
    missing_paths: list[str],
    remaining_paths: Iterable[str],
    previous_count: int,
    sources: Container[str],
) -> None:
    """Raise if `missing_paths` are a whole directory, or over a tenth of `previous_count`.

    `remaining_paths` are the previous run's other images, under the paths that they had then.
    """
    directories = {posixpath.dirname(path) for path in remaining_paths}
    occupied = {ancestor for path in directories for ancestor in _iterate_ancestors(f"{path}/")}
    emptied: Counter[str] = Counter()
    scattered = []
    for path in missing_paths:
        vacant = [ancestor for ancestor in _iterate_ancestors(path) if ancestor not in occupied]
        if vacant and not (path in sources and _has_entries(vacant[0])):
            source = next((directory for directory in vacant if directory in sources), None)
            emptied[source or vacant[-1 if occupied else 0]] += 1
        else:
            scattered.append(path)
    if not emptied and len(missing_paths) <= _MAX_MISSING_SHARE * previous_count:
        return
    items = [
        f"{format_path(directory).removesuffix('!')} holds no images of the run ({count:,} missing)"
        for directory, count in emptied.most_common()
    ] + list(map(format_path, scattered))
    listed = ", ".join(items[:_MAX_LISTED_COUNT])
    rest = f" and {len(items) - _MAX_LISTED_COUNT:,} more" * (len(items) > _MAX_LISTED_COUNT)
    raise InfeasibleRequestError(
        f"{len(missing_paths):,} of {format_count(previous_count, 'image')} are missing "
        f"or unreadable: {listed}{rest}; restore or mount them, "
        "or give --allow-missing to remove them"
    )


def _iterate_ancestors(path: str) -> Iterator[str]:
    """Yield the directories above `path`, innermost first."""
    while (parent := posixpath.dirname(path)) != path and not parent.endswith(":"):
        yield (path := parent)


def _has_entries(directory: str) -> bool:
    """Whether a file that was named alone left a directory that is still mounted."""
    directory = unescape_path(directory)
    return os.path.isdir(directory) and bool(os.listdir(directory))
