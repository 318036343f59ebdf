"""The groups of duplicate files, in which every file but the best can be deleted."""

import os
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import tlz

from ..duplicates.grouping import group_components
from ..errors import BadImageError
from ..io.archives import split_archive_path
from ..io.file_reading import FileReference, compute_digest, read_file_bytes
from ..io.paths import is_url, unescape_path
from ..io.symbolic_links import DirectoryEntry, find_directory_entries
from ..pipeline.stages.duplicate_verification import (
    build_components,
    get_file_representatives,
    tabulate_members,
)
from ..storage.result import OutputTable, Result
from ..storage.schema import Array
from .retrieval import build_image_table


class DuplicateListing(NamedTuple):
    """One element per file, group after group: the largest group first, and its best first."""

    images: np.ndarray
    groups: np.ndarray
    is_best: np.ndarray
    # Whether a file that is not the best has the same bytes as the best.
    is_exact: np.ndarray


class _FileState(Enum):
    UNCHANGED = auto()
    CHANGED = auto()
    MISSING = auto()


class _Duplicate(NamedTuple):
    image: int
    file: FileReference
    entry: DirectoryEntry
    digest: bytes
    is_best_image: bool
    pixel_count: int


def list_duplicates(result: Result, check_contents: bool) -> DuplicateListing:
    """`check_contents` leaves out local files that have changed since the run."""
    groups = _build_groups(result)
    if check_contents:
        groups = [part for group in groups for part in _remove_stale_files(group)]
    groups = [_remove_aliases(sorted(group, key=_compute_rank)) for group in groups]
    groups = sorted((group for group in groups if len(group) > 1), key=len, reverse=True)
    records = [
        (file.image, number, file is group[0], file.digest == group[0].digest)
        for number, group in enumerate(groups)
        for file in group
    ]
    images, numbers, is_best, has_best_digest = np.array(records, int).reshape(-1, 4).T
    return DuplicateListing(images, numbers, is_best == 1, has_best_digest > is_best)


def build_duplicate_table(result: Result) -> OutputTable:
    images, groups, is_best, is_exact = list_duplicates(result, check_contents=True)
    return build_image_table(result, images, group=groups, best=is_best, exact=is_exact)


def _read_verified_arrays(result: Result) -> dict[Array, np.ndarray]:
    keys, generation = result.manifest.duplicates, result.manifest.inputs.generation
    if keys.verified:
        return result.store.read_table(keys.verified)
    # The store holds only the candidates.
    components = build_components(result.catalogue, result.fit, keys.candidates, generation)
    return tabulate_members(list(tlz.mapcat(group_components, tlz.partition_all(32, components))))


def _build_groups(result: Result) -> list[list[_Duplicate]]:
    catalogue, verified = result.catalogue, _read_verified_arrays(result)
    representatives = get_file_representatives(catalogue)[result.columns.rows]
    best_of_row = np.arange(len(catalogue.files.table))
    best_of_row[verified[Array.CANDIDATE_ROW]] = verified[Array.BEST_ROW]
    best_rows = best_of_row[representatives]
    images = np.flatnonzero(np.bincount(best_rows)[best_rows] > 1)
    rows, digests = result.columns.rows[images], catalogue.file_digests
    if catalogue.files.has_unhashed_files:
        digests = np.zeros_like(digests)
        digests[verified[Array.CANDIDATE_ROW]] = verified[Array.CANDIDATE_DIGEST]
    files = catalogue.files.get_files(rows)
    entries = find_directory_entries([file.path for file in files])
    groups: dict[int, list[_Duplicate]] = {}
    for image, row, file, entry in zip(images.tolist(), rows.tolist(), files, entries, strict=True):
        best_row, representative = int(best_rows[image]), int(representatives[image])
        digest, pixel_count = digests[row].tobytes(), int(catalogue.outcomes.pixel_counts[row])
        groups.setdefault(best_row, []).append(
            _Duplicate(image, file, entry, digest, representative == best_row, pixel_count)
        )
    for group in groups.values():
        # In a run on vectors, files with equal bytes have a representative row each.
        best_digests = {file.digest for file in group if file.is_best_image}
        group[:] = [file._replace(is_best_image=file.digest in best_digests) for file in group]
    return list(groups.values())


def _compute_rank(duplicate: _Duplicate) -> tuple[int, ...]:
    """A link follows its target, which has the same bytes and a shorter chain of links."""
    return (
        not duplicate.is_best_image,
        duplicate.entry.link_depth,
        duplicate.entry.is_in_linked_directory,
        -duplicate.pixel_count,
        -duplicate.file.size,
        duplicate.file.version_tag,
    )


def _remove_aliases(group: list[_Duplicate]) -> list[_Duplicate]:
    """Keep the first path to each directory entry: deleting another would delete it too."""
    return list(tlz.unique(group, lambda duplicate: duplicate.entry.identity))


def _remove_stale_files(group: list[_Duplicate]) -> list[list[_Duplicate]]:
    states = list(map(_find_file_state, group))
    # The collection is offline, so nothing can be deleted from it.
    if set(states) == {_FileState.MISSING}:
        return [group]
    unchanged = [
        file for file, state in zip(group, states, strict=True) if state is _FileState.UNCHANGED
    ]
    if any(file.is_best_image for file in unchanged):
        return [unchanged]
    # The others were verified against the best only, so only equal bytes remain duplicates.
    return list(tlz.groupby(lambda file: file.digest, unchanged).values())


def _find_file_state(duplicate: _Duplicate) -> _FileState:
    file = duplicate.file
    if is_url(file.path):
        return _FileState.UNCHANGED
    path, member = split_archive_path(file.path)
    try:
        status = os.stat(unescape_path(path))
        if member or (status.st_size, status.st_mtime_ns) == (file.size, file.version_tag):
            return _FileState.UNCHANGED
        is_unchanged = compute_digest(read_file_bytes(file)).tobytes() == duplicate.digest
    except OSError, BadImageError:
        return _FileState.MISSING
    return _FileState.UNCHANGED if is_unchanged else _FileState.CHANGED
