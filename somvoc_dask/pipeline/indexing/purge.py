"""The purge stage: remove the pixels, descriptors and names of deleted images from the store."""

from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec
from ...storage.fingerprints import TableKey, compute_fingerprint
from ...storage.records import FileTable
from ...storage.schema import VARIABLES, Array
from ...storage.serialisation import decode_read_outcomes
from ...storage.tables import Arrays, TableStore
from ..stages.feature_extraction import make_extraction_key
from ..stages.histogram_encoding import make_encoding_key

# Arrays that hold several entries for each image, and the arrays that count those.
_RAGGED_ARRAYS = {
    Array.THUMBNAIL: Array.THUMBNAIL_SIZE,
    Array.KEYPOINT: Array.KEYPOINT_COUNT,
    Array.DESCRIPTOR: Array.KEYPOINT_COUNT,
}


@dataclass(frozen=True, eq=False)
class ReducedShard:
    previous_token: str
    token: str
    # Which of the shard's previous rows remain.
    row_mask: np.ndarray


def remove_dead_rows(table: FileTable, sample_shard_count: int) -> tuple[int, list[ReducedShard]]:
    """Remove the dead rows from the shards of `table`.

    Return the new `sample_shard_count`, and the shards that lost some but not all of their rows.
    """
    is_live = table.is_live[table.shard_rows]
    reduced_shards, tokens, sizes = [], [], []
    for span, token in zip(table.shard_spans, table.shard_tokens.tolist(), strict=True):
        row_mask = is_live[span]
        tokens.append(token if row_mask.all() else compute_fingerprint(token, row_mask))
        sizes.append(int(row_mask.sum()))
        if row_mask.any() and not row_mask.all():
            reduced_shards.append(ReducedShard(token, tokens[-1], row_mask))
    table.shard_rows = table.shard_rows[is_live]
    table.shard_sizes = np.array(list(filter(None, sizes)), table.shard_sizes.dtype)
    table.shard_tokens = np.array(list(compress(tokens, sizes)), table.shard_tokens.dtype)
    return int(np.count_nonzero(sizes[:sample_shard_count])), reduced_shards


def purge_tables(
    executor: TaskExecutor, shards: list[ReducedShard], codebook_key: TableKey | None, pyramid: int
) -> None:
    """Copy each shard's stored tables without its dead rows, so that none is extracted again.

    `codebook_key` and `pyramid` are those that the stored histograms were encoded with.
    """
    make_keys = make_extraction_key, lambda token: make_encoding_key(token, codebook_key, pyramid)
    tasks = [
        TaskSpec((make_key(shard.previous_token), shard.row_mask), key=make_key(shard.token))
        for shard in shards
        for make_key in make_keys
        if executor.store.has_table(make_key(shard.previous_token))
    ]
    executor.materialise_tables(
        Stage.PURGE, partial(_filter_table, executor.store), tasks, "tables"
    )


def _filter_table(store: TableStore, selection: tuple[TableKey, np.ndarray]) -> Arrays:
    key, row_mask = selection
    arrays = store.read_table(key)
    image_mask = row_mask[decode_read_outcomes(arrays).is_image]

    def get_mask(array: Array) -> np.ndarray:
        if array in _RAGGED_ARRAYS:
            return image_mask.repeat(arrays[_RAGGED_ARRAYS[array]])
        return row_mask if VARIABLES[array].dimensions[0] == "row" else image_mask

    return {array: values[get_mask(array)] for array, values in arrays.items()}
