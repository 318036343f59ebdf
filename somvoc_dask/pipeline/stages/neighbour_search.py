"""The neighbours stage: index the embeddings by cell, and find each one's nearest neighbours."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec
from ...neighbours.inverted_file_index import InvertedFileIndex
from ...neighbours.top_k_accumulator import TopKAccumulator
from ...settings import Settings
from ...som.schedule import build_training_schedule
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.learned_models import load_som
from ...storage.manifest import TableKeys
from ...storage.partitioned_table import PartitionedTable
from ...storage.points import StoredPoints
from ...storage.schema import Array, TableKind
from ...storage.serialisation import encode_layout_attributes
from ...storage.tables import Arrays
from ..stage_outputs import Embeddings, NeighbourGraph
from .block_mapping import map_blocks
from .som_training import create_square_grid, train_and_store_som

# The dendrogram and the confidence use this many neighbours, whatever the smoothing uses.
GRAPH_NEIGHBOUR_COUNT = 15
# Up to this many points, comparing all pairs is faster than building an index.
_MAX_BRUTE_FORCE_POINTS = 16_384
_POINTS_PER_CELL = 512


def build_neighbour_graph(
    executor: TaskExecutor, embeddings: Embeddings, settings: Settings
) -> NeighbourGraph:
    """Sort the embeddings into the cells of an inverted file index, and search it for each."""
    points, cell_assignment_keys = _index_embeddings(executor, embeddings, settings.seed)
    neighbour_count = max(GRAPH_NEIGHBOUR_COUNT, settings.neighbours)
    search_block = partial(_search_block, points, neighbour_count)
    edges = map_blocks(
        executor,
        Stage.NEIGHBOURS,
        TableKind.NEIGHBOURS,
        points.fitted,
        search_block,
        neighbour_count,
    )
    return NeighbourGraph(points, edges, cell_assignment_keys)


def find_nearest_points(
    points: StoredPoints,
    queries: np.ndarray,
    neighbour_count: int,
    excluded_points: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's nearest points and its similarities to them, nearest first."""
    fitted, store = points.fitted, points.fitted.store

    def read_blocks(requests: Iterable[tuple[int, np.ndarray]]) -> Iterator[np.ndarray]:
        return store.map_in_batches(
            lambda index, rows: store.read_array(fitted.keys[index], Array.EMBEDDING, rows),
            requests,
        )

    cell_som = load_som(store, points.cell_som_key) if points.cell_som_key else None
    cell_sizes = store.read_array(points.layout_key, Array.CELL_SIZE)
    accumulator = TopKAccumulator(queries, neighbour_count, excluded_points)
    InvertedFileIndex(cell_sizes, cell_som, fitted.spans, read_blocks).search(queries, accumulator)
    # Inserted points are in no cell, so every query is compared with them.
    for block_index, span in enumerate(points.inserted.spans):
        candidates = points.inserted.read_block(Array.EMBEDDING, block_index)
        accumulator.add_candidates(candidates, len(fitted) + span.start, np.arange(len(queries)))
    return accumulator.get_result()


def _index_embeddings(
    executor: TaskExecutor, embeddings: Embeddings, seed: int
) -> tuple[StoredPoints, TableKeys]:
    """Return the points in the order of their cells, and the tables of their cell assignments."""
    store, vectors, rows = executor.store, embeddings.vectors, embeddings.rows
    cell_som_key, assignment_keys = None, tuple[TableKey, ...]()
    sorted_vectors, cell_sizes = vectors, np.array([len(vectors)])
    if len(vectors) > _MAX_BRUTE_FORCE_POINTS:
        grid = create_square_grid(len(vectors) / _POINTS_PER_CELL)
        cell_som_key = make_table_key(TableKind.CELL_SOM, vectors.keys)
        if not store.has_table(cell_som_key):
            schedule = build_training_schedule(grid, len(vectors))
            train_and_store_som(
                executor, Stage.CELLS, cell_som_key, vectors, Array.EMBEDDING, schedule, seed
            )
        assign_cells = partial(_assign_cells, vectors, cell_som_key)
        assignments = map_blocks(
            executor, Stage.PARTITION, TableKind.CELL_ASSIGNMENTS, vectors, assign_cells
        )
        cells, assignment_keys = assignments.read_all(Array.BMU), assignments.keys
        order = np.argsort(cells, kind="stable")
        sorted_vectors = _sort_by_cell(executor, vectors, assignments, cells, order)
        rows, cell_sizes = rows[order], np.bincount(cells, minlength=grid.unit_count)
    layout_key = make_table_key(TableKind.POINT_LAYOUT, vectors.keys, rows)
    if not store.has_table(layout_key):
        arrays = {Array.POINT_ROW: rows, Array.CELL_SIZE: cell_sizes}
        store.write_table(layout_key, arrays, encode_layout_attributes(vectors.sizes))
    no_insertions = PartitionedTable(store, (), ())
    return StoredPoints(sorted_vectors, no_insertions, layout_key, cell_som_key), assignment_keys


def _assign_cells(vectors: PartitionedTable, cell_som_key: TableKey, block_index: int) -> Arrays:
    """Stage the block's vectors in the order of their cells, so a cell is read contiguously."""
    block = vectors.read_block(Array.EMBEDDING, block_index)
    cells = load_som(vectors.store, cell_som_key).find_bmus(block)
    return {Array.BMU: cells, Array.STAGED_EMBEDDING: block[np.argsort(cells, kind="stable")]}


def _sort_by_cell(
    executor: TaskExecutor,
    vectors: PartitionedTable,
    assignments: PartitionedTable,
    cells: np.ndarray,
    order: np.ndarray,
) -> PartitionedTable:
    staged_positions = np.concatenate(
        [span.start + np.argsort(np.argsort(cells[span], kind="stable")) for span in vectors.spans]
    )[order]
    tasks = [
        TaskSpec(staged_positions[span], size, make_table_key(TableKind.SORTED_EMBEDDINGS, key))
        for key, span, size in zip(vectors.keys, vectors.spans, vectors.sizes, strict=True)
    ]
    gather_block = partial(_gather_staged_block, assignments)
    return vectors.replace_keys(executor.materialise_tables(Stage.SORT, gather_block, tasks))


def _gather_staged_block(assignments: PartitionedTable, staged_positions: np.ndarray) -> Arrays:
    return {Array.EMBEDDING: assignments.take_rows(Array.STAGED_EMBEDDING, staged_positions)}


def _search_block(points: StoredPoints, neighbour_count: int, block_index: int) -> Arrays:
    queries = points.fitted.read_block(Array.EMBEDDING, block_index)
    own_points = np.arange(*points.fitted.bounds[block_index : block_index + 2])
    neighbours, similarities = find_nearest_points(points, queries, neighbour_count, own_points)
    return {
        Array.NEIGHBOUR: neighbours,
        Array.SIMILARITY: similarities,
        Array.KTH_SIMILARITY: similarities[:, -1],
    }
