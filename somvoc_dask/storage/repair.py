"""Finding damaged tables, and recovering what a lost root named."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress

from ..errors import DamagedStoreError
from .catalogue import Catalogue, load_catalogue
from .edit_log import read_edit_attributes
from .fingerprints import TableKey, get_table_kind
from .manifest import Manifest, UserTables
from .schema import TableKind
from .serialisation import decode_result_attributes, list_table_keys
from .tables import TableStore, get_marker_path

_VERIFICATION_THREAD_COUNT = 4


def delete_damaged_tables(store: TableStore, manifest: Manifest) -> list[TableKey]:
    """Verify every table of `manifest`, delete those that fail, and return their keys."""

    def is_damaged(key: TableKey) -> bool:
        try:
            store.read_table(key)
        except DamagedStoreError:
            return True
        return False

    keys = sorted(list_table_keys(manifest))
    with ThreadPoolExecutor(_VERIFICATION_THREAD_COUNT) as pool:
        damaged_keys = list(compress(keys, pool.map(is_damaged, keys)))
    for key in damaged_keys:
        store.delete_table(key)
    return damaged_keys


def load_intact_catalogue(store: TableStore, manifest: Manifest) -> Catalogue | None:
    """Return the catalogue of `manifest`, or None if a table that it summarises is missing."""
    features = manifest.features
    keys = [manifest.inputs.file_table_key, features.catalogue, *features.encoding]
    if not store.find_missing_tables(keys):
        return load_catalogue(store, manifest)
    # A recomputed shard may skip other files than before, which would shift its feature indices.
    store.delete_table(features.catalogue)
    return None


def find_user_tables(store: TableStore) -> UserTables:
    """Return the edits and the aliases of a store that has lost its root."""

    def get_modification_time(key: TableKey) -> float:
        return 0 if store.is_remote else os.path.getmtime(store.get_full_path(get_marker_path(key)))

    def list_keys(kind: TableKind) -> list[TableKey]:
        keys = [key for key in store.list_tables() if get_table_kind(key) == kind]
        return sorted(filter(store.has_table, keys), key=get_modification_time)

    creation_times = {}
    for key in list_keys(TableKind.EDIT):
        with suppress(DamagedStoreError):
            creation_time = read_edit_attributes(store, key).creation_time
            creation_times[key] = creation_time or get_modification_time(key)
    edit_keys = tuple(sorted(creation_times, key=creation_times.__getitem__))
    for key in list_keys(TableKind.RESULT):
        # A result lists the edits in effect, which leaves out those that were undone.
        with suppress(DamagedStoreError):
            edit_keys = tuple(
                decode_result_attributes(store.read_attributes(key), edit_keys).edit_keys
            )
    return UserTables(edit_keys, aliases=next(reversed(list_keys(TableKind.ALIASES)), None))
