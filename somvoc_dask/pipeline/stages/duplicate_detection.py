"""The candidates and thumbnails stages: find neighbours that may be copies of one picture."""

from functools import lru_cache, partial

import numpy as np

from ...diagnostics.events import Stage
from ...duplicates.thumbnail_matching import (
    decode_thumbnail,
    match_thumbnails,
    select_candidate_neighbours,
)
from ...execution.executor import TaskExecutor, TaskSpec
from ...storage.fingerprints import make_table_key
from ...storage.manifest import DuplicateKeys, RunInputs, TableKeys
from ...storage.partitioned_table import PartitionedTable
from ...storage.points import Fit
from ...storage.result import Result
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays
from ...storage.thumbnails import read_thumbnails
from ..stage_outputs import EncodedImages
from .duplicate_verification import build_components, verify_components

_PAIR_BATCH_SIZE = 8192
_THUMBNAIL_CACHE_SIZE = 2048
# Up to these point counts, every point's nearest neighbours are compared, which also finds degraded
# copies. With a slow extractor that adds little to the run's time.
_MAX_EXHAUSTIVE_POINTS, _MAX_EXHAUSTIVE_POINTS_IF_SLOW = 500, 50_000
_SLOW_SECONDS_PER_IMAGE = 0.05


def detect_duplicates(
    executor: TaskExecutor,
    images: EncodedImages,
    fit: Fit,
    inputs: RunInputs,
    previous: Result | None,
) -> DuplicateKeys:
    """Compare unusually near neighbours as thumbnails, and verify the matches on their files."""
    candidate_keys = _find_candidate_pairs(executor, images, fit)
    components = build_components(images.catalogue, fit, candidate_keys, inputs.generation)
    previous_key = previous.manifest.duplicates.verified if previous else None
    return DuplicateKeys(candidate_keys, verify_components(executor, components, previous_key))


def _find_candidate_pairs(executor: TaskExecutor, images: EncodedImages, fit: Fit) -> TableKeys:
    edges, catalogue = fit.neighbours, images.catalogue
    is_slow = images.seconds_per_image > _SLOW_SECONDS_PER_IMAGE
    is_exhaustive = len(edges) <= (
        _MAX_EXHAUSTIVE_POINTS_IF_SLOW if is_slow else _MAX_EXHAUSTIVE_POINTS
    )
    keys = tuple(make_table_key(TableKind.DUPLICATES, key) for key in edges.keys)
    missing_keys = executor.store.find_missing_tables(keys)
    selections = [
        TaskSpec(block_index, edges.sizes[block_index], key)
        for block_index, key in enumerate(keys)
        if key in missing_keys
    ]
    selected_pairs = executor.map_tasks(
        Stage.CANDIDATES, partial(_select_pairs, edges, is_exhaustive), selections
    )
    # A task carries the feature indices of its own pairs only, which are few.
    comparisons = [
        TaskSpec(
            (pairs, catalogue.feature_indices[fit.point_rows[pairs]]), task.item_count, task.key
        )
        for task, pairs in zip(selections, selected_pairs, strict=True)
    ]
    executor.materialise_tables(
        Stage.COPIES, partial(_compare_pairs, catalogue.features), comparisons
    )
    return keys


def _select_pairs(edges: PartitionedTable, is_exhaustive: bool, block_index: int) -> np.ndarray:
    similarities = edges.read_block(Array.SIMILARITY, block_index)
    rows, ranks = np.nonzero(select_candidate_neighbours(similarities, is_exhaustive))
    neighbours = edges.read_block(Array.NEIGHBOUR, block_index)[rows, ranks]
    pairs = np.column_stack([edges.bounds[block_index] + rows, neighbours])
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _compare_pairs(features: PartitionedTable, pairs: tuple[np.ndarray, np.ndarray]) -> Arrays:
    """`pairs` holds the pairs twice: as points, and as feature indices."""
    point_pairs, feature_pairs = pairs
    is_match = []
    for start in range(0, len(point_pairs), _PAIR_BATCH_SIZE):
        feature_indices = feature_pairs[start : start + _PAIR_BATCH_SIZE].ravel()
        # The report verifies every thumbnail's checksum, and so detects any damage.
        jpegs = read_thumbnails(features, feature_indices, verify=False)
        thumbnails = map(lru_cache(_THUMBNAIL_CACHE_SIZE)(decode_thumbnail), jpegs)
        for first, second in zip(thumbnails, thumbnails, strict=True):
            is_match.append(
                first is not None and second is not None and match_thumbnails(first, second)
            )
    return {Array.CANDIDATE_PAIR: point_pairs[np.array(is_match, bool)]}
