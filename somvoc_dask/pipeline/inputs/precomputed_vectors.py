"""A user's own vectors, which are stored as the global descriptors of images with no histogram."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, cast

import numpy as np

from ...diagnostics.events import ItemsCompleted, Stage
from ...errors import BadImageError, InfeasibleRequestError, UsageError
from ...execution.executor import TaskExecutor
from ...images.decoder_pool import decode_in_subprocess
from ...images.resizing import THUMBNAIL_SIDE, encode_thumbnail
from ...io.archives import NO_ARCHIVE_OFFSET
from ...io.file_reading import read_file_bytes
from ...io.paths import Location, is_absolute, is_array, resolve_paths, unescape_path
from ...io.tabular import read_path_list
from ...som.value_checks import check_finite
from ...storage.fingerprints import TableKey, compute_fingerprint, make_table_key
from ...storage.manifest import RunInputs, TableKeys
from ...storage.records import FileTable, FileTableAttributes, VectorSource
from ...storage.result import Result
from ...storage.schema import Array, TableKind
from ...storage.serialisation import decode_file_table, decode_read_outcomes, encode_read_outcomes
from ...storage.stored_files import StoredFiles, save_files
from ...storage.tables import TableStore
from ...storage.thumbnails import pack_thumbnails
from ..request import RunHistory, RunRequest, build_source_mismatch_error
from ..stage_outputs import Codebook, EncodedImages, FeatureSpace, StoredDescriptors
from ..stages.cataloguing import build_catalogue
from .input_format import EncodedBatch, QueryOutputs
from .vector_arrays import (
    IN_MEMORY_SOURCE,
    VectorArray,
    compute_source_version,
    is_vector_file,
    open_vector_file,
    validate_vectors,
)

_MAX_BLOCK_VALUES = 1 << 21
# A block whose rows have paths also decodes a thumbnail for each.
_MAX_BLOCK_ROWS, _MAX_BLOCK_ROWS_WITH_PATHS = 16_384, 1024


def _select_global_descriptors(
    histogram_roots: np.ndarray, global_descriptors: np.ndarray
) -> np.ndarray:
    return global_descriptors


_FEATURE_SPACE = FeatureSpace(_select_global_descriptors, is_unbounded=True)


@dataclass(frozen=True)
class IndexedVectors:
    """Implements `IndexedInput`. Indexing has stored the vectors, one table for each shard."""

    inputs: RunInputs
    files: StoredFiles

    def extract_descriptors(self, executor: TaskExecutor) -> StoredDescriptors:
        return StoredDescriptors()

    def encode_histograms(
        self, executor: TaskExecutor, descriptors: StoredDescriptors, codebook: Codebook
    ) -> EncodedImages:
        keys, aliases_key = (
            tuple(self.files.table.shard_tokens.tolist()),
            self.inputs.user_tables.aliases,
        )
        catalogue = build_catalogue(
            executor.store, self.files, aliases_key, descriptors, codebook, keys, None
        )
        return EncodedImages(catalogue, _FEATURE_SPACE, seconds_per_image=0.0)


@dataclass(frozen=True)
class PrecomputedVectors:
    """Implements `InputFormat`."""

    inputs: RunInputs
    feature_space = _FEATURE_SPACE

    def index_sources(
        self,
        executor: TaskExecutor,
        request: RunRequest,
        history: RunHistory,
        claim_store: Callable[[], None],
    ) -> IndexedVectors:
        claim_store()
        [source], previous = (
            self.inputs.sources,
            history.catalogue.files if history.catalogue else None,
        )
        stored_source = (
            previous.attributes.vector_source
            if previous and previous.sources == (source,)
            else None
        )
        paths = request.vector_paths
        if previous and stored_source and request.vectors is None and paths is None:
            if source == IN_MEMORY_SOURCE or not _has_source_changed(previous):
                executor.cluster.set_expected_work(len(previous.table))
                return IndexedVectors(replace(self.inputs, file_table_key=previous.key), previous)
            paths = (
                stored_source.path_list
                or list(filter(is_absolute, previous.table.names.tolist()))
                or None
            )
        if request.vectors is None and source == IN_MEMORY_SOURCE:
            raise InfeasibleRequestError(
                f"{executor.store.location} needs its vectors; pass the array again"
            )

        path_list = paths if isinstance(paths, str) else None
        vector_source = VectorSource(path_list, compute_source_version(source, path_list))
        if isinstance(paths, str):
            paths = read_path_list(paths, Path(unescape_path(paths)).read_bytes())
        vectors = validate_vectors(
            open_vector_file(source) if request.vectors is None else request.vectors
        )
        keys, sizes = _store_vectors(executor, vectors, paths)
        is_fresh = (
            not history.published or history.published.inputs.generation != self.inputs.generation
        )
        if previous and not (
            is_fresh or stored_source or keys == tuple(previous.table.shard_tokens)
        ):
            raise build_source_mismatch_error(executor.store.location, previous.sources)
        feature_basis = compute_fingerprint(self.inputs.settings.seed, self.inputs.generation)
        attributes = FileTableAttributes(feature_basis, vector_source=vector_source)
        files = save_files(
            executor.store, (source,), _build_file_table(keys, sizes, paths), attributes
        )
        return IndexedVectors(replace(self.inputs, file_table_key=files.key), files)

    def append_sources(
        self, executor: TaskExecutor, result: Result, sources: list[str]
    ) -> NoReturn:
        raise UsageError("this run was made from vectors; give `run` the longer array instead")

    def map_queries[T](
        self,
        executor: TaskExecutor,
        result: Result,
        sources: object,
        function: Callable[[EncodedBatch], T],
    ) -> QueryOutputs[T]:
        if not is_array(sources):
            paths = resolve_paths(cast(Location | Iterable[Location], sources))
            if len(paths) != 1 or not is_vector_file(paths[0]):
                raise UsageError(
                    "this run was made from vectors; give one array of vectors, not images"
                )
            sources = open_vector_file(paths[0])
        vectors = validate_vectors(sources)
        [column_count] = result.catalogue.features.read_row_shape(Array.GLOBAL_DESCRIPTOR)
        if vectors.shape[1] != column_count:
            raise UsageError(
                f"the vectors have {vectors.shape[1]} columns; this run needs {column_count}"
            )
        row_names = list(map(str, range(vectors.shape[0])))
        return QueryOutputs(
            [function(_encode_vectors(np.asarray(vectors[:])))], row_names, row_names, {}
        )

    def create_encoder(self, result: Result) -> NoReturn:
        raise UsageError(
            "this run was made from vectors, so it has no keypoints and reads no images"
        )

    def compute_file_digest(self, path: str) -> None:
        return None

    def has_changed(self, result: Result) -> bool:
        return _has_source_changed(result.catalogue.files)

    def get_row_version(self) -> str:
        # A row is a position in the array, which may be rewritten in another order.
        return self.inputs.file_table_key


def _has_source_changed(files: StoredFiles) -> bool:
    stored = files.attributes.vector_source
    return not stored or stored.version_tag != compute_source_version(
        files.sources[0], stored.path_list
    )


def _build_file_table(keys: TableKeys, sizes: list[int], paths: list[str] | None) -> FileTable:
    rows = np.arange(sum(sizes))
    zeros = np.zeros_like(rows)
    return decode_file_table(
        {
            Array.SOURCE_INDEX: zeros,
            Array.FILE_NAME: paths or rows.astype(str),
            Array.FILE_SIZE: zeros,
            Array.VERSION_TAG: zeros,
            Array.ARCHIVE_OFFSET: zeros + NO_ARCHIVE_OFFSET,
            Array.IS_LIVE: np.ones_like(rows),
            Array.SHARD_ROW: rows,
            Array.SHARD_SIZE: sizes,
            Array.SHARD_TOKEN: keys,
        }
    )


def _store_vectors(
    executor: TaskExecutor, vectors: VectorArray, paths: list[str] | None
) -> tuple[TableKeys, list[int]]:
    """Store `vectors` in blocks, and return the key and the row count of each."""
    import dask

    from ...som.dask_training import create_stage_task
    from ...som.partitions import RowPartitions

    row_count, column_count = vectors.shape
    if paths is not None and len(paths) != row_count:
        raise InfeasibleRequestError(
            f"there are {row_count:,} vectors and {len(paths):,} paths; "
            "give one path for each vector, in the same order"
        )
    max_rows = _MAX_BLOCK_ROWS_WITH_PATHS if paths else _MAX_BLOCK_ROWS
    block_size = min(max_rows, max(1, _MAX_BLOCK_VALUES // column_count))
    partitions = RowPartitions.from_array(vectors, block_size)
    tasks = [
        create_stage_task(
            Stage.ENCODE,
            _store_block,
            executor.store,
            block,
            start,
            paths and paths[start : start + block_size],
        )
        for block, start in zip(partitions.blocks, range(0, row_count, block_size), strict=True)
    ]
    executor.cluster.set_expected_work(row_count)
    scheduler = "threads" if isinstance(vectors, np.ndarray) else executor.client
    with executor.events.track_stage(Stage.ENCODE, row_count, "vectors"):
        keys = dask.compute(*tasks, scheduler=scheduler)
        executor.events.emit(ItemsCompleted(row_count))
    return tuple(keys), list(partitions.sizes)


def _encode_vectors(block: np.ndarray, first_row: int = 0) -> dict[Array, np.ndarray]:
    """Return `block` in the form of a table of the encode stage, without thumbnails."""
    check_finite(block, first_row)
    vectors = np.ascontiguousarray(block, np.float32)
    digests = b"".join(hashlib.sha256(vector.data).digest()[:16] for vector in vectors)
    outcomes = decode_read_outcomes({Array.DIGEST: np.frombuffer(digests, "<u8").reshape(-1, 2)})
    return encode_read_outcomes(outcomes) | {
        Array.GLOBAL_DESCRIPTOR: vectors,
        Array.HISTOGRAM_ROOT: np.empty((len(vectors), 0), np.uint8),
    }


def _store_block(
    store: TableStore, block: np.ndarray, first_row: int, paths: list[str] | None
) -> TableKey:
    arrays = _encode_vectors(block, first_row)
    key = make_table_key(TableKind.ENCODING, arrays[Array.DIGEST], paths)
    if not store.has_table(key):
        thumbnails = [b""] * len(block)
        for index, path in enumerate(paths or []):
            with suppress(BadImageError):
                image = decode_in_subprocess(read_file_bytes(path), THUMBNAIL_SIDE)
                thumbnails[index] = encode_thumbnail(image.pixels)
        store.write_table(key, arrays | pack_thumbnails(thumbnails))
    return key
