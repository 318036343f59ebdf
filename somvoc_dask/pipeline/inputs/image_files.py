"""Sources that hold image files: directories, archives and lists."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from ...diagnostics.events import Notice, Stage
from ...errors import BadImageError, SomvocError, UsageError
from ...execution.executor import TaskExecutor, TaskSpec, WorkerRequirements
from ...features.extractor import ExtractorProfile, FeatureExtractor, ModelExtractor
from ...features.histograms import combine_features
from ...features.registry import create_extractor, get_extractor_profile
from ...features.released_keys import get_released_key
from ...images.decoder_version import DECODER_VERSION
from ...io.file_reading import FileReference, compute_digest, read_file_bytes
from ...io.paths import (
    Location,
    expand_shard_ranges,
    format_path,
    is_array,
    join_source_path,
    resolve_paths,
)
from ...io.source_listing import list_sources
from ...storage.fingerprints import compute_fingerprint
from ...storage.manifest import RunInputs
from ...storage.records import FileTableAttributes
from ...storage.result import Result
from ...storage.stored_files import StoredFiles, save_files
from ..indexing.archive_scanning import list_archives_without_reading
from ..indexing.file_indexing import SourceListings, list_run_sources, update_file_table
from ..indexing.listing_changes import compare_listings
from ..indexing.purge import purge_tables
from ..indexing.sharding import choose_shard_size, update_shards
from ..indexing.source_appending import append_sources
from ..request import RunHistory, RunRequest
from ..stage_outputs import FeatureSpace
from ..stages.category_assignment import check_category_count
from ..stages.histogram_encoding import HistogramEncoder
from .indexed_images import IndexedImages, resolve_pyramid
from .input_format import EncodedBatch, QueryOutputs

# A change of one of these options makes every image be read again.
_ENCODING_OPTIONS = "codebook", "words", "pyramid"


@dataclass(frozen=True)
class ImageFiles:
    """Implements `InputFormat`."""

    inputs: RunInputs

    @cached_property
    def extractor(self) -> FeatureExtractor:
        inputs = self.inputs
        return create_extractor(inputs.settings.features, inputs.model_hash, inputs.config_hash)

    @property
    def profile(self) -> ExtractorProfile:
        return get_extractor_profile(self.inputs.settings.features)

    @property
    def feature_basis(self) -> str:
        """The fingerprint of all that an image's features depend on, besides its file."""
        cache_key = get_released_key(self.extractor.cache_key) or self.extractor.cache_key
        return compute_fingerprint(cache_key, self.inputs.settings.seed, self.inputs.generation)

    @property
    def feature_space(self) -> FeatureSpace:
        profile, power = self.profile, self.inputs.settings.power or self.profile.power
        combine = partial(
            combine_features, power=power, global_descriptor_weight=profile.global_descriptor_weight
        )
        return FeatureSpace(combine, False, profile.global_descriptor_gain)

    def index_sources(
        self,
        executor: TaskExecutor,
        request: RunRequest,
        history: RunHistory,
        claim_store: Callable[[], None],
    ) -> IndexedImages:
        inputs, settings, latest = self.inputs, self.inputs.settings, history.latest_files
        listed = list_run_sources(executor, inputs.sources, history, self.profile)
        if isinstance(extractor := self.extractor, ModelExtractor):
            inputs = replace(
                inputs, model_hash=extractor.model_hash, config_hash=extractor.config_hash
            )
        inputs, table = update_file_table(executor, inputs, request, history, listed)
        check_category_count(settings, int(table.is_live.sum()), "file")
        first_new_row, previous = (len(latest.table), latest.attributes) if latest else (0, None)
        sample, reduced_shards = update_shards(
            table, first_new_row, previous, self.feature_basis, self.profile, settings.seed
        )
        attributes = FileTableAttributes(
            feature_basis=self.feature_basis,
            sample=sample,
            decoder_version=DECODER_VERSION,
            ignored_count=sum(listing.ignored_count for listing in listed.listings),
            unreachable=listed.get_unreachable_paths(),
            archives=listed.archives,
        )
        claim_store()
        files = save_files(executor.store, inputs.sources, table, attributes)
        self._announce_work(executor, inputs, files, history)
        if published := history.published:
            pyramid = resolve_pyramid(published.inputs.settings, self.profile)
            purge_tables(executor, reduced_shards, published.features.codebook, pyramid)
        inputs = replace(inputs, file_table_key=files.key)
        return IndexedImages(
            inputs, files, self.extractor, self.feature_space, history, request.allow_missing
        )

    def append_sources(
        self, executor: TaskExecutor, result: Result, sources: list[str]
    ) -> IndexedImages | None:
        self._check_features_current(result)
        previous = result.catalogue.files
        files = append_sources(executor, previous, sources, self.profile)
        if not len(new_sizes := files.table.sizes[len(previous.table) :]):
            return None
        executor.cluster.set_expected_work(len(new_sizes), self.profile.estimate_seconds(new_sizes))
        added_sources = self.inputs.added_sources
        if added_sources is not None:
            added_sources += files.sources[len(previous.sources) :]
        inputs = replace(
            self.inputs,
            sources=files.sources,
            added_sources=added_sources,
            file_table_key=files.key,
        )
        history = RunHistory(result.manifest, result.catalogue, previous)
        return IndexedImages(
            inputs, files, self.extractor, self.feature_space, history, allow_missing=True
        )

    def map_queries[T](
        self,
        executor: TaskExecutor,
        result: Result,
        sources: object,
        function: Callable[[EncodedBatch], T],
    ) -> QueryOutputs[T]:
        if is_array(sources):
            raise UsageError("this run was made from images; give paths, and not an array")
        paths = tuple(
            expand_shard_ranges(resolve_paths(cast(Location | Iterable[Location], sources)))
        )
        if not paths:
            raise UsageError("name at least one image or directory")
        encode_and_apply = partial(_encode_and_apply, self.create_encoder(result), function)
        listed = SourceListings(paths, list_sources(paths), {})
        named_files = [
            (name, FileReference(join_source_path(source, name), *listing.files[name]))
            for source, listing in zip(paths, listed.listings, strict=True)
            for name in sorted(listing.files)
        ]
        files, file_sizes = (
            [file for _, file in named_files],
            [file.size for _, file in named_files],
        )
        shard_size = choose_shard_size(file_sizes, self.profile)
        shards = [files[start : start + shard_size] for start in range(0, len(files), shard_size)]
        executor.cluster.set_expected_work(0, self.profile.estimate_seconds(file_sizes))
        outputs = executor.map_tasks(
            Stage.PREDICT,
            encode_and_apply,
            [TaskSpec(shard, len(shard)) for shard in shards],
            requirements=WorkerRequirements(paths, self.extractor),
        )
        names, shown_paths = (
            [name for name, _ in named_files],
            [format_path(file.path) for file in files],
        )
        return QueryOutputs(outputs, shown_paths, names, listed.get_unreachable_paths())

    def create_encoder(self, result: Result) -> HistogramEncoder:
        self._check_features_current(result)
        pyramid = resolve_pyramid(self.inputs.settings, self.profile)
        return HistogramEncoder(
            result.store, result.manifest.features.codebook, pyramid, self.extractor
        )

    def compute_file_digest(self, path: str) -> np.ndarray | None:
        try:
            return compute_digest(read_file_bytes(path))
        except BadImageError:
            return None

    def has_changed(self, result: Result) -> bool:
        files, table = result.catalogue.files, result.catalogue.files.table
        # A source may be absent if it is one image, or if a run has accepted its deletion.
        required_indices = set(
            np.unique(table.source_indices[table.is_live & (table.names != "")]).tolist()
        )
        optional_sources = {
            s for index, s in enumerate(files.sources) if index not in required_indices
        }
        listings = list_sources(
            files.sources, optional_sources, partial(list_archives_without_reading, files)
        )
        changes = compare_listings(table, listings)
        return bool(changes.new or changes.absent or changes.modified)

    def get_row_version(self) -> str:
        # Rows are only appended.
        return ""

    def _check_features_current(self, result: Result) -> None:
        """Raise unless features that are extracted now are comparable with those of `result`."""
        if result.catalogue.files.attributes.feature_basis != self.feature_basis:
            raise SomvocError(
                f"the stored features of {self.inputs.settings.features} are from an outdated "
                f"extractor; recompute them with: somvoc run -o {result.store.location}"
            )

    def _announce_work(
        self, executor: TaskExecutor, inputs: RunInputs, files: StoredFiles, history: RunHistory
    ) -> None:
        """Report the extraction's cost to the cluster, and warn if stored features are outdated."""
        encoded_count = 0
        if history.published and history.catalogue:
            previous, previous_files = history.published.inputs, history.catalogue.files
            if previous_files.attributes.feature_basis != self.feature_basis:
                if _get_extractor_choice(previous) == _get_extractor_choice(inputs):
                    text = (
                        f"The stored features of {inputs.settings.features} are from an outdated "
                        "extractor or model configuration, so all are extracted again."
                    )
                    executor.events.emit(Notice(text))
            elif all(
                previous.options.get(name) == inputs.options.get(name) for name in _ENCODING_OPTIONS
            ):
                encoded_count = len(previous_files.table)
        seconds = self.profile.estimate_seconds(files.table.sizes[encoded_count:])
        executor.cluster.set_expected_work(len(files.table), seconds)


def _get_extractor_choice(inputs: RunInputs) -> tuple[object, ...]:
    return inputs.generation, inputs.model_hash, inputs.settings.features, inputs.settings.seed


def _encode_and_apply[T](
    encoder: HistogramEncoder, function: Callable[[EncodedBatch], T], files: list[FileReference]
) -> T:
    return function(encoder.encode_files(files))
