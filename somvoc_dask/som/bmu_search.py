"""The search for best-matching units (BMUs), expressed as a top-k inner-product search."""

import numpy as np
from numpy.typing import DTypeLike

from ..backends.backend_selection import get_search_backend
from ..backends.search_protocol import PADDING_INDEX, TopKSearch
from .grid import Grid

MIN_PRUNED_UNITS = 4096
_TILE_SIDE = 8
_PROBED_TILE_COUNT = 8


def centre_and_augment(
    rows: np.ndarray, origin: np.ndarray, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return `rows - origin` as `dtype`, with a column of ones appended.

    The ones let a single product give x·w − ‖w‖²/2, which is largest for the nearest w, and let
    a sum of rows carry its own count. Centring keeps that difference precise in float32.
    """
    augmented = np.empty((len(rows), rows.shape[1] + 1), dtype)
    np.subtract(
        rows, origin.astype(np.result_type(origin, dtype)), out=augmented[:, :-1], casting="unsafe"
    )
    augmented[:, -1] = 1
    return augmented


def create_bmu_search(centred_weights: np.ndarray, grid: Grid, pruned: bool) -> TopKSearch:
    """Return a search for the units nearest to rows from `centre_and_augment`.

    The search is exact unless `pruned` is true and `grid` has at least MIN_PRUNED_UNITS units.
    """
    if pruned and grid.unit_count >= MIN_PRUNED_UNITS:
        return _create_pruned_bmu_search(centred_weights, grid)
    return create_exact_bmu_search(centred_weights)


def create_exact_bmu_search(centred_weights: np.ndarray) -> TopKSearch:
    """Return a search that compares every row with every unit, in float32."""
    return get_search_backend().create_exact_search(_augment_weights(centred_weights))


def convert_scores_to_distances(augmented_rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Convert one search score per row to the Euclidean distance between the row and that unit."""
    squared_norms = np.einsum("ij,ij->i", augmented_rows, augmented_rows) - 1
    return np.sqrt(np.maximum(squared_norms - 2 * scores, 0))


def _create_pruned_bmu_search(centred_weights: np.ndarray, grid: Grid) -> TopKSearch:
    """Return a search that ranks the centroids of the grid's tiles, then the best tiles' units."""
    tile_units = _split_into_tiles(grid)
    is_padding = tile_units == PADDING_INDEX
    tiles = _augment_weights(centred_weights)[tile_units]
    tiles[is_padding] = [0] * centred_weights.shape[1] + [-np.inf]
    unit_counts = (~is_padding).sum(axis=1, keepdims=True, dtype=np.float32)
    centroids = _augment_weights(tiles[..., :-1].sum(axis=1) / unit_counts)
    return get_search_backend().create_tiled_search(
        tiles, tile_units, centroids, _PROBED_TILE_COUNT
    )


def _split_into_tiles(grid: Grid) -> np.ndarray:
    """Return the units of each tile, as (tile_count, tile_size). Edge tiles are padded."""
    height = min(grid.rows, max(_TILE_SIDE, _TILE_SIDE**2 // grid.columns))
    width = _TILE_SIDE**2 // height
    padding = (0, -grid.rows % height), (0, -grid.columns % width)
    units = np.arange(grid.unit_count, dtype=np.int32).reshape(grid.shape)
    units = np.pad(units, padding, constant_values=PADDING_INDEX)
    tiled = units.reshape(-1, height, units.shape[1] // width, width).swapaxes(1, 2)
    return tiled.reshape(-1, height * width)


def _augment_weights(centred_weights: np.ndarray) -> np.ndarray:
    """Return float32 weights with the column −‖w‖²/2 appended."""
    offsets = -0.5 * np.einsum("ij,ij->i", centred_weights, centred_weights)
    return np.ascontiguousarray(np.column_stack([centred_weights, offsets]), np.float32)
