"""The extract stage: decode images, extract their features, and store the local descriptors."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from tlz import partition_all

from ...diagnostics.events import Stage
from ...errors import BadImageError, SkipCode
from ...execution.dashboard_publisher import publish_skipped_file
from ...execution.executor import TaskExecutor, TaskSpec, WorkerRequirements
from ...execution.preflight import check_sources_reachable
from ...features.extractor import FeatureExtractor, ImageFeatures
from ...images.decoder_pool import choose_decode_batch_size, decode_batch
from ...images.resizing import encode_thumbnail
from ...io.file_reading import FileContent, FileReference, compute_digest, iterate_content_batches
from ...io.paths import format_path
from ...storage.fingerprints import TableKey, make_table_key
from ...storage.manifest import TableKeys
from ...storage.records import build_file_references
from ...storage.schema import Array, TableKind
from ...storage.serialisation import decode_read_outcomes
from ...storage.stored_files import StoredFiles
from ...storage.tables import Arrays, TableStore
from ...storage.thumbnails import pack_thumbnails

_FILE_ARRAYS = (
    Array.SOURCE_INDEX,
    Array.FILE_NAME,
    Array.FILE_SIZE,
    Array.VERSION_TAG,
    Array.ARCHIVE_OFFSET,
)


@dataclass(frozen=True, eq=False)
class ExtractionRecord:
    """What one file gave: features, or the reason for skipping it."""

    # Zeros if the file could not be read.
    digest: np.ndarray
    skip_code: SkipCode = SkipCode.NONE
    skip_reason: str = ""
    features: ImageFeatures | None = None
    thumbnail: bytes = b""
    pixel_count: int = 0
    pixel_checksum: int = 0
    unread_page_count: int = 0


@dataclass(frozen=True)
class Shard:
    """The files of one task, as a range of the file table's `shard_rows`."""

    span: slice
    token: str
    has_stored_descriptors: bool

    @property
    def file_count(self) -> int:
        return self.span.stop - self.span.start


@dataclass(frozen=True)
class ShardReader:
    """Reads shards on a worker. It names the stored file table, which keeps Dask's graph small."""

    store: TableStore
    file_table_key: TableKey
    sources: tuple[str, ...]
    extractor: FeatureExtractor

    def load_features(self, shard: Shard) -> Iterator[ExtractionRecord]:
        """Yield a record for each file: from its stored descriptors if any, else from its bytes."""
        if shard.has_stored_descriptors:
            yield from read_stored_records(self.store.read_table(make_extraction_key(shard.token)))
            return
        rows = self.store.read_array(self.file_table_key, Array.SHARD_ROW, shard.span)
        columns = self.store.read_arrays(self.file_table_key, _FILE_ARRAYS, rows)
        files = build_file_references(self.sources, *columns)
        for file, record in zip(files, extract_files(files, self.extractor), strict=True):
            if record.skip_code == SkipCode.UNREADABLE:
                # An unmounted source must stop the run, and not pass for many bad files.
                parents = [s for s in self.sources if file.path.startswith(s) and file.path != s]
                check_sources_reachable(parents)
            if record.skip_code:
                publish_skipped_file(format_path(file.path), record.skip_reason)
            yield record

    def tabulate_descriptors(self, shard: Shard) -> Arrays:
        arrays, features = tabulate_records(self.load_features(shard), lambda features: features)
        return arrays | {
            Array.KEYPOINT_COUNT: np.array([len(image.keypoints) for image in features]),
            Array.KEYPOINT: stack_rows([image.keypoints for image in features]),
            Array.DESCRIPTOR: stack_rows([image.descriptors for image in features]),
        }


def store_descriptors(
    executor: TaskExecutor,
    reader: ShardReader,
    shards: list[Shard],
    requirements: WorkerRequirements,
) -> TableKeys:
    """Extract and store the local descriptors of `shards`, as a Dask bag."""
    tasks = [
        TaskSpec(shard, shard.file_count, make_extraction_key(shard.token)) for shard in shards
    ]
    return executor.materialise_tables(
        Stage.EXTRACT, reader.tabulate_descriptors, tasks, requirements=requirements
    )


def make_extraction_key(shard_token: str) -> TableKey:
    return make_table_key(TableKind.EXTRACTION, shard_token)


def list_shards(files: StoredFiles, extraction_keys: TableKeys = ()) -> list[Shard]:
    table, stored_keys = files.table, set(extraction_keys)
    return [
        Shard(span, token, make_extraction_key(token) in stored_keys)
        for span, token in zip(table.shard_spans, table.shard_tokens.tolist(), strict=True)
    ]


def extract_files(
    files: Iterable[FileReference], extractor: FeatureExtractor
) -> Iterator[ExtractionRecord]:
    """Yield a record for each of `files`, in order."""
    for contents in iterate_content_batches(files):
        batch_size = choose_decode_batch_size([c for c in contents if isinstance(c, bytes)])
        for batch in partition_all(batch_size, contents):
            yield from _extract_contents(batch, extractor)


def _extract_contents(
    contents: tuple[FileContent, ...], extractor: FeatureExtractor
) -> Iterator[ExtractionRecord]:
    readable = [content for content in contents if isinstance(content, bytes)]
    decoded = decode_batch(readable, extractor.profile.input_side)
    pixels = [image.pixels for image in decoded if not isinstance(image, BadImageError)]
    images, features = iter(decoded), iter(extractor.extract_batch(pixels) if pixels else [])
    for content in contents:
        if isinstance(content, BadImageError):
            yield ExtractionRecord(np.zeros(2, np.uint64), content.code, str(content))
        elif isinstance(image := next(images), BadImageError):
            yield ExtractionRecord(compute_digest(content), image.code, str(image))
        else:
            yield ExtractionRecord(
                compute_digest(content),
                features=next(features),
                thumbnail=encode_thumbnail(image.pixels),
                pixel_count=image.pixel_count,
                pixel_checksum=compute_pixel_checksum(image.pixels),
                unread_page_count=image.unread_page_count,
            )


def compute_pixel_checksum(pixels: np.ndarray) -> int:
    return zlib.crc32(pixels.data)


def tabulate_records[T](
    records: Iterable[ExtractionRecord], transform: Callable[[ImageFeatures], T]
) -> tuple[dict[Array, np.ndarray], list[T]]:
    """Return the arrays that the extract and encode stages share, and the transformed features.

    Each image's descriptors are released once `transform` has been applied to them.
    """
    files, is_featureless, global_descriptors, transformed = [], [], [], []
    for record in records:
        files.append(replace(record, features=None))
        is_featureless.append(bool(record.features and not len(record.features.keypoints)))
        if record.features:
            global_descriptors.append(record.features.global_descriptor)
            transformed.append(transform(record.features))
    arrays = {
        Array.DIGEST: np.array([file.digest for file in files]),
        Array.SKIP_CODE: np.array([file.skip_code for file in files]),
        Array.SKIP_REASON: np.array([file.skip_reason for file in files], np.dtypes.StringDType()),
        Array.PIXEL_COUNT: np.array([file.pixel_count for file in files]),
        Array.PIXEL_CHECKSUM: np.array([file.pixel_checksum for file in files]),
        Array.UNREAD_PAGE_COUNT: np.array([file.unread_page_count for file in files]),
        Array.IS_FEATURELESS: np.array(is_featureless),
        Array.GLOBAL_DESCRIPTOR: stack_rows(global_descriptors),
    }
    return arrays | pack_thumbnails([f.thumbnail for f in files if not f.skip_code]), transformed


def stack_rows(rows: list[np.ndarray]) -> np.ndarray:
    return np.vstack(rows) if rows else np.empty((0, 0))


def read_stored_records(table: Mapping[Array, np.ndarray]) -> Iterator[ExtractionRecord]:
    """Yield the records that `ShardReader.tabulate_descriptors` put in `table`."""

    def split_by_image(array: Array, sizes: Array) -> Iterator[np.ndarray]:
        return (table[array][start:stop] for start, stop in pairwise(np.cumsum([0, *table[sizes]])))

    keypoints = split_by_image(Array.KEYPOINT, Array.KEYPOINT_COUNT)
    descriptors = split_by_image(Array.DESCRIPTOR, Array.KEYPOINT_COUNT)
    features = map(
        ImageFeatures, keypoints, descriptors, table[Array.GLOBAL_DESCRIPTOR], strict=True
    )
    thumbnails = split_by_image(Array.THUMBNAIL, Array.THUMBNAIL_SIZE)
    outcomes = decode_read_outcomes(table)
    for index, digest in enumerate(outcomes.digests):
        if skip_code := SkipCode(outcomes.skip_codes[index]):
            yield ExtractionRecord(digest, skip_code, outcomes.skip_reasons[index])
        else:
            yield ExtractionRecord(
                digest,
                features=next(features),
                thumbnail=next(thumbnails).tobytes(),
                pixel_count=outcomes.pixel_counts[index],
                pixel_checksum=outcomes.pixel_checksums[index],
                unread_page_count=outcomes.unread_page_counts[index],
            )
