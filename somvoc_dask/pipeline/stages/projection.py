"""The projection and embed stages: reduce each distinct image to a short unit vector."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec
from ...neighbours.metric_learning import learn_metric
from ...numerics.normalisation import normalise_rows
from ...numerics.pca import fit_projection, project_features, shrink_outliers
from ...numerics.sampling import sample_stratified_indices
from ...settings import Settings
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays, TableStore
from ..stage_outputs import METHOD_VERSION, Embeddings, EncodedImages, FeatureSpace

FEATURE_ARRAYS = Array.HISTOGRAM_ROOT, Array.GLOBAL_DESCRIPTOR
# The PCA is fitted on this many images, and the metric on their neighbours.
_QUERY_COUNT = 4096
# Those are searched among this many, so that thousands of classes still have several images each.
_MAX_SAMPLE_SIZE = 32_768
# The metric's axes are combinations of this many times as many principal axes.
_PCA_DIMENSION_FACTOR = 3
# The features of a single class have at least this mean cosine. Its neighbours also correlate by
# less than this on every axis, so that a metric would amplify only noise.
_MIN_SINGLE_CLASS_SIMILARITY, _MAX_SINGLE_CLASS_CORRELATION = 0.55, 0.8
# Stands for the mean cosine of a user's vectors when cuts are scored, as their origin is arbitrary.
_TYPICAL_SIMILARITY = 1 / 3
# The embeddings are divided into `_TARGET_BLOCK_COUNT` blocks, within these limits.
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 2048, 65_536
_TARGET_BLOCK_COUNT = 8


@dataclass(frozen=True)
class Projector:
    store: TableStore
    # None only normalises the features.
    projection_key: TableKey | None
    feature_space: FeatureSpace

    def embed_batches(self, batches: Iterable[Sequence[np.ndarray]]) -> np.ndarray:
        """Return the embeddings of `batches`, each a pair of `FEATURE_ARRAYS`."""
        features = (self.feature_space.combine(*batch) for batch in batches)
        if not self.projection_key:
            return np.vstack([normalise_rows(batch) for batch in features])
        mean, axes = self.store.read_arrays(self.projection_key, [Array.PCA_MEAN, Array.PCA_AXES])
        return np.vstack([project_features(batch, mean, axes) for batch in features])


def compute_embeddings(
    executor: TaskExecutor, images: EncodedImages, settings: Settings
) -> Embeddings:
    """Fit a PCA and a metric on a sample of the distinct images, and project all of them."""
    catalogue, key = images.catalogue, _make_projection_key(images, settings)
    rows, count = catalogue.distinct_rows, len(catalogue.distinct_rows)
    feature_indices = catalogue.feature_indices[rows]
    if settings.dimensions:
        size = min(count, _MAX_SAMPLE_SIZE)
        sample = feature_indices[sample_stratified_indices(count, size, settings.seed, 0, 0, count)]
        fit_sample = partial(_fit_sample, catalogue.features, images.feature_space, settings)
        executor.materialise_tables(Stage.PROJECTION, fit_sample, [TaskSpec(sample, size, key)])
    projector = Projector(
        executor.store, key if settings.dimensions else None, images.feature_space
    )
    block_size = int(
        np.clip(math.ceil(count / _TARGET_BLOCK_COUNT), _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE)
    )
    blocks = np.split(feature_indices, range(block_size, count, block_size))
    tasks = [
        TaskSpec(block, len(block), make_table_key(TableKind.EMBEDDINGS, key, block_index))
        for block_index, block in enumerate(blocks)
    ]
    embed_block = partial(_embed_block, catalogue.features, projector)
    keys = executor.materialise_tables(Stage.EMBED, embed_block, tasks)
    vectors = PartitionedTable(executor.store, keys, tuple(map(len, blocks)))
    return Embeddings(projector.projection_key, vectors, rows)


def _make_projection_key(images: EncodedImages, settings: Settings) -> TableKey:
    """The key depends on identities, so a new exact copy or a skipped file changes nothing."""
    catalogue, rows = images.catalogue, images.catalogue.distinct_rows
    # A corrected decoder gives other pixels for the same identity.
    checksums = catalogue.outcomes.pixel_checksums[rows]
    return make_table_key(
        TableKind.PROJECTION,
        METHOD_VERSION,
        (catalogue.files.attributes.feature_basis, catalogue.keys.codebook),
        settings.pyramid,
        settings.power,
        settings.dimensions,
        catalogue.identities[rows],
        *([checksums] if checksums.any() else []),
    )


def _fit_sample(
    features: PartitionedTable, space: FeatureSpace, settings: Settings, feature_indices: np.ndarray
) -> Arrays:
    """Return the mean, and one matrix that applies the gain, the PCA and the metric."""
    count = len(feature_indices)
    queries = sample_stratified_indices(count, min(count, _QUERY_COUNT), settings.seed, 1, 0, count)
    sample = space.combine(
        *(features.take_rows(array, feature_indices[queries]) for array in FEATURE_ARRAYS)
    )
    if space.is_unbounded:
        sample = shrink_outliers(sample)
    mean_similarity = np.square(normalise_rows(sample).mean(axis=0)).sum()
    gains = np.ones(sample.shape[1], np.float32)
    gains[features.read_row_shape(Array.HISTOGRAM_ROOT)[0] :] = space.global_descriptor_gain
    mean, axes = fit_projection(
        sample * gains, _PCA_DIMENSION_FACTOR * settings.dimensions, settings.seed
    )
    mean, axes = mean / gains, axes * gains[:, None]
    points = np.empty((count, axes.shape[1]), np.float32)
    for indices, batch in features.iterate_rows(FEATURE_ARRAYS, feature_indices):
        points[indices] = project_features(space.combine(*batch), mean, axes)
    is_mixed = mean_similarity < _MIN_SINGLE_CLASS_SIMILARITY
    min_correlation = 0 if is_mixed else _MAX_SINGLE_CLASS_CORRELATION
    metric = learn_metric(points, queries, settings.dimensions, min_correlation)
    return {
        Array.PCA_MEAN: mean,
        Array.PCA_AXES: axes[:, : settings.dimensions] if metric is None else axes @ metric,
        Array.MEAN_SIMILARITY: [_TYPICAL_SIMILARITY if space.is_unbounded else mean_similarity],
        Array.IS_HOMOGENEOUS: [metric is None],
    }


def _embed_block(
    features: PartitionedTable, projector: Projector, feature_indices: np.ndarray
) -> Arrays:
    batches = (arrays for _, arrays in features.iterate_rows(FEATURE_ARRAYS, feature_indices))
    return {Array.EMBEDDING: projector.embed_batches(batches)}
