"""The encode stage: a histogram, a global descriptor and a thumbnail for every image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec, WorkerRequirements
from ...features.extractor import ExtractorProfile, FeatureExtractor, ImageFeatures
from ...features.histograms import compute_histogram_root, make_word_assigner
from ...io.file_reading import FileReference
from ...som.model import SomModel
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.learned_models import load_som
from ...storage.manifest import TableKeys
from ...storage.schema import Array, TableKind
from ...storage.tables import Arrays, TableStore
from .feature_extraction import (
    ExtractionRecord,
    Shard,
    ShardReader,
    extract_files,
    stack_rows,
    tabulate_records,
)


@dataclass(frozen=True)
class HistogramEncoder:
    store: TableStore
    codebook_key: TableKey | None
    pyramid: int
    extractor: FeatureExtractor

    def encode_records(self, records: Iterable[ExtractionRecord]) -> dict[Array, np.ndarray]:
        codebook = load_som(self.store, self.codebook_key) if self.codebook_key else None
        count_words = make_word_counter(codebook, self.extractor.profile, self.pyramid)
        arrays, histogram_roots = tabulate_records(records, count_words)
        return arrays | {Array.HISTOGRAM_ROOT: stack_rows(histogram_roots)}

    def encode_files(self, files: list[FileReference]) -> dict[Array, np.ndarray]:
        return self.encode_records(extract_files(files, self.extractor))


def store_histograms(
    executor: TaskExecutor,
    reader: ShardReader,
    encoder: HistogramEncoder,
    shards: list[Shard],
    requirements: WorkerRequirements,
) -> TableKeys:
    """Encode and store the images of `shards`, as a Dask bag."""
    tasks = [
        TaskSpec(s, s.file_count, make_encoding_key(s.token, encoder.codebook_key, encoder.pyramid))
        for s in shards
    ]
    # Stored descriptors need neither the images nor the model.
    if all(shard.has_stored_descriptors for shard in shards):
        requirements = WorkerRequirements()
    encode_shard = partial(_encode_shard, reader, encoder)
    return executor.materialise_tables(Stage.ENCODE, encode_shard, tasks, requirements=requirements)


def make_encoding_key(shard_token: str, codebook_key: TableKey | None, pyramid: int) -> TableKey:
    return make_table_key(TableKind.ENCODING, shard_token, codebook_key, pyramid)


def make_word_counter(
    codebook: SomModel | None, profile: ExtractorProfile, pyramid: int
) -> Callable[[ImageFeatures], np.ndarray]:
    """Return a function from an image's features to its histogram, in the stored form."""
    if not codebook:
        return lambda features: np.empty(0, np.uint8)
    assign_words = make_word_assigner(
        codebook, profile.words_per_descriptor, profile.has_quantised_search
    )
    word_count = codebook.grid.unit_count
    return lambda features: compute_histogram_root(
        features.keypoints, assign_words(features.descriptors), word_count, pyramid
    )


def _encode_shard(reader: ShardReader, encoder: HistogramEncoder, shard: Shard) -> Arrays:
    return encoder.encode_records(reader.load_features(shard))
