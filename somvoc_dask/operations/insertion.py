"""Adding images to a run's categories without fitting it again."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..diagnostics.events import Stage
from ..execution.executor import TaskExecutor, TaskSpec
from ..pipeline.inputs.format_selection import get_input_format
from ..pipeline.result_builder import ResultBuilder
from ..pipeline.stage_outputs import Codebook
from ..pipeline.stages.category_som import compute_bmu_similarities
from ..pipeline.stages.duplicate_detection import detect_duplicates
from ..pipeline.stages.projection import FEATURE_ARRAYS
from ..storage.catalogue import Catalogue
from ..storage.fingerprints import make_table_key
from ..storage.manifest import Manifest, TableKeys
from ..storage.partitioned_table import PartitionedTable
from ..storage.points import Fit
from ..storage.result import Result
from ..storage.schema import Array, TableKind
from ..storage.tables import Arrays
from .prediction import NeighbourFinder, Neighbourhoods, select_reference_points

_BLOCK_SIZE = 4096
_NEIGHBOURHOOD_ARRAYS = Array.EMBEDDING, Array.NEIGHBOUR, Array.SIMILARITY
# An image with a lower confidence fits no category.
_MIN_CONFIDENCE = 0.5
# A refit is due when the inserted images' share of misfits exceeds the fitted images' by this much.
_MAX_EXCESS_MISFIT_SHARE = 0.2
_MIN_MISFIT_COUNT = 3


@dataclass(frozen=True)
class InsertionSummary:
    inserted_count: int
    # How many of those fit no category.
    misfit_count: int
    is_refit_due: bool


def insert_sources(executor: TaskExecutor, previous: Result, sources: list[str]) -> Result:
    """Return `previous` with the new images of `sources`. No other image's category changes."""
    data = get_input_format(previous.manifest.inputs).append_sources(executor, previous, sources)
    if data is None:
        return previous
    codebook = Codebook(previous.manifest.features.codebook)
    images = data.encode_histograms(executor, data.extract_descriptors(executor), codebook)
    catalogue = images.catalogue
    new_keys = _store_neighbourhoods(executor, previous, catalogue)
    fit = Fit(
        executor.store,
        replace(previous.fit.keys, insertions=previous.fit.keys.insertions + new_keys),
    )
    builder = replace(ResultBuilder.from_result(previous), catalogue=catalogue, fit=fit)
    for key in new_keys:
        _append_points(
            builder,
            previous,
            Neighbourhoods(*executor.store.read_arrays(key, _NEIGHBOURHOOD_ARRAYS)),
        )
    result_key = builder.write_result(data.inputs.user_tables.edits)
    duplicates = detect_duplicates(executor, images, fit, data.inputs, previous)
    manifest = Manifest(data.inputs, catalogue.keys, fit.keys, result_key, duplicates)
    return Result(executor.store, manifest, catalogue)


def summarise_insertions(result: Result) -> InsertionSummary:
    points, fitted_count = result.point_columns, len(result.fit.points.fitted)
    is_misfit = points.is_outlier | (points.confidences < _MIN_CONFIDENCE)
    inserted_count, misfit_count = (
        len(is_misfit) - fitted_count,
        int(is_misfit[fitted_count:].sum()),
    )
    max_share = is_misfit[:fitted_count].mean() + _MAX_EXCESS_MISFIT_SHARE
    is_refit_due = misfit_count >= _MIN_MISFIT_COUNT and misfit_count / inserted_count > max_share
    return InsertionSummary(inserted_count, misfit_count, bool(is_refit_due))


def _store_neighbourhoods(
    executor: TaskExecutor, previous: Result, catalogue: Catalogue
) -> TableKeys:
    rows = catalogue.distinct_rows[catalogue.distinct_rows >= len(previous.catalogue.files.table)]
    blocks = [rows[start : start + _BLOCK_SIZE] for start in range(0, len(rows), _BLOCK_SIZE)]
    tasks = [
        TaskSpec(
            (block, catalogue.feature_indices[block]),
            len(block),
            make_table_key(
                TableKind.INSERTION,
                previous.manifest.result_key,
                block,
                catalogue.identities[block],
            ),
        )
        for block in blocks
    ]
    search_block = partial(_search_block, NeighbourFinder.from_result(previous), catalogue.features)
    return executor.materialise_tables(Stage.INSERT, search_block, tasks)


def _search_block(
    finder: NeighbourFinder, features: PartitionedTable, block: tuple[np.ndarray, np.ndarray]
) -> Arrays:
    rows, feature_indices = block
    items = finder.find_neighbourhoods(
        {array: features.take_rows(array, feature_indices) for array in FEATURE_ARRAYS}
    )
    values = items.embeddings, items.neighbours, items.similarities
    return {Array.POINT_ROW: rows, **dict(zip(_NEIGHBOURHOOD_ARRAYS, values, strict=True))}


def _append_points(builder: ResultBuilder, previous: Result, items: Neighbourhoods) -> None:
    points = previous.point_columns
    references = select_reference_points(previous, items, points.categories)
    unedited_references = select_reference_points(previous, items, points.unedited_categories)
    bmus = points.bmus[references]
    bmu_similarities = compute_bmu_similarities(previous.fit.som, bmus, items.embeddings)
    builder.bmus = np.append(builder.bmus, bmus)
    builder.bmu_similarities = np.append(builder.bmu_similarities, bmu_similarities)
    builder.unedited_categories = np.append(
        builder.unedited_categories, points.unedited_categories[unedited_references]
    )
    builder.assignment.categories = np.append(
        builder.assignment.categories, points.categories[references]
    )
