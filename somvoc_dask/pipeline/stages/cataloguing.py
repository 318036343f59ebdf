"""Gathering what reading each file gave from the shards' tables into one table."""

import numpy as np

from ...storage.catalogue import Catalogue
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.manifest import FeatureKeys, TableKeys
from ...storage.schema import Array, TableKind
from ...storage.serialisation import READ_OUTCOME_ARRAYS, decode_read_outcomes, encode_read_outcomes
from ...storage.stored_files import StoredFiles
from ...storage.tables import Arrays, TableStore
from ..stage_outputs import Codebook, StoredDescriptors


def build_catalogue(
    store: TableStore,
    files: StoredFiles,
    aliases_key: TableKey | None,
    descriptors: StoredDescriptors,
    codebook: Codebook,
    encoding_keys: TableKeys,
    previous: Catalogue | None,
) -> Catalogue:
    """Return the catalogue of `encoding_keys`. Only the shards that `previous` lacks are read."""
    key = make_table_key(TableKind.CATALOGUE, encoding_keys, len(files.table))
    if not store.has_table(key):
        store.write_table(key, _gather_outcomes(store, files, encoding_keys, previous))
    keys = FeatureKeys(descriptors.keys, codebook.key, encoding_keys, key)
    return Catalogue(store, files, keys, aliases_key)


def _gather_outcomes(
    store: TableStore, files: StoredFiles, encoding_keys: TableKeys, previous: Catalogue | None
) -> Arrays:
    columns = encode_read_outcomes(
        decode_read_outcomes({Array.DIGEST: np.zeros((len(files.table), 2))})
    )
    if previous:
        for array, values in encode_read_outcomes(previous.outcomes).items():
            columns[array][: len(values)] = values
    gathered_keys = set(previous.keys.encoding if previous else ())

    def gather_shard(key: TableKey, span: slice) -> None:
        if key not in gathered_keys:
            outcomes = decode_read_outcomes(
                store.read_table(key, list(READ_OUTCOME_ARRAYS.values()))
            )
            for array, values in encode_read_outcomes(outcomes).items():
                columns[array][files.table.shard_rows[span]] = values

    store.map_concurrently(gather_shard, encoding_keys, files.table.shard_spans)
    return columns
