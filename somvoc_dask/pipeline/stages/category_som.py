"""The map and bmus stages: train the category SOM, and find each point's best-matching unit."""

import math
from functools import partial

import numpy as np

from ...diagnostics.events import Stage
from ...errors import UsageError
from ...execution.executor import TaskExecutor
from ...numerics.normalisation import normalise_rows
from ...settings import MAX_UNIT_COUNT, Settings, make_integer_parser, parse_argument
from ...som.grid import Grid
from ...som.model import SomModel
from ...som.schedule import append_sharpening_steps, build_training_schedule
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.learned_models import load_som
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays
from ..stage_outputs import CategorySom, NeighbourGraph, SmoothedEmbeddings
from .block_mapping import map_blocks
from .som_training import create_exact_grid, create_square_grid, train_and_store_som

# A unit for each point up to this many, so that a class of five images need not share its units.
_MIN_UNIT_LIMIT = 5000
# Above that, units per square root of the point count: 40,000 for a million.
_UNITS_PER_SQRT_POINT = 40


def train_category_som(
    executor: TaskExecutor, graph: NeighbourGraph, smoothed: SmoothedEmbeddings, settings: Settings
) -> CategorySom:
    """Train a SOM on the smoothed embeddings, and assign each point to its best-matching unit."""
    vectors = smoothed.vectors
    grid = choose_category_grid(settings, len(vectors))
    key = make_table_key(
        TableKind.CATEGORY_SOM, vectors.keys, grid.shape, settings.rule, settings.merge
    )
    if not executor.store.has_table(key):
        schedule = build_training_schedule(grid, len(vectors), rule=settings.rule)
        if settings.merge:
            schedule = append_sharpening_steps(schedule, len(vectors))
        train_and_store_som(
            executor, Stage.MAP, key, vectors, Array.EMBEDDING, schedule, settings.seed
        )
    assign_bmus = partial(_assign_bmus, vectors, graph.points.fitted, key)
    return CategorySom(
        key, map_blocks(executor, Stage.BMUS, TableKind.BMUS, vectors, assign_bmus, key)
    )


def validate_som_settings(settings: Settings) -> None:
    """Raise UsageError if `categories` conflicts with a SOM whose units are not merged."""
    if settings.merge or settings.categories == "auto":
        return
    if settings.map and settings.categories != math.prod(settings.map):
        raise UsageError(
            f"without merging, each of the map's {math.prod(settings.map)} units is a category; "
            f"to get {settings.categories} give --merge, and otherwise --categories auto"
        )
    parse_argument("categories", settings.categories, make_integer_parser(1, MAX_UNIT_COUNT))


def choose_category_grid(settings: Settings, point_count: int) -> Grid:
    if settings.map:
        return Grid(settings.map[0], settings.map[1])
    if settings.merge:
        unit_limit = max(_MIN_UNIT_LIMIT, _UNITS_PER_SQRT_POINT * point_count**0.5)
        return create_square_grid(min(point_count, unit_limit, MAX_UNIT_COUNT))
    if isinstance(settings.categories, int):
        return create_exact_grid(settings.categories)
    return create_square_grid(point_count**0.5)


def compute_bmu_similarities(som: SomModel, bmus: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each of `embeddings` to its unit in `bmus`."""
    return np.einsum("ij,ij->i", embeddings, normalise_rows(som.centred_weights[bmus] + som.origin))


def _assign_bmus(
    smoothed: PartitionedTable, unsmoothed: PartitionedTable, som_key: TableKey, block_index: int
) -> Arrays:
    som = load_som(smoothed.store, som_key)
    bmus = som.find_bmus(smoothed.read_block(Array.EMBEDDING, block_index))
    embeddings = unsmoothed.read_block(Array.EMBEDDING, block_index)
    return {Array.BMU: bmus, Array.BMU_SIMILARITY: compute_bmu_similarities(som, bmus, embeddings)}
