"""Every use of the pipeline's and the store's private interfaces by the benchmarks.

A point is an image with distinct content. Arrays by point are in the store's order of points, and
arrays by image are in the order of `run.dataset`.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from somvoc_dask import Run
from somvoc_dask.execution.local_workers import ALLOCATOR_ENVIRONMENT
from somvoc_dask.features.dinov2.extraction import Dinov2Extractor
from somvoc_dask.features.extractor import ImageFeatures
from somvoc_dask.features.local_features import SiftExtractor
from somvoc_dask.features.registry import create_extractor
from somvoc_dask.images.decoding import decode_image
from somvoc_dask.operations.labelling import get_labels
from somvoc_dask.pipeline.stages import duplicate_detection, neighbour_search
from somvoc_dask.pipeline.stages.category_som import choose_category_grid
from somvoc_dask.pipeline.stages.som_training import create_square_grid
from somvoc_dask.report.builder import ReportBuilder
from somvoc_dask.settings import Settings
from somvoc_dask.som.schedule import append_sharpening_steps, build_training_schedule
from somvoc_dask.storage.schema import Array


def read_image_labels(run: Run) -> NDArray[np.str_]:
    """Return the directory label that `run.evaluate()` uses for each image."""
    return get_labels(run._result, None)


def read_image_point_indices(run: Run) -> NDArray[np.integer]:
    """Return the index of each image's point."""
    return run._result.point_indices


def read_point_file_indices(run: Run) -> NDArray[np.integer]:
    """Return the index of each point's file among the sorted files of the source."""
    return run._result.fit.point_rows


def read_embeddings(run: Run) -> NDArray[np.floating]:
    """Return the embeddings before smoothing, of shape (point, component) and the stored dtype."""
    return run._result.fit.embeddings.read_all(Array.EMBEDDING)


def read_smoothed_embeddings(run: Run) -> NDArray[np.float32]:
    """Return the embeddings that the SOM is trained on, of shape (point, component)."""
    fit = run._result.fit
    smoothed = fit.points.fitted.replace_keys(fit.keys.smoothing[-1])
    return smoothed.read_all(Array.EMBEDDING).astype(np.float32)


def read_bmu_weights(run: Run) -> NDArray[np.floating]:
    """Return the weights of each point's best-matching unit, of shape (point, component)."""
    fit = run._result.fit
    weights = fit.store.read_array(fit.keys.category_som, Array.SOM_WEIGHTS)
    return weights.reshape(-1, weights.shape[-1])[fit.bmus.read_all(Array.BMU)]


def read_neighbour_indices(run: Run, point_indices: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return the stored neighbours of `point_indices`, one row for each, nearest first."""
    return run._result.fit.neighbours.take_rows(Array.NEIGHBOUR, point_indices)


def extract_class_tokens(paths: Iterable[Path]) -> NDArray[np.float32]:
    """Return the default extractor's class token of each of `paths`."""
    extractor = create_extractor("dinov2")

    def extract_token(path: Path) -> np.ndarray:
        pixels, _ = decode_image(path.read_bytes(), extractor.profile.input_side)
        return extractor.extract_batch([pixels])[0].global_descriptor

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return np.array(list(pool.map(extract_token, paths)), np.float32)


def uses_neighbour_index(image_count: int) -> bool:
    """Return whether the neighbour search of `image_count` images is approximate."""
    return image_count > neighbour_search._MAX_BRUTE_FORCE_POINTS


def disable_neighbour_index() -> AbstractContextManager[object]:
    """Return a context in which runs compare all pairs of images."""
    return patch.object(neighbour_search, "_MAX_BRUTE_FORCE_POINTS", math.inf)


@contextmanager
def skip_duplicates_and_report() -> Iterator[None]:
    """Leave out of every run the two slow stages that affect no category."""
    with (
        patch.object(
            duplicate_detection,
            "select_candidate_neighbours",
            lambda similarities, _: np.zeros(similarities.shape, bool),
        ),
        patch.object(ReportBuilder, "write_report"),
    ):
        yield


def get_allocator_environment() -> dict[str, str]:
    """Return the glibc allocator variables that the pipeline sets on its local workers."""
    return dict(ALLOCATOR_ENVIRONMENT)


def list_training_unit_counts(image_count: int, images_per_cell: int) -> list[int]:
    """Return the unit count at each training step of the category SOM and of the cell SOM."""
    category_grid = choose_category_grid(Settings(), image_count)
    category_steps = append_sharpening_steps(
        build_training_schedule(category_grid, image_count), image_count
    )
    cell_steps = build_training_schedule(
        create_square_grid(image_count / images_per_cell), image_count
    )
    return [step.grid.unit_count for step in (*category_steps, *cell_steps)]


def install_feature_cache(cache_directory: Path) -> None:
    """Patch the DINOv2 and SIFT extractors in this process to cache their output on disk."""
    _patch_extractor(Dinov2Extractor, cache_directory / "dinov2")
    _patch_extractor(SiftExtractor, cache_directory / "sift")


def _patch_extractor(extractor_class: type, cache_directory: Path) -> None:
    extract_uncached = extractor_class.extract_image
    cache_directory.mkdir(parents=True, exist_ok=True)

    def extract_cached(
        self: Dinov2Extractor | SiftExtractor, pixels: NDArray[np.uint8]
    ) -> ImageFeatures:
        prefix = f"{self.cache_key}{pixels.shape}".encode()
        cache_file = cache_directory / hashlib.sha256(prefix + pixels.tobytes()).hexdigest()
        if not cache_file.exists():
            temporary_file = cache_directory / os.urandom(8).hex()
            with temporary_file.open("wb") as stream:
                for array in extract_uncached(self, pixels):
                    np.save(stream, array)
            temporary_file.rename(cache_file)
        with cache_file.open("rb") as stream:
            return ImageFeatures(*(np.load(stream) for _ in ImageFeatures._fields))

    extractor_class.extract_image = extract_cached
