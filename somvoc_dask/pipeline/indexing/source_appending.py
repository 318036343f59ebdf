"""Appending the files of further sources to a file table, for `add`."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from ...execution.executor import TaskExecutor
from ...features.extractor import ExtractorProfile
from ...io.directory_listing import is_path_listed
from ...io.paths import join_source_path
from ...io.source_listing import list_sources
from ...storage.stored_files import StoredFiles, save_files
from .archive_scanning import CachingArchiveScanner
from .listing_changes import ListedFile, append_files, get_listed_files
from .sharding import append_shards


def append_sources(
    executor: TaskExecutor, files: StoredFiles, new_sources: list[str], profile: ExtractorProfile
) -> StoredFiles:
    """Return `files` with a row and a shard for each file of `new_sources` that has none."""
    sources, attributes = list(files.sources), files.attributes
    known_paths = set(files.get_paths(np.flatnonzero(files.table.is_live)))
    scanner = CachingArchiveScanner(executor, files, profile.seconds_per_image)
    new_files: list[ListedFile] = []
    unreachable = dict(attributes.unreachable)
    for source, listing in zip(new_sources, list_sources(new_sources, (), scanner), strict=True):
        listed = {
            join_source_path(source, file.name): file for file in get_listed_files(0, listing)
        }
        if unknown := [file for path, file in listed.items() if path not in known_paths]:
            known_paths.update(listed)
            source_index, prefix = _find_or_append_source(sources, source)
            new_files += [
                file._replace(
                    source_index=source_index,
                    name=join_source_path(prefix, file.name) if prefix else file.name,
                )
                for file in unknown
            ]
            unreachable |= listing.get_unreachable_paths(source)
    if not new_files:
        return files
    table = deepcopy(files.table)
    append_files(table, new_files)
    append_shards(table, np.arange(len(files.table), len(table)), profile, attributes.feature_basis)
    archives = {**attributes.archives, **scanner.records}
    attributes = replace(attributes, unreachable=unreachable, archives=archives)
    return save_files(executor.store, tuple(sources), table, attributes)


def _find_or_append_source(sources: list[str], path: str) -> tuple[int, str]:
    """Return the index of the source whose listing covers `path`, and the path within it."""
    for source_index, source in enumerate(sources):
        relative_path = f"{path}/".removeprefix(f"{source}/")
        if relative_path != f"{path}/" and is_path_listed(source, relative_path.rstrip("/")):
            return source_index, relative_path.rstrip("/")
    sources.append(path)
    return len(sources) - 1, ""
