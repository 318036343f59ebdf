"""The index stage: list the sources, and update the file table to match them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InfeasibleRequestError
from ...execution.executor import TaskExecutor
from ...features.extractor import ExtractorProfile
from ...features.registry import get_extractor_profile
from ...images.decoder_version import DECODER_VERSION
from ...io.archives import split_archive_path
from ...io.directory_listing import Listing
from ...io.source_listing import list_sources
from ...storage.catalogue import Catalogue
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.manifest import RunInputs
from ...storage.records import ArchiveRecord, FileTable
from ...storage.schema import Array, TableKind, cast_to_stored_type
from ...storage.serialisation import decode_file_table
from ...storage.tables import TableStore
from ..request import RunHistory, RunRequest
from .archive_scanning import CachingArchiveScanner
from .content_inspection import ContentInspector, Digest
from .listing_changes import compare_listings
from .missing_images import check_missing_images
from .reconciliation import Reconciliation, reconcile_by_content, reconcile_by_metadata


@dataclass(frozen=True)
class SourceListings:
    sources: tuple[str, ...]
    listings: list[Listing]
    archives: Mapping[str, ArchiveRecord]

    @property
    def non_empty_sources(self) -> tuple[str, ...]:
        return tuple(
            s for s, listing in zip(self.sources, self.listings, strict=True) if listing.files
        )

    def get_unreachable_paths(self) -> dict[str, str]:
        return {
            path: reason
            for source, listing in zip(self.sources, self.listings, strict=True)
            for path, reason in listing.get_unreachable_paths(source).items()
        }


def list_run_sources(
    executor: TaskExecutor, sources: tuple[str, ...], history: RunHistory, profile: ExtractorProfile
) -> SourceListings:
    scanner = CachingArchiveScanner(executor, history.latest_files, profile.seconds_per_image)
    # For a stored source, the check for missing images decides whether it may be absent.
    stored_sources = (
        history.published.inputs.sources if history.published and history.latest_files else ()
    )
    return SourceListings(
        sources, list_sources(sources, set(stored_sources), scanner), scanner.records
    )


def update_file_table(
    executor: TaskExecutor,
    inputs: RunInputs,
    request: RunRequest,
    history: RunHistory,
    listed: SourceListings,
) -> tuple[RunInputs, FileTable]:
    """Return the inputs and the file table after the changes in `listed`. No shard is changed."""
    sources, latest = inputs.sources, history.latest_files
    table = deepcopy(latest.table) if latest else decode_file_table({})
    relocated_sources = []
    if latest and (request.fresh or len(sources) != len(latest.sources)):
        _renumber_sources(table, latest.sources, sources)
    elif latest:
        relocated_sources = [i for i, source in enumerate(sources) if source != latest.sources[i]]
    previous_table, changes = deepcopy(table), compare_listings(table, listed.listings)
    if latest and history.catalogue and history.published:
        inspector = ContentInspector(
            executor,
            history.catalogue,
            get_extractor_profile(history.published.inputs.settings.features).input_side,
            latest.attributes.decoder_version != DECODER_VERSION,
            listed.non_empty_sources,
        )
        outcome = reconcile_by_content(table, changes, sources, relocated_sources, inspector)
    else:
        outcome = reconcile_by_metadata(table, changes)
    if outcome.missing_rows and history.published and not request.allow_missing:
        _check_missing_rows(previous_table, outcome, history.catalogue, listed)
    if not table.is_live.any():
        raise InfeasibleRequestError(
            f"{', '.join(sources)} holds no images; name a directory that does"
        )
    table.names[~table.is_live] = ""
    aliases_key = _save_aliases(executor.store, inputs.user_tables.aliases, outcome.aliases)
    inputs = replace(
        inputs,
        user_tables=replace(inputs.user_tables, aliases=aliases_key),
        removed_count=inputs.removed_count + len(outcome.deleted_rows),
    )
    return _remove_deleted_sources(inputs, table, previous_table), table


def _check_missing_rows(
    table: FileTable, outcome: Reconciliation, catalogue: Catalogue | None, listed: SourceListings
) -> None:
    image_rows, missing_rows = np.flatnonzero(table.is_live), np.array(outcome.missing_rows)
    if catalogue:
        image_rows = np.intersect1d(image_rows, catalogue.image_rows)
    version_tags = {path: record.version_tag for path, record in listed.archives.items()}
    missing_paths = [
        file.path
        for file in table.get_files(listed.sources, missing_rows)
        # A member of an unchanged archive is available, though it may no longer count as an image.
        if version_tags.get(split_archive_path(file.path)[0]) != file.version_tag
    ]
    remaining_paths = table.get_paths(listed.sources, np.setdiff1d(image_rows, missing_rows))
    check_missing_images(missing_paths, remaining_paths, len(image_rows), set(listed.sources))


def _renumber_sources(
    table: FileTable, old_sources: tuple[str, ...], new_sources: tuple[str, ...]
) -> None:
    """Make `table` refer to `new_sources`. The rows of any other source become dead."""
    new_indices = {source: index for index, source in enumerate(new_sources)}
    source_indices = np.array([new_indices.get(source, -1) for source in old_sources])[
        table.source_indices
    ]
    table.is_live &= source_indices >= 0
    table.source_indices[:] = np.maximum(source_indices, 0)


def _remove_deleted_sources(
    inputs: RunInputs, table: FileTable, previous_table: FileTable
) -> RunInputs:
    """Remove each source that was one image and is deleted, because its path names that image."""
    is_whole_source = previous_table.is_live & (previous_table.names == "")
    deleted = np.setdiff1d(
        previous_table.source_indices[is_whole_source], table.source_indices[table.is_live]
    )
    if not len(deleted):
        return inputs
    deleted_sources = {inputs.sources[index] for index in deleted.tolist()}
    sources = tuple(source for source in inputs.sources if source not in deleted_sources)
    _renumber_sources(table, inputs.sources, sources)
    added = inputs.added_sources and tuple(
        s for s in inputs.added_sources if s not in deleted_sources
    )
    return replace(inputs, sources=sources, added_sources=added)


def _save_aliases(
    store: TableStore, previous_key: TableKey | None, aliases: dict[Digest, Digest]
) -> TableKey | None:
    """Return the key of a table that holds the aliases of `previous_key` and then `aliases`."""
    pairs = [(digest, identity) for digest, identity in aliases.items() if digest != identity]
    if not pairs:
        return previous_key
    if previous_key:
        pairs = store.read_array(previous_key, Array.ALIAS).tolist() + pairs
    table = cast_to_stored_type(Array.ALIAS, pairs)
    table = table[np.unique(table[:, 0, 0], return_index=True)[1]]
    key = make_table_key(TableKind.ALIASES, table)
    store.write_table(key, {Array.ALIAS: table}, durable=True)
    return key
