"""Estimating a first run's time, memory and store size from a small sample of its images."""

import math
import time
import timeit
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import SomvocError, UsageError
from ..features.dense_sift import DenseSiftExtractor
from ..features.extractor import ModelExtractor
from ..features.registry import create_extractor
from ..images.decoder_pool import stop_decoders
from ..io.archives import ArchiveContents
from ..io.directory_listing import FileMetadata
from ..io.file_reading import FileReference
from ..io.paths import join_source_path
from ..io.source_listing import list_sources, scan_archive
from ..numerics.sampling import sample_stratified_indices
from ..pipeline.inputs.indexed_images import resolve_pyramid, resolve_word_count
from ..pipeline.inputs.vector_arrays import is_vector_file
from ..pipeline.stages.category_som import choose_category_grid
from ..pipeline.stages.feature_extraction import extract_files
from ..pipeline.stages.histogram_encoding import make_word_counter
from ..pipeline.stages.som_training import create_exact_grid
from ..settings import Settings
from ..som.model import initialise_model
from ..som.schedule import build_training_schedule

_SAMPLE_SECONDS = 2.0
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 16, 512
_SCANNED_ARCHIVE_COUNT = 3
# The only member of an archive that was not scanned.
_PLACEHOLDER_NAME = "\0"
# The times below are those of a core on which `_measure_reference_seconds` gives this.
_REFERENCE_SECONDS = 5e-4
_MULTIPLICATIONS_PER_SECOND = 40e9
_STARTUP_SECONDS = 4.5
_PARALLEL_SECONDS_PER_IMAGE = 5.5e-4
_SERIAL_SECONDS_PER_IMAGE = 3e-5
_SERIAL_SECONDS_PER_UNIT = 6e-4
# The file table, the embeddings, the neighbours and the result.
_METADATA_BYTES_PER_IMAGE = 1100
_MOSAIC_BYTES_PER_UNIT = 2200
_IDLE_WORKER_BYTES = 250e6


@dataclass(frozen=True)
class _FileSample:
    files: list[FileReference]
    estimated_image_count: int
    listing_seconds: float


def estimate_resources(sources: list[str], settings: Settings, core_count: int) -> dict[str, float]:
    """Return the estimates that `somvoc_dask.plan` documents."""
    if not sources or any(map(is_vector_file, sources)):
        raise UsageError("a plan needs the images' sources; name them")
    from ..execution.thread_limits import limit_library_threads

    extractor = create_extractor(settings.features)
    profile, word_count = extractor.profile, resolve_word_count(settings, extractor.profile)
    sample_size = np.clip(
        _SAMPLE_SECONDS / profile.seconds_per_image, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE
    )
    sample = _sample_files(sources, int(sample_size))
    with limit_library_threads():
        # The first image also pays for loading the extractor.
        list(extract_files(sample.files[:1], extractor))
        start_time = time.perf_counter()
        records = [record for record in extract_files(sample.files, extractor) if record.features]
        features = [record.features for record in records if record.features]
        if not any(len(image.descriptors) for image in features):
            raise SomvocError("no image in the sample could be used; check the sources")
        descriptors = np.vstack([image.descriptors for image in features])
        codebook = initialise_model(
            create_exact_grid(max(word_count, 1)), descriptors[:: len(features)], 0
        )
        histograms = list(
            map(make_word_counter(codebook, profile, resolve_pyramid(settings, profile)), features)
        )
        seconds_per_image = (time.perf_counter() - start_time) / len(sample.files)
        slowdown = _measure_reference_seconds() / _REFERENCE_SECONDS
    stop_decoders()

    image_count = sample.estimated_image_count
    # The number of images whose descriptors are stored.
    extracted_count = (
        image_count if settings.keep_keypoints else min(image_count, profile.sample_image_count)
    )
    schedule = build_training_schedule(
        codebook.grid, max(1, extracted_count * len(descriptors) // len(records))
    )
    multiplications = (
        sum(step.batch_size * step.grid.unit_count for step in schedule) * descriptors.shape[1]
    )
    unit_count = choose_category_grid(settings, image_count).unit_count
    parallel_seconds = image_count * seconds_per_image + slowdown * (
        multiplications / _MULTIPLICATIONS_PER_SECOND + image_count * _PARALLEL_SECONDS_PER_IMAGE
    )
    serial_seconds = sample.listing_seconds + slowdown * (
        _STARTUP_SECONDS
        + image_count * _SERIAL_SECONDS_PER_IMAGE
        + unit_count * _SERIAL_SECONDS_PER_UNIT
    )

    thumbnail_bytes = np.mean([len(record.thumbnail) for record in records])
    descriptor_bytes = np.mean(
        [image.descriptors.nbytes + image.keypoints.nbytes for image in features]
    )
    # Thumbnails are stored once, and again as base64 for the report.
    image_bytes = (
        7 / 3 * thumbnail_bytes + histograms[0].nbytes + 2.5 * len(features[0].global_descriptor)
    )
    store_bytes = image_count * (image_bytes + _METADATA_BYTES_PER_IMAGE)
    store_bytes += extracted_count * (descriptor_bytes + thumbnail_bytes)
    store_bytes += unit_count * _MOSAIC_BYTES_PER_UNIT + word_count * 4 * descriptors.shape[1]

    model_files = extractor.read_model_files() if isinstance(extractor, ModelExtractor) else ()
    worker_bytes = _IDLE_WORKER_BYTES + 3 * sum(map(len, model_files))
    # One block of embeddings, a share of the codebook's sample, and the largest decoded image.
    worker_bytes += min(image_count / 8, 65_536) * 6000
    worker_bytes += min(extracted_count, 1024) * float(descriptor_bytes) * 3 / min(core_count, 8)
    worker_bytes += 8 * max(record.pixel_count for record in records)
    return {
        "images": image_count,
        "cores": core_count,
        "seconds": float(
            serial_seconds + parallel_seconds / min(core_count, max(1, image_count // 8))
        ),
        "worker_bytes": float(worker_bytes),
        "store_bytes": float(store_bytes),
    }


def _sample_files(sources: list[str], sample_size: int) -> _FileSample:
    """List `sources`, scanning only a few of their archives and extrapolating to the others."""
    unscanned_image_count = 0.0

    def scan_some_archives(archives: dict[str, FileMetadata]) -> list[ArchiveContents]:
        nonlocal unscanned_image_count
        stride = math.ceil(len(archives) / _SCANNED_ARCHIVE_COUNT)
        scanned = {path: scan_archive(path) for path in list(archives)[::stride]}
        total_bytes = sum(size for size, *_ in archives.values())
        scanned_share = sum(archives[path][0] for path in scanned) / max(1, total_bytes)
        scanned_count = sum(len(contents.images) for contents in scanned.values())
        unscanned_image_count = scanned_count / max(scanned_share, 1e-9) - scanned_count
        return [
            scanned.get(path, ArchiveContents([(_PLACEHOLDER_NAME, 0, 0)])) for path in archives
        ]

    start_time = time.perf_counter()
    entries = [
        (source, name, metadata)
        for source, listing in zip(
            sources, list_sources(sources, (), scan_some_archives), strict=True
        )
        for name, metadata in listing.files.items()
        if not name.endswith(_PLACEHOLDER_NAME)
    ]
    listing_seconds, count = time.perf_counter() - start_time, len(entries)
    sampled = [
        entries[index]
        for index in sample_stratified_indices(count, min(count, sample_size), 0, 0, 0, count)
    ]
    files = [
        FileReference(join_source_path(source, name), *metadata)
        for source, name, metadata in sampled
    ]
    return _FileSample(files, round(count + unscanned_image_count), listing_seconds)


def _measure_reference_seconds() -> float:
    """Time a call that mixes Python, NumPy and OpenCV, as the later stages do."""
    pixels = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    extract_image = partial(DenseSiftExtractor().extract_image, pixels)
    return float(np.median(timeit.repeat(extract_image, number=1, repeat=300)))
