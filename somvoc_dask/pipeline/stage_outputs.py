"""What each stage returns. The data stays in the store; these hold its keys."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..storage.catalogue import Catalogue
from ..storage.fingerprints import TableKey
from ..storage.manifest import FitKeys, TableKeys
from ..storage.partitioned_table import PartitionedTable
from ..storage.points import Fit, StoredPoints

# Part of the keys of the projection and the tree. Increment it when the categories that the same
# features give change, so that the next run of a stored fit computes them again.
METHOD_VERSION = 2


@dataclass(frozen=True)
class StoredDescriptors:
    """The shards whose local descriptors are stored. Empty for precomputed vectors."""

    keys: TableKeys = ()
    # The subset of `keys` that the codebook is trained on.
    sample_keys: TableKeys = ()
    word_count: int = 0
    # A codebook that was trained on this sample, before any deletions from it.
    trained_codebook_key: TableKey | None = None
    # The sources, for error messages.
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Codebook:
    # None if the run has no visual words.
    key: TableKey | None


@dataclass(frozen=True)
class FeatureSpace:
    """How an image's stored arrays become the vector that is projected."""

    # From histogram roots and global descriptors to features, one row for each image.
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
    # Whether the features are unbounded, so that outliers could dominate the PCA.
    is_unbounded: bool
    # Multiplies the global descriptor's columns while the projection is fitted.
    global_descriptor_gain: float = 1.0


@dataclass(frozen=True)
class EncodedImages:
    catalogue: Catalogue
    feature_space: FeatureSpace
    # The approximate cost of extracting one image's features.
    seconds_per_image: float


@dataclass(frozen=True, eq=False)
class Embeddings:
    # None if the features are not projected.
    projection_key: TableKey | None
    vectors: PartitionedTable
    # The file table's row of each vector.
    rows: np.ndarray


@dataclass(frozen=True)
class NeighbourGraph:
    points: StoredPoints
    # Each point's nearest neighbours and its similarities to them.
    edges: PartitionedTable
    cell_assignment_keys: TableKeys


@dataclass(frozen=True)
class SmoothedEmbeddings:
    vectors: PartitionedTable
    pass_keys: tuple[TableKeys, ...]


@dataclass(frozen=True)
class CategorySom:
    weights_key: TableKey
    # Each point's best-matching unit and its similarity to that unit.
    bmus: PartitionedTable


def assemble_fit(
    embeddings: Embeddings,
    graph: NeighbourGraph,
    smoothed: SmoothedEmbeddings,
    som: CategorySom,
    dendrogram_key: TableKey,
) -> Fit:
    keys = FitKeys(
        projection=embeddings.projection_key,
        embeddings=embeddings.vectors.keys,
        cell_som=graph.points.cell_som_key,
        cell_assignments=graph.cell_assignment_keys,
        sorted_embeddings=graph.points.fitted.keys,
        point_layout=graph.points.layout_key,
        neighbours=graph.edges.keys,
        smoothing=smoothed.pass_keys,
        category_som=som.weights_key,
        bmus=som.bmus.keys,
        dendrogram=dendrogram_key,
    )
    return Fit(embeddings.vectors.store, keys)
