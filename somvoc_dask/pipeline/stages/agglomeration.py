"""The group stage: merge the category SOM's occupied units into a dendrogram."""

from functools import partial

import numpy as np
import scipy.sparse

from ...clustering.category_tree import build_category_tree
from ...clustering.units import OccupiedUnits
from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec
from ...neighbours.edge_weights import compute_edge_weights
from ...numerics.aggregation import sum_by_key
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.learned_models import encode_category_tree
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays
from ..stage_outputs import (
    METHOD_VERSION,
    CategorySom,
    Embeddings,
    NeighbourGraph,
    SmoothedEmbeddings,
)
from .neighbour_search import GRAPH_NEIGHBOUR_COUNT


def agglomerate_units(
    executor: TaskExecutor,
    embeddings: Embeddings,
    graph: NeighbourGraph,
    smoothed: SmoothedEmbeddings,
    som: CategorySom,
) -> TableKey:
    """Build the tree from each unit's mean embedding and the edges between units."""
    key = make_table_key(TableKind.DENDROGRAM, som.bmus.keys, METHOD_VERSION)
    merge_units = partial(_merge_units, embeddings.projection_key, graph, smoothed.vectors)
    executor.materialise_tables(Stage.GROUP, merge_units, [TaskSpec(som.bmus, len(som.bmus), key)])
    return key


def _merge_units(
    projection_key: TableKey | None,
    graph: NeighbourGraph,
    smoothed: PartitionedTable,
    bmu_table: PartitionedTable,
) -> Arrays:
    indices, point_units, counts = np.unique(
        bmu_table.read_all(Array.BMU), return_inverse=True, return_counts=True
    )
    sizes = counts.astype(np.float32)
    means = _sum_by_unit(graph.points.fitted, point_units) / sizes[:, None]
    if projection_key:
        [mean_similarity], [is_homogeneous] = smoothed.store.read_arrays(
            projection_key, [Array.MEAN_SIMILARITY, Array.IS_HOMOGENEOUS]
        )
    else:
        # Without a projection, the embeddings are the features themselves.
        mean_similarity, is_homogeneous = np.square(sizes @ means / sizes.sum()).sum(), False
    tree = build_category_tree(
        OccupiedUnits(indices, sizes, means),
        _sum_by_unit(smoothed, point_units),
        _contract_graph(graph.edges, point_units),
        float(mean_similarity),
        bool(is_homogeneous),
    )
    return encode_category_tree(tree)


def _sum_by_unit(vectors: PartitionedTable, point_units: np.ndarray) -> np.ndarray:
    shape = point_units.max() + 1, *vectors.read_row_shape(Array.EMBEDDING)
    unit_sums = np.zeros(shape, np.float32)
    for block_index, span in enumerate(vectors.spans):
        block = vectors.read_block(Array.EMBEDDING, block_index).astype(np.float32)
        units, sums = sum_by_key(point_units[span], block)
        unit_sums[units] += sums
    return unit_sums


def _contract_graph(edges: PartitionedTable, point_units: np.ndarray) -> scipy.sparse.csr_array:
    """Return the total weight of the k-NN edges from each unit's points to each other unit's."""
    shape = (point_units.max() + 1,) * 2
    adjacency = scipy.sparse.csr_array(shape, dtype=np.float32)
    for block_index, span in enumerate(edges.spans):
        similarities = edges.read_block(Array.SIMILARITY, block_index)
        weights = compute_edge_weights(similarities)[:, :GRAPH_NEIGHBOUR_COUNT]
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        neighbours = edges.read_block(Array.NEIGHBOUR, block_index)[:, :GRAPH_NEIGHBOUR_COUNT]
        endpoints = point_units[span].repeat(GRAPH_NEIGHBOUR_COUNT), point_units[neighbours.ravel()]
        adjacency += scipy.sparse.csr_array((weights.ravel(), endpoints), shape)
    return adjacency
