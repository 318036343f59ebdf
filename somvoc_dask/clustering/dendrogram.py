"""Agglomerative clustering of SOM units on a sparse graph, and cuts of the dendrogram."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from ..neighbours.top_k_accumulator import MISSING_SIMILARITY, TopKAccumulator
from ..numerics.aggregation import sum_by_key
from ..numerics.normalisation import normalise_rows

# Up to this many clusters, each round also searches for similar clusters that share no edge.
_MAX_SEARCHED_CLUSTERS = 4096
_SEARCH_NEIGHBOUR_COUNT = 8
_EDGE_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Linkage:
    """The cost of a merge, which rises with angle and size, and falls with shared k-NN edges."""

    # The cosine distance is measured from this value. A larger one makes size count for more.
    similarity_offset: float
    # Ward's size factor saturates at this value.
    max_size_factor: float
    connectivity_weight: float

    def compute_costs(
        self, similarities: np.ndarray, ward_sizes: np.ndarray, connectivities: np.ndarray
    ) -> np.ndarray:
        size_factors = ward_sizes / (1 + ward_sizes / self.max_size_factor)
        distances = self.similarity_offset - similarities
        return distances * size_factors / (1 + self.connectivity_weight * connectivities)


# Ward's linkage separates similar classes best, but it splits large ones and merges small ones.
EVEN_LINKAGE = Linkage(similarity_offset=2, max_size_factor=np.inf, connectivity_weight=2)
UNEVEN_LINKAGE = Linkage(similarity_offset=1.01, max_size_factor=3, connectivity_weight=10)


@dataclass(frozen=True)
class Dendrogram:
    """Merges of SOM units, by ascending height. One unit of each cluster is its representative.

    Attributes
    ----------
    merges : ndarray of shape (n_merges, 2)
        The representatives of the two clusters. The first represents the merged cluster.
    heights : ndarray of shape (n_merges,)
        The linkage cost of each merge, raised if necessary to the heights of its children.
    """

    merges: np.ndarray
    heights: np.ndarray

    @property
    def leaf_count(self) -> int:
        return len(self.merges) + 1

    def label_clusters(self, count: int, units: np.ndarray) -> np.ndarray:
        """Return the cluster, numbered from 0, of each of `units` in the cut into `count`."""
        return self._label_trees(self.merges[: max(0, self.leaf_count - count)], units)

    def divide_cluster(self, count: int, units: np.ndarray) -> np.ndarray:
        """Split `units`, one per point, into up to `count` clusters, and number those from 0.

        The highest merges among `units` are undone, except those that would separate less than a
        tenth of the mean cluster size.
        """
        sizes = np.bincount(units, minlength=self.merges.max(initial=0) + 1).tolist()
        min_size, eligible_indices = max(1, len(units) / count / 10), []
        for merge_index, (target, source) in enumerate(self.merges.tolist()):
            if min(sizes[target], sizes[source]) >= min_size:
                eligible_indices.append(merge_index)
            sizes[target] += sizes[source]
        remaining_merges = np.delete(self.merges, eligible_indices[::-1][: count - 1], axis=0)
        return self._label_trees(remaining_merges, units)

    def reattach_leaves(self, units: np.ndarray, hosts: np.ndarray) -> Dendrogram:
        """Return a copy in which each of `units` first merges with its host, which is not moved."""
        # The new representative of each cluster that lost its own, or None while it is empty.
        representatives: dict[int, int | None] = dict.fromkeys(units.tolist())
        merges, heights = np.column_stack([hosts, units]).tolist(), [0.0] * len(units)
        for pair, height in zip(self.merges.tolist(), self.heights.tolist(), strict=True):
            target, source = (representatives.get(unit, unit) for unit in pair)
            if target is None:
                representatives[pair[0]] = source
            elif source is not None:
                merges.append([target, source])
                heights.append(height)
        return Dendrogram(np.array(merges, int).reshape(-1, 2), np.array(heights, np.float32))

    def _label_trees(self, merges: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return the tree of each of `units` in the forest of `merges`, by pointer jumping."""
        parents = np.arange(max(units.max(initial=0), self.merges.max(initial=0)) + 1)
        parents[merges[:, 1]] = merges[:, 0]
        while not np.array_equal(parents, grandparents := parents[parents]):
            parents = grandparents
        roots = parents[units]
        return (np.cumsum(np.bincount(roots) > 0) - 1)[roots]


def build_dendrogram(
    units: np.ndarray,
    sizes: np.ndarray,
    vector_sums: np.ndarray,
    adjacency: scipy.sparse.csr_array,
    linkage: Linkage,
) -> Dendrogram:
    """Cluster the occupied SOM units agglomeratively.

    Each round merges the pairs of clusters that are each other's lowest-cost neighbour, so memory
    is proportional to the number of edges and not to n_units².

    Parameters
    ----------
    units : ndarray of shape (n_occupied,)
        The indices of the units that have points.
    sizes : ndarray of shape (n_occupied,)
        The number of each unit's points.
    vector_sums : ndarray of shape (n_occupied, n_features)
        The sum of each unit's points.
    adjacency : sparse array of shape (n_occupied, n_occupied)
        The total weight of the k-NN edges from one unit's points to another's.
    linkage : Linkage
        The cost of a merge.

    Returns
    -------
    Dendrogram
        The n_occupied - 1 merges.
    """
    graph = _ClusterGraph(sizes, vector_sums, adjacency + adjacency.T, linkage)
    cluster_heights = np.zeros(len(units), np.float32)
    merges, heights = [np.empty((0, 2), int)], [np.empty(0, np.float32)]
    while len(units) > 1:
        targets, sources, costs = graph.find_reciprocal_pairs()
        # Heights must be monotonic: a merge is never lower than its children.
        child_heights = np.maximum(cluster_heights[targets], cluster_heights[sources])
        cluster_heights[targets] = np.maximum(costs, child_heights)
        merges.append(np.column_stack([units[targets], units[sources]]))
        heights.append(cluster_heights[targets])
        is_retained = graph.merge_pairs(targets, sources)
        units, cluster_heights = units[is_retained], cluster_heights[is_retained]
    order = np.argsort(np.concatenate(heights), kind="stable")
    return Dendrogram(*(np.concatenate(arrays)[order] for arrays in (merges, heights)))


class _ClusterGraph:
    """The current clusters, with each undirected edge between them stored once."""

    def __init__(
        self,
        sizes: np.ndarray,
        vector_sums: np.ndarray,
        adjacency: scipy.sparse.csr_array,
        linkage: Linkage,
    ) -> None:
        self._sizes, self._vector_sums, self._linkage = sizes, vector_sums, linkage
        # The volume of a cluster is the sum of its weighted degrees.
        self._volumes = np.maximum(adjacency.sum(axis=1), 1e-9)
        edges = scipy.sparse.triu(adjacency, 1, format="coo")
        self._rows, self._columns, self._weights = edges.row, edges.col, edges.data

    def find_reciprocal_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the endpoints and the costs of the disjoint edges to merge in this round."""
        cluster_count = len(self._vector_sums)
        directions = normalise_rows(self._vector_sums)
        if cluster_count <= _MAX_SEARCHED_CLUSTERS or len(self._rows) < cluster_count / 2:
            self._add_similarity_edges(directions)
        rows, columns, costs = self._rows, self._columns, self._compute_edge_costs(directions)
        # The edge index in the low 32 bits breaks ties between equal costs.
        keys = costs.view(np.int32).astype(np.int64) << 32 | np.arange(len(costs))
        min_keys = np.full(cluster_count, np.iinfo(np.int64).max)
        np.minimum.at(min_keys, rows, keys)
        np.minimum.at(min_keys, columns, keys)
        edges = np.flatnonzero((min_keys[rows] == keys) & (min_keys[columns] == keys))
        # Defer high-cost pairs, since cheaper merges nearby may create a lower-cost neighbour.
        edges = edges[keys[edges] <= max(np.median(min_keys), keys[edges].min()) + 2**32]
        return rows[edges], columns[edges], costs[edges]

    def merge_pairs(self, targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Merge each of `sources` into its target, and return a mask of the retained clusters."""
        is_retained = np.ones(len(self._vector_sums), bool)
        is_retained[sources] = False
        new_indices = np.cumsum(is_retained) - 1
        new_indices[sources] = new_indices[targets]
        self._vector_sums = sum_by_key(new_indices, self._vector_sums)[1]
        self._sizes = np.bincount(new_indices, self._sizes)
        self._volumes = np.bincount(new_indices, self._volumes)
        self._set_edges(new_indices[self._rows], new_indices[self._columns], self._weights)
        return is_retained

    def _compute_edge_costs(self, directions: np.ndarray) -> np.ndarray:
        rows, columns, sizes = self._rows, self._columns, self._sizes
        similarities = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _EDGE_BATCH_SIZE):
            batch = slice(start, start + _EDGE_BATCH_SIZE)
            similarities[batch] = np.einsum(
                "ij,ij->i", directions[rows[batch]], directions[columns[batch]]
            )
        return self._linkage.compute_costs(
            similarities,
            sizes[rows] * sizes[columns] / (sizes[rows] + sizes[columns]),
            self._weights / np.minimum(self._volumes[rows], self._volumes[columns]),
        ).astype(np.float32)

    def _add_similarity_edges(self, directions: np.ndarray) -> None:
        """Add zero-weight edges from each cluster to its most similar ones."""
        cluster_indices = np.arange(len(directions))
        accumulator = TopKAccumulator(directions, _SEARCH_NEIGHBOUR_COUNT, cluster_indices)
        accumulator.add_candidates(directions, 0, cluster_indices)
        neighbours, similarities = accumulator.get_result()
        is_valid = similarities > MISSING_SIMILARITY
        self._set_edges(
            np.concatenate([self._rows, np.nonzero(is_valid)[0]]),
            np.concatenate([self._columns, neighbours[is_valid]]),
            np.concatenate([self._weights, np.zeros(is_valid.sum(), np.float32)]),
        )

    def _set_edges(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> None:
        """Replace the edges, dropping self-loops and summing the weights of parallel edges."""
        is_distinct = rows != columns
        endpoints = np.minimum(rows, columns)[is_distinct], np.maximum(rows, columns)[is_distinct]
        shape = (len(self._vector_sums),) * 2
        edges = scipy.sparse.csr_array((weights[is_distinct], endpoints), shape).tocoo()
        self._rows, self._columns, self._weights = edges.row, edges.col, edges.data
