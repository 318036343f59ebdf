"""A run's file table, together with the sources that its rows refer to."""

from dataclasses import dataclass

import numpy as np

from ..io.file_reading import FileReference
from ..io.paths import format_path, is_absolute
from .fingerprints import TableKey, make_table_key
from .records import FileTable, FileTableAttributes
from .schema import TableKind
from .serialisation import (
    decode_file_table,
    decode_file_table_attributes,
    encode_file_table,
    encode_file_table_attributes,
)
from .tables import TableStore


@dataclass(frozen=True, eq=False)
class StoredFiles:
    sources: tuple[str, ...]
    key: TableKey
    table: FileTable
    attributes: FileTableAttributes

    @property
    def has_unhashed_files(self) -> bool:
        """Whether the rows name files although their digests are those of vectors."""
        return self.attributes.vector_source is not None and is_absolute(self.table.names[0])

    def get_paths(self, rows: np.ndarray) -> list[str]:
        """Return the escaped absolute path or URL of each of `rows`."""
        return self.table.get_paths(self.sources, rows)

    def format_paths(self, rows: np.ndarray) -> list[str]:
        """Return the paths of `rows` as exports show them."""
        return list(map(format_path, self.get_paths(rows)))

    def get_files(self, rows: np.ndarray) -> list[FileReference]:
        return self.table.get_files(self.sources, rows)

    def get_file(self, row: int) -> FileReference:
        return self.get_files(np.array([row]))[0]


def load_files(store: TableStore, sources: tuple[str, ...], key: TableKey) -> StoredFiles:
    attributes = decode_file_table_attributes(store.read_attributes(key))
    return StoredFiles(sources, key, decode_file_table(store.read_table(key)), attributes)


def save_files(
    store: TableStore, sources: tuple[str, ...], table: FileTable, attributes: FileTableAttributes
) -> StoredFiles:
    """Store `table` under a fingerprint of its content, unless it is stored already."""
    arrays, stored_attributes = encode_file_table(table), encode_file_table_attributes(attributes)
    key = make_table_key(TableKind.FILE_TABLE, stored_attributes, *arrays.values())
    if not store.has_table(key):
        store.write_table(key, arrays, stored_attributes)
    return StoredFiles(sources, key, table, attributes)
