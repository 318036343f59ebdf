"""A SOM's weights, their initialisation, and the search for best-matching units."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ..backends.search_protocol import TopKSearch
from .bmu_search import (
    MIN_PRUNED_UNITS,
    centre_and_augment,
    convert_scores_to_distances,
    create_bmu_search,
    create_exact_bmu_search,
)
from .grid import Grid
from .precision import Precision, compute_pair_distances, select_weight_dtype
from .refined_search import RefinedSearch
from .schedule import TrainingStep

# Rows are converted and searched in blocks, so that a large batch needs no large copy.
_BLOCK_VALUES = 1 << 22
_MAX_PCA_ROWS = 512


@dataclass(frozen=True)
class SomModel:
    """A SOM's weights, stored as (unit_count, dimensions) offsets from an origin in the data."""

    grid: Grid
    origin: np.ndarray
    centred_weights: np.ndarray
    # Whether the search may rely on topological order. Only a large map's search does.
    pruned: bool = False
    # Whether a search that is not pruned resolves near-ties in float64. `centred_weights` may then
    # be float64 too, and such a map is never pruned.
    refined: bool = False

    @classmethod
    def from_weights(
        cls, weights: np.ndarray, hexagonal: bool = False, pruned: bool = False
    ) -> SomModel:
        """Create a model from `weights` of shape (rows, columns, dimensions)."""
        rows, columns, dimensions = weights.shape
        flat_weights = weights.reshape(-1, dimensions)
        origin = flat_weights.mean(axis=0)
        centred_weights = (flat_weights - origin).astype(np.float32)
        return cls(Grid(rows, columns, hexagonal), origin, centred_weights, pruned)

    @property
    def weights(self) -> np.ndarray:
        """The uncentred weights, of shape (rows, columns, dimensions)."""
        weights = (self.centred_weights + self.origin).astype(self.origin.dtype, copy=False)
        return weights.reshape(*self.grid.shape, -1)

    @cached_property
    def search(self) -> TopKSearch:
        """The float32 search, which takes rows from `centre_and_augment`."""
        return create_bmu_search(self.centred_weights, self.grid, self.pruned)

    @cached_property
    def flat_weights(self) -> np.ndarray:
        """The weights as (units, dimensions), rounded to the float type of the training data."""
        return self.weights.reshape(self.grid.unit_count, -1)

    @cached_property
    def refined_search(self) -> RefinedSearch:
        return RefinedSearch(self.flat_weights, self.origin, self.centred_weights.dtype)

    def __getstate__(self) -> dict:
        # Cached properties are quicker to rebuild than to send.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def find_bmus(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the best-matching unit (BMU) of each of `rows`."""
        return self.find_nearest_units(rows)[0][:, 0]

    def find_bmus_among(
        self, rows: np.ndarray, candidate_units: np.ndarray, count: int
    ) -> np.ndarray:
        """Return each row's `count` nearest `candidate_units`, by exact search in float32.

        The result has shape (len(rows), count) and holds indices into `candidate_units`.
        """
        search = create_exact_bmu_search(self.centred_weights[candidate_units])
        return search(centre_and_augment(rows, self.origin), count)[0]

    def find_nearest_units(self, rows: np.ndarray, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `count` nearest units, nearest first, and its distance to the BMU."""
        units, bmu_distances = (
            np.empty((len(rows), count), np.int32),
            np.empty(len(rows), np.float32),
        )
        for block in split_row_blocks(rows):
            _, units[block], bmu_distances[block] = self.search_units(rows[block], count)
        return units, bmu_distances

    def search_units(
        self, rows: np.ndarray, count: int = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the augmented rows, their `count` nearest units and their BMU distances."""
        augmented_rows = centre_and_augment(rows, self.origin, self.centred_weights.dtype)
        if not self.refined or (self.pruned and self.grid.unit_count >= MIN_PRUNED_UNITS):
            units, scores = self.search(augmented_rows, count)
            return augmented_rows, units, convert_scores_to_distances(augmented_rows, scores[:, 0])
        units, bmu_distances = self.refined_search.search_units(rows, augmented_rows, count)
        if augmented_rows.dtype == np.float64:
            bmu_distances = compute_pair_distances(rows, self.flat_weights, units[:, 0])
        return augmented_rows, units, bmu_distances

    def resize_for_step(self, step: TrainingStep) -> SomModel:
        """Return the model interpolated onto `step.grid`, and pruned if `step` allows it."""
        resized_weights = (
            self.centred_weights
            if step.grid == self.grid
            else self.grid.interpolate_values(self.centred_weights, step.grid)
        )
        pruned = step.pruned and resized_weights.dtype == np.float32
        return replace(self, grid=step.grid, centred_weights=resized_weights, pruned=pruned)


def split_row_blocks(rows: np.ndarray) -> list[slice]:
    """Return at least one slice of `rows`, each with a bounded number of values."""
    block_size = max(1, _BLOCK_VALUES // rows.shape[1])
    return [slice(start, start + block_size) for start in range(0, max(1, len(rows)), block_size)]


def initialise_model(
    grid: Grid, rows: np.ndarray, seed: int, init: str = "random", precision: Precision = "float32"
) -> SomModel:
    """Create a model from sampled `rows`.

    With `init="random"`, the weights are random rows. With "pca", they span the plane of the first
    two principal axes.
    """
    origin = rows.mean(axis=0, dtype=float).astype(np.result_type(rows.dtype, np.float32))
    dtype = np.float32 if precision == "float32" else select_weight_dtype(rows, origin)
    refined = precision == "exact" or dtype is np.float64
    augmented_rows, generator = (
        centre_and_augment(rows, origin, dtype)[:, :-1],
        np.random.default_rng(seed),
    )
    if init == "random":
        indices = np.resize(generator.permutation(len(rows)), grid.unit_count)
        return SomModel(grid, origin, augmented_rows[indices], refined=refined)
    sample = augmented_rows[generator.permutation(len(rows))[:_MAX_PCA_ROWS]]
    _, singular_values, axes = np.linalg.svd(sample / len(sample) ** 0.5, full_matrices=False)
    coordinates = grid.compute_coordinates(np.arange(grid.unit_count))
    coordinates = (coordinates - coordinates.mean(axis=0)) / np.maximum(
        coordinates.std(axis=0), 1e-9
    )
    long_axis_first = coordinates[:, :: 1 if grid.rows >= grid.columns else -1][:, : len(axes)]
    return SomModel(
        grid,
        origin,
        (long_axis_first * singular_values[:2] @ axes[:2]).astype(dtype),
        refined=refined,
    )
