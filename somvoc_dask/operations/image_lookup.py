"""Finding a run's images by the paths that users write."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from ..errors import SomvocError
from ..io.paths import Location, format_path, is_url, normalise_text, resolve_path
from ..storage.result import Result


class ImageFinder:
    """Matches an absolute path first, then a path relative to the source, then a file name."""

    def __init__(
        self, paths: list[str], relative_paths: list[str], skipped_paths: Iterable[str] = ()
    ) -> None:
        self._name_lists = paths, relative_paths, [posixpath.basename(path) for path in paths]
        # One for each of `_name_lists`, built on first use.
        self._lookups: dict[int, dict[str, list[int]]] = {}
        split_paths = [normalise_text(path).split("/") for path in skipped_paths]
        self._skipped_suffixes = {
            "/".join(parts[i:]) for parts in split_paths for i in range(len(parts))
        }

    @classmethod
    def from_result(cls, result: Result) -> Self:
        files, rows = result.catalogue.files, result.columns.rows
        return cls(
            files.format_paths(rows),
            files.table.names[rows].tolist(),
            result.catalogue.get_skip_reasons(),
        )

    def find_matches(self, path: str) -> list[int]:
        """Return the index of every image that `path` may name."""
        for list_index, names in enumerate(self._name_lists):
            if list_index not in self._lookups:
                self._lookups[list_index] = _build_lookup(names)
            for variant in _iterate_path_variants(path):
                if matches := self._lookups[list_index].get(normalise_text(variant)):
                    # Two files' names may differ only in Unicode form or spaces.
                    return [index for index in matches if names[index] == variant] or matches
        return []

    def find_image(self, path: Location) -> int:
        """Return the index of the one image that `path` names, or raise SomvocError."""
        matches = self.find_matches(os.fspath(path))
        if len(matches) != 1:
            subject = f"{len(matches)} images are" if matches else "no image in the run is"
            raise SomvocError(f"{subject} named {os.fspath(path)!r}; give its absolute path")
        return matches[0]

    def is_skipped(self, path: str) -> bool:
        return not self._skipped_suffixes.isdisjoint(
            map(normalise_text, _iterate_path_variants(path))
        )


def _iterate_path_variants(path: str) -> Iterator[str]:
    """Yield `path`, then with POSIX separators, resolved, and without a Windows drive or share."""
    posix_path = posixpath.normpath(path.replace("\\", "/"))
    yield from (path, posix_path)
    if not is_url(path):
        yield from (format_path(resolve_path(variant)) for variant in (path, posix_path))
    if re.match(r"[A-Za-z]:/|//", posix_path):
        parts = posix_path.split("/")
        yield from ("/".join(parts[start:]) for start in range(1, len(parts)))


def _build_lookup(names: Iterable[str]) -> dict[str, list[int]]:
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[normalise_text(name)].append(index)
    return indices_by_name
