"""Extracting and encoding the images of an up-to-date file table."""

from dataclasses import dataclass

import numpy as np

from ...errors import InfeasibleRequestError, SkipCode
from ...execution.executor import TaskExecutor, WorkerRequirements
from ...features.extractor import ExtractorProfile, FeatureExtractor
from ...settings import Settings
from ...storage.catalogue import Catalogue
from ...storage.fingerprints import TableKey
from ...storage.manifest import RunInputs
from ...storage.serialisation import list_table_keys
from ...storage.stored_files import StoredFiles
from ...storage.tables import TableStore
from ..indexing.missing_images import check_missing_images
from ..request import RunHistory
from ..stage_outputs import Codebook, EncodedImages, FeatureSpace, StoredDescriptors
from ..stages.cataloguing import build_catalogue
from ..stages.codebook_training import build_no_image_error
from ..stages.feature_extraction import (
    ShardReader,
    list_shards,
    make_extraction_key,
    store_descriptors,
)
from ..stages.histogram_encoding import HistogramEncoder, store_histograms


def resolve_word_count(settings: Settings, profile: ExtractorProfile) -> int:
    return profile.words if settings.words is None else settings.words


def resolve_pyramid(settings: Settings, profile: ExtractorProfile) -> int:
    return profile.pyramid if settings.pyramid is None else settings.pyramid


@dataclass(frozen=True)
class IndexedImages:
    """Implements `IndexedInput`."""

    inputs: RunInputs
    files: StoredFiles
    extractor: FeatureExtractor
    feature_space: FeatureSpace
    history: RunHistory
    allow_missing: bool

    def extract_descriptors(self, executor: TaskExecutor) -> StoredDescriptors:
        settings, sample_shard_count = (
            self.inputs.settings,
            self.files.attributes.sample.shard_count,
        )
        shards = list_shards(self.files)[: None if settings.keep_keypoints else sample_shard_count]
        keys = store_descriptors(
            executor, self._create_reader(executor), shards, self._get_requirements()
        )
        word_count = resolve_word_count(settings, self.extractor.profile)
        codebook_key = self._find_trained_codebook(executor.store, word_count)
        return StoredDescriptors(
            keys, keys[:sample_shard_count], word_count, codebook_key, self.files.sources
        )

    def encode_histograms(
        self, executor: TaskExecutor, descriptors: StoredDescriptors, codebook: Codebook
    ) -> EncodedImages:
        store, profile, previous = executor.store, self.extractor.profile, self.history.catalogue
        pyramid = resolve_pyramid(self.inputs.settings, profile)
        encoder = HistogramEncoder(store, codebook.key, pyramid, self.extractor)
        shards = list_shards(self.files, descriptors.keys)
        keys = store_histograms(
            executor, self._create_reader(executor), encoder, shards, self._get_requirements()
        )
        aliases_key = self.inputs.user_tables.aliases
        catalogue = build_catalogue(
            store, self.files, aliases_key, descriptors, codebook, keys, previous
        )
        if len(catalogue.skipped_rows) and not self.allow_missing:
            self._check_lost_images(catalogue)
        if not len(catalogue.image_rows):
            raise build_no_image_error(
                self.files.sources, catalogue.outcomes, catalogue.skipped_rows[0]
            )
        return EncodedImages(catalogue, self.feature_space, profile.seconds_per_image)

    def _create_reader(self, executor: TaskExecutor) -> ShardReader:
        return ShardReader(executor.store, self.files.key, self.files.sources, self.extractor)

    def _get_requirements(self) -> WorkerRequirements:
        table = self.files.table
        used_indices = np.unique(table.source_indices[table.is_live]).tolist()
        return WorkerRequirements(
            tuple(self.files.sources[i] for i in used_indices), self.extractor
        )

    def _find_trained_codebook(self, store: TableStore, word_count: int) -> TableKey | None:
        """Return the previous codebook if it is valid, though deletions have reduced its sample."""
        manifest, catalogue = self.history.published, self.history.catalogue
        if not (manifest and catalogue and (key := manifest.features.codebook)):
            return None
        old, new, old_settings = (
            catalogue.files.attributes,
            self.files.attributes,
            manifest.inputs.settings,
        )
        is_valid = (
            (old.feature_basis, old.sample.identifier) == (new.feature_basis, new.sample.identifier)
            and resolve_word_count(old_settings, self.extractor.profile) == word_count
            and old_settings.codebook == self.inputs.settings.codebook
        )
        return key if is_valid and store.has_table(key) else None

    def _check_lost_images(self, catalogue: Catalogue) -> None:
        """Treat the previous run's images that are listed, but cannot be read now, as missing."""
        manifest, previous = self.history.published, self.history.catalogue
        if not (manifest and previous) or previous.files.attributes.vector_source:
            return
        skipped_paths = set(self.files.get_paths(catalogue.skipped_rows))
        paths = previous.files.get_paths(previous.image_rows)
        lost_paths = [path for path in paths if path in skipped_paths]
        remaining_paths = [path for path in paths if path not in skipped_paths]
        try:
            check_missing_images(lost_paths, remaining_paths, len(paths), set(self.files.sources))
        except InfeasibleRequestError:
            # The next run must read these files again, and not find their failure stored.
            failed_keys = _list_failed_tables(catalogue) - list_table_keys(manifest)
            catalogue.store.map_concurrently(catalogue.store.delete_table, failed_keys)
            raise


def _list_failed_tables(catalogue: Catalogue) -> set[TableKey]:
    """Return the keys of the tables that record a failure to read a file."""
    has_failed = (
        catalogue.outcomes.skip_codes[catalogue.files.table.shard_rows] == SkipCode.UNREADABLE
    )
    keys = {catalogue.keys.catalogue}
    for shard, encoding_key in zip(
        list_shards(catalogue.files), catalogue.keys.encoding, strict=True
    ):
        if has_failed[shard.span].any():
            keys |= {make_extraction_key(shard.token), encoding_key}
    return keys
