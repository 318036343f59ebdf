"""Deciding which stored rows were kept, moved, replaced or deleted."""

from collections import defaultdict
from dataclasses import dataclass, field
from importlib.util import find_spec

import numpy as np

from ...errors import SkipCode
from ...io.file_reading import FileReference
from ...io.paths import join_source_path
from ...storage.catalogue import Catalogue
from ...storage.records import FileTable
from ..request import build_source_mismatch_error
from .content_inspection import ContentInspector, Digest, Inspection
from .listing_changes import ListedFile, ListingChanges, append_files, get_stored_file, update_row


@dataclass(frozen=True)
class Reconciliation:
    # Rows whose file is absent and was not found under another path.
    deleted_rows: list[int]
    # The subset of those whose image no other file holds.
    missing_rows: list[int]
    # From the new digest of a file whose pixels are unchanged to its image's identity.
    aliases: dict[Digest, Digest] = field(default_factory=dict)


def reconcile_by_metadata(table: FileTable, changes: ListingChanges) -> Reconciliation:
    """Apply `changes` to `table`, for a store that has no digests to compare."""
    replacements = dict(changes.modified)
    for row, file in changes.touched.items():
        if table.change_times[row]:
            replacements[row] = file
        else:
            update_row(table, row, file)
    table.is_live[[*changes.absent, *replacements]] = False
    append_files(table, [*changes.new, *replacements.values()])
    return Reconciliation(changes.absent, changes.absent)


def reconcile_by_content(
    table: FileTable,
    changes: ListingChanges,
    sources: tuple[str, ...],
    relocated_sources: list[int],
    inspector: ContentInspector,
) -> Reconciliation:
    """Apply `changes` to `table`, keeping each row whose image is unchanged or has moved.

    `relocated_sources` were given under a new path, and must hold most of their stored files.
    """
    catalogue = inspector.catalogue
    is_image, catalogued_count = catalogue.outcomes.is_image, len(catalogue.files.table)
    is_retried = _select_retried_rows(catalogue, inspector.is_decoder_outdated)
    is_unverified = np.isin(table.source_indices[:catalogued_count], relocated_sources) | is_retried
    is_unverified |= inspector.is_decoder_outdated | (
        catalogue.outcomes.skip_codes == SkipCode.UNREADABLE
    )
    unverified_rows = np.setdiff1d(
        np.flatnonzero(is_unverified & table.is_live[:catalogued_count]), changes.absent
    )
    unverified = {row: get_stored_file(table, row) for row in unverified_rows.astype(int).tolist()}
    unverified |= changes.touched | changes.modified
    # The rows of an unfinished run have no digest yet.
    replacements = {row: unverified.pop(row) for row in list(unverified) if row >= catalogued_count}
    absent_rows = [row for row in changes.absent if row < catalogued_count and is_image[row]]
    absent_sizes = set(table.sizes[absent_rows].tolist())
    move_candidates = [file for file in changes.new if file.size in absent_sizes]

    files = [
        FileReference(
            join_source_path(sources[f.source_index], f.name), f.size, f.version_tag, f.offset
        )
        for f in (*unverified.values(), *move_candidates)
    ]
    inspections = inspector.inspect_files(files, [*unverified, *[-1] * len(move_candidates)])
    inspections_by_row = dict(zip(unverified, inspections, strict=False))
    _check_relocated_sources(table, catalogue, inspections_by_row, relocated_sources)

    aliases = {}
    for row, (digest, has_same_bytes, has_same_pixels) in inspections_by_row.items():
        if not any(digest):
            # A failed read is no evidence of change, so the next run inspects the file again.
            continue
        if has_same_pixels or (has_same_bytes and not is_image[row] and not is_retried[row]):
            update_row(table, row, unverified[row])
            if not has_same_bytes:
                table.revised_digests[row] = digest
                aliases[digest] = tuple(catalogue.identities[row].tolist())
        else:
            replacements[row] = unverified[row]

    moves = _match_moves(catalogue, absent_rows, move_candidates, inspections[len(unverified) :])
    for row, file in moves.items():
        update_row(table, row, file)
    table.is_live[[*(row for row in changes.absent if row not in moves), *replacements]] = False
    deleted_rows = [row for row in absent_rows if row not in moves]
    missing_rows = _select_missing_rows(table, catalogue, deleted_rows, inspections)
    moved_files = set(moves.values())
    new_files = [file for file in changes.new if file not in moved_files]
    append_files(table, [*new_files, *replacements.values()])
    return Reconciliation(deleted_rows, missing_rows, aliases)


def _select_retried_rows(catalogue: Catalogue, is_decoder_outdated: bool) -> np.ndarray:
    """Return a mask of the skipped files that may be decoded now, though they are unchanged."""
    if is_decoder_outdated:
        return ~catalogue.outcomes.is_image
    return (catalogue.outcomes.skip_codes == SkipCode.NEEDS_HEIC) & bool(find_spec("pillow_heif"))


def _check_relocated_sources(
    table: FileTable,
    catalogue: Catalogue,
    inspections: dict[int, Inspection],
    source_indices: list[int],
) -> None:
    confirmed_rows = [
        row for row, i in inspections.items() if i.has_same_bytes or i.has_same_pixels
    ]
    for source_index in source_indices:
        is_in_source = table.is_live & (table.source_indices == source_index)
        if (
            2 * is_in_source[confirmed_rows].sum()
            <= is_in_source[: len(catalogue.files.table)].sum()
        ):
            raise build_source_mismatch_error(catalogue.store.location, catalogue.files.sources)


def _match_moves(
    catalogue: Catalogue,
    absent_rows: list[int],
    move_candidates: list[ListedFile],
    inspections: list[Inspection],
) -> dict[int, ListedFile]:
    """Return the new file of each of `absent_rows` whose bytes one of `move_candidates` has."""
    rows_by_digest = defaultdict(list)
    for row in absent_rows:
        rows_by_digest[tuple(catalogue.file_digests[row].tolist())].append(row)
    return {
        rows_by_digest[inspection.digest].pop(0): file
        for file, inspection in zip(move_candidates, inspections, strict=True)
        if rows_by_digest[inspection.digest]
    }


def _select_missing_rows(
    table: FileTable, catalogue: Catalogue, deleted_rows: list[int], inspections: list[Inspection]
) -> list[int]:
    """Return those of `deleted_rows` whose image no live row and no inspected file holds."""
    if not deleted_rows:
        return []
    present_digests = np.append(
        catalogue.identities[table.is_live[: len(catalogue.files.table)], 0],
        np.array([inspection.digest[0] for inspection in inspections], np.uint64),
    )
    is_present = np.isin(catalogue.identities[deleted_rows, 0], present_digests)
    is_present |= np.isin(catalogue.file_digests[deleted_rows, 0], present_digests)
    return np.array(deleted_rows)[~is_present].tolist()
