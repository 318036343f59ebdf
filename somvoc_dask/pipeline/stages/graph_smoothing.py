"""The smooth stages: replace each embedding with a weighted mean of it and its neighbours."""

from functools import partial

import numpy as np
import scipy.sparse

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor
from ...neighbours.edge_weights import compute_edge_weights
from ...numerics.normalisation import normalise_rows
from ...settings import Settings
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays
from ..stage_outputs import NeighbourGraph, SmoothedEmbeddings
from .block_mapping import map_blocks

_PASSES = (Stage.SMOOTH1, TableKind.FIRST_SMOOTHING), (Stage.SMOOTH2, TableKind.SECOND_SMOOTHING)
# Weight multiplier for a k-NN edge that is not reciprocal.
_NON_RECIPROCAL_EDGE_WEIGHT = 0.3


def smooth_embeddings(
    executor: TaskExecutor, graph: NeighbourGraph, settings: Settings
) -> SmoothedEmbeddings:
    """Smooth over `settings.neighbours` neighbours. With none, return the embeddings unchanged."""
    vectors, neighbour_count, pass_keys = graph.points.fitted, settings.neighbours, []
    for stage, kind in _PASSES if neighbour_count else ():
        smooth_block = partial(_smooth_block, vectors, graph.edges, neighbour_count)
        vectors = map_blocks(executor, stage, kind, vectors, smooth_block, neighbour_count)
        pass_keys.append(vectors.keys)
    return SmoothedEmbeddings(vectors, tuple(pass_keys))


def _smooth_block(
    vectors: PartitionedTable, edges: PartitionedTable, neighbour_count: int, block_index: int
) -> Arrays:
    neighbours = edges.read_block(Array.NEIGHBOUR, block_index)[:, :neighbour_count]
    similarities = edges.read_block(Array.SIMILARITY, block_index)[:, :neighbour_count]
    distinct_neighbours, columns = np.unique(neighbours.ravel(), return_inverse=True)
    kth_similarities = edges.take_rows(Array.KTH_SIMILARITY, distinct_neighbours)[columns]
    weights = compute_edge_weights(similarities).ravel()
    weights *= np.where(similarities.ravel() >= kth_similarities, 1, _NON_RECIPROCAL_EDGE_WEIGHT)
    sums = vectors.read_block(Array.EMBEDDING, block_index).astype(np.float32)
    row_starts = np.arange(0, len(weights) + 1, neighbour_count)
    shape = len(sums), len(distinct_neighbours)
    adjacency = scipy.sparse.csr_array((weights, columns, row_starts), shape).tocsc()
    for indices, [values] in vectors.iterate_rows([Array.EMBEDDING], distinct_neighbours):
        sums += adjacency[:, indices[0] : indices[-1] + 1] @ values.astype(np.float32)
    return {Array.EMBEDDING: normalise_rows(sums)}
