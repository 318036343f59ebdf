"""An image's keypoints, and the image patches that a visual word stands for."""

from collections.abc import Iterator

import numpy as np
import xarray

from ..errors import BadImageError, SomvocError
from ..features.extractor import ImageFeatures
from ..images.decoder_pool import decode_in_subprocess
from ..images.resizing import resize_pixels
from ..io.file_reading import read_file_bytes
from ..pipeline.inputs.format_selection import get_input_format
from ..pipeline.stages.feature_extraction import (
    extract_files,
    make_extraction_key,
    read_stored_records,
)
from ..storage.catalogue import Catalogue
from ..storage.learned_models import load_som
from ..storage.result import Result
from ..storage.thumbnails import read_thumbnails

_KEYPOINT_FIELDS = "x", "y", "weight", "size", "angle", "response"
_DISPLAY_SIDE = 400
# The side of a patch relative to its image, for keypoints on a grid, which have no size.
_GRID_PATCH_SCALE = 0.2
_SEARCHED_SHARD_COUNT = 4


def load_keypoints(result: Result, row: int) -> xarray.Dataset:
    """Return the keypoints of the image in `row`: from the store if it has them, else extracted."""
    catalogue, table = result.catalogue, result.catalogue.files.table
    position = np.flatnonzero(table.shard_rows == row)[0]
    shard_index = int(np.searchsorted(np.cumsum(table.shard_sizes), position, "right"))
    features = dict(_iterate_stored_features(catalogue, shard_index)).get(row)
    if features is None:
        extractor = get_input_format(result.manifest.inputs).create_encoder(result).extractor
        [record] = extract_files([file := catalogue.files.get_file(row)], extractor)
        if not record.features or not np.array_equal(record.digest, catalogue.file_digests[row]):
            raise SomvocError(f"{file.path} is gone or has changed; run `somvoc run` again")
        features = record.features
    fields = zip(_KEYPOINT_FIELDS, features.keypoints.T.astype(np.float32), strict=False)
    variables: dict[str, tuple] = {name: ("keypoint", values) for name, values in fields}
    return xarray.Dataset(
        variables | {"descriptor": (("keypoint", "component"), features.descriptors)}
    )


def load_display_pixels(catalogue: Catalogue, row: int) -> np.ndarray:
    """Return the image in `row`, or its thumbnail if its file is unavailable."""
    try:
        return decode_in_subprocess(
            read_file_bytes(catalogue.files.get_file(row)), _DISPLAY_SIDE
        ).pixels
    except BadImageError:
        [thumbnail] = read_thumbnails(catalogue.features, catalogue.feature_indices[[row]])
        return decode_in_subprocess(thumbnail, _DISPLAY_SIDE).pixels


def find_word_patches(
    catalogue: Catalogue, word: int, patch_count: int, side: int
) -> list[np.ndarray]:
    """Return the sampled patches that are nearest to `word`, at most one from each image."""
    codebook = (
        load_som(catalogue.store, catalogue.keys.codebook) if catalogue.keys.codebook else None
    )
    word_count = codebook.grid.unit_count if codebook else 0
    if not codebook or not 0 <= word < word_count:
        raise SomvocError(f"word is {word}, and this run has {word_count} words, counted from 0")
    centre, matches = codebook.centred_weights[word] + codebook.origin, []
    shard_count = catalogue.files.attributes.sample.shard_count
    for shard_index in range(0, shard_count, max(1, shard_count // _SEARCHED_SHARD_COUNT)):
        for row, features in _iterate_stored_features(catalogue, shard_index):
            if len(distances := np.square(features.descriptors - centre).sum(axis=1)):
                matches.append(
                    (distances.min(), row, features.keypoints[distances.argmin()].tolist())
                )
    return [
        _crop_patch(load_display_pixels(catalogue, row), keypoint, side)
        for _, row, keypoint in sorted(matches)[:patch_count]
    ]


def _crop_patch(pixels: np.ndarray, keypoint: list[float], side: int) -> np.ndarray:
    height, width, _ = pixels.shape
    scale = min(4 * keypoint[3], 0.4) if len(keypoint) > 3 else _GRID_PATCH_SCALE
    radius = max(4, round(scale * (height * width) ** 0.5 / 2))
    x, y = round(keypoint[0] * width), round(keypoint[1] * height)
    padded = np.pad(pixels, [(radius, radius), (radius, radius), (0, 0)], mode="edge")
    return resize_pixels(padded[y : y + 2 * radius, x : x + 2 * radius], side, side)


def _iterate_stored_features(
    catalogue: Catalogue, shard_index: int
) -> Iterator[tuple[int, ImageFeatures]]:
    table = catalogue.files.table
    if catalogue.store.has_table(key := make_extraction_key(table.shard_tokens[shard_index])):
        rows = table.shard_rows[table.shard_spans[shard_index]].tolist()
        for row, record in zip(
            rows, read_stored_records(catalogue.store.read_table(key)), strict=True
        ):
            if record.features:
                yield row, record.features
