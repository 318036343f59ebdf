"""Dividing the rows of the file table into shards, independently of the number of workers."""

import math
from collections.abc import Sequence

import numpy as np

from ...features.extractor import ExtractorProfile, estimate_decoding_seconds
from ...numerics.sampling import sample_stratified_indices
from ...storage.fingerprints import compute_fingerprint
from ...storage.records import CodebookSample, FileTable, FileTableAttributes
from .listing_changes import append_values
from .purge import ReducedShard, remove_dead_rows

_TARGET_SHARD_COUNT, _TARGET_SAMPLE_SHARD_COUNT = 32, 16
_MIN_SHARD_SIZE, _MAX_SHARD_SIZE = 8, 1024
# Storing a shard takes a third of this.
_MIN_SHARD_SECONDS = 0.1
# The codebook is trained again once the collection grows, or its sample shrinks, by this factor.
_RESAMPLING_FACTOR = 10


def update_shards(
    table: FileTable,
    first_new_row: int,
    previous: FileTableAttributes | None,
    feature_basis: str,
    profile: ExtractorProfile,
    seed: int,
) -> tuple[CodebookSample, list[ReducedShard]]:
    """Put every live row of `table`, and no other, in a shard. Keep the shards that are valid."""
    live_count = int(table.is_live.sum())
    if previous and previous.feature_basis == feature_basis:
        sample = previous.sample
        shard_count, reduced_shards = remove_dead_rows(table, sample.shard_count)
        sampled_count = min(sample.population_size, profile.sample_image_count)
        has_grown = live_count >= _RESAMPLING_FACTOR * sample.population_size
        has_shrunk = _RESAMPLING_FACTOR * table.shard_sizes[:shard_count].sum() < sampled_count
        if not (has_grown or has_shrunk):
            append_shards(table, np.arange(first_new_row, len(table)), profile, feature_basis)
            return CodebookSample(
                shard_count, sample.population_size, sample.identifier
            ), reduced_shards
    return _shard_all_rows(table, feature_basis, profile, seed), []


def append_shards(
    table: FileTable,
    rows: np.ndarray,
    profile: ExtractorProfile,
    feature_basis: str,
    target_count: int = _TARGET_SHARD_COUNT,
) -> None:
    size = choose_shard_size(table.sizes[rows], profile, target_count)
    shards = [rows[start : start + size] for start in range(0, len(rows), size)]
    columns = table.source_indices, table.names, table.sizes, table.version_tags
    tokens = [
        compute_fingerprint(feature_basis, shard, *(column[shard] for column in columns))
        for shard in shards
    ]
    table.shard_rows = append_values(table.shard_rows, rows)
    table.shard_sizes = append_values(table.shard_sizes, list(map(len, shards)))
    table.shard_tokens = append_values(table.shard_tokens, tokens)


def choose_shard_size(
    file_sizes: Sequence[int] | np.ndarray,
    profile: ExtractorProfile,
    target_count: int = _TARGET_SHARD_COUNT,
) -> int:
    # A large photo takes longer to decode than its features take to extract.
    decoding_seconds = estimate_decoding_seconds(file_sizes) / max(1, len(file_sizes))
    min_size = max(
        _MIN_SHARD_SIZE, _MIN_SHARD_SECONDS / max(profile.seconds_per_image, decoding_seconds)
    )
    return int(np.clip(math.ceil(len(file_sizes) / target_count), min_size, _MAX_SHARD_SIZE))


def _shard_all_rows(
    table: FileTable, feature_basis: str, profile: ExtractorProfile, seed: int
) -> CodebookSample:
    """Replace all shards. The first ones hold a seeded sample, for the codebook."""
    table.shard_rows, table.shard_sizes = table.shard_rows[:0], table.shard_sizes[:0]
    table.shard_tokens = table.shard_tokens[:0]
    rows = _sort_by_path(table, np.flatnonzero(table.is_live))
    sample_size = min(len(rows), profile.sample_image_count)
    sample = sample_stratified_indices(len(rows), sample_size, seed, 0, 0, len(rows))
    append_shards(table, rows[sample], profile, feature_basis, _TARGET_SAMPLE_SHARD_COUNT)
    sample_tokens = table.shard_tokens
    append_shards(table, np.delete(rows, sample), profile, feature_basis)
    return CodebookSample(len(sample_tokens), len(rows), compute_fingerprint(sample_tokens))


def _sort_by_path(table: FileTable, rows: np.ndarray) -> np.ndarray:
    """Return an order that is independent of the store's history, and reads tars sequentially."""
    rows = rows[np.argsort(table.offsets[rows], kind="stable")]
    container_names = table.names[rows]
    if (is_in_tar := table.offsets[rows] >= 0).any():
        member_names = container_names[is_in_tar].tolist()
        container_names[is_in_tar] = [name.partition("!/")[0] for name in member_names]
    rows = rows[np.argsort(container_names, kind="stable")]
    return rows[np.argsort(table.source_indices[rows], kind="stable")]
