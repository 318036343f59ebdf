"""Comparing a listing with the stored file table, and updating that table."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...io.directory_listing import Listing
from ...storage.records import FileTable

# The columns of `FileTable` for the fields of `ListedFile`.
_COLUMN_NAMES = "source_indices", "names", "sizes", "version_tags", "offsets", "change_times"


class ListedFile(NamedTuple):
    source_index: int
    name: str
    size: int
    version_tag: int
    offset: int
    change_time: int


@dataclass
class ListingChanges:
    """How a listing differs from a file table."""

    # Files that have no row.
    new: list[ListedFile] = field(default_factory=list)
    # Rows whose file is known to be absent.
    absent: list[int] = field(default_factory=list)
    # Rows whose file has another size or version tag.
    modified: dict[int, ListedFile] = field(default_factory=dict)
    # Rows whose file has only another change time. A copy that preserves times changes no more.
    touched: dict[int, ListedFile] = field(default_factory=dict)


def get_listed_files(source_index: int, listing: Listing) -> list[ListedFile]:
    return [
        ListedFile(source_index, name, *metadata, listing.change_times.get(name, 0))
        for name, metadata in listing.files.items()
    ]


def get_stored_file(table: FileTable, row: int) -> ListedFile:
    return ListedFile(*(getattr(table, name).item(row) for name in _COLUMN_NAMES))


def compare_listings(table: FileTable, listings: list[Listing]) -> ListingChanges:
    """Compare `table` with the listing of each of its sources, by metadata alone."""
    live_rows = np.flatnonzero(table.is_live)
    keys = zip(
        table.source_indices[live_rows].tolist(), table.names[live_rows].tolist(), strict=True
    )
    unlisted_rows = dict(zip(keys, live_rows.tolist(), strict=True))
    sizes, version_tags = table.sizes.tolist(), table.version_tags.tolist()
    change_times, changes = table.change_times.tolist(), ListingChanges()
    for source_index, listing in enumerate(listings):
        for file in get_listed_files(source_index, listing):
            if (row := unlisted_rows.pop((source_index, file.name), None)) is None:
                changes.new.append(file)
            elif (sizes[row], version_tags[row]) != (file.size, file.version_tag):
                changes.modified[row] = file
            elif change_times[row] != file.change_time:
                changes.touched[row] = file
    # A failed request says nothing about the file, or about the files under a directory.
    failed_prefixes = [
        tuple(name.removesuffix("/") + end for name in listing.failed_names for end in ("/", "!/"))
        for listing in listings
    ]
    changes.absent = [
        row
        for (source_index, name), row in unlisted_rows.items()
        if name not in listings[source_index].failed_names
        and not name.startswith(failed_prefixes[source_index])
    ]
    return changes


def update_row(table: FileTable, row: int, file: ListedFile) -> None:
    for name, value in zip(_COLUMN_NAMES, file, strict=True):
        getattr(table, name)[row] = value


def append_files(table: FileTable, files: list[ListedFile]) -> None:
    for name, values in zip(_COLUMN_NAMES, zip(*sorted(files), strict=True), strict=False):
        setattr(table, name, append_values(getattr(table, name), values))
    table.is_live = append_values(table.is_live, np.ones(len(files)))
    table.revised_digests = append_values(table.revised_digests, np.zeros((len(files), 2)))


def append_values(column: np.ndarray, values: ArrayLike) -> np.ndarray:
    """Return `column` followed by `values`, in the type of `column`."""
    return np.concatenate([column, np.asarray(values, column.dtype)])
