"""The batch update rule: accumulate statistics per BMU, combine them, and update the weights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..numerics.aggregation import sum_by_key
from .dead_units import reinitialise_dead_units, reorder_units
from .model import SomModel, split_row_blocks
from .schedule import TrainingStep


class UnitStatistics(NamedTuple):
    """Weighted sums over the rows of a batch, for each unit that is the BMU of any row."""

    units: np.ndarray
    # Sums of rows from `centre_and_augment`, so the last column is the hit count.
    sums: np.ndarray
    distance_sums: np.ndarray

    @property
    def mean_distance(self) -> float:
        return float(self.distance_sums.sum()) / max(float(self.sums[:, -1].sum()), 1e-30)


def accumulate_statistics(
    model: SomModel, rows: np.ndarray, sample_weight: np.ndarray | None = None
) -> UnitStatistics:
    """Assign each of `rows` to its BMU, and sum the rows and their distances per unit."""
    block_statistics = []
    for block in split_row_blocks(rows):
        augmented_rows, bmus, distances = model.search_units(rows[block])
        if sample_weight is not None:
            augmented_rows *= sample_weight[block, None]
            distances *= sample_weight[block]
        block_statistics.append(_sum_by_unit(bmus[:, 0], augmented_rows, distances))
    return combine_statistics(*block_statistics)


def combine_statistics(*statistics: UnitStatistics) -> UnitStatistics:
    """Add the statistics of disjoint sets of rows."""
    if len(statistics) == 1:
        return statistics[0]
    return _sum_by_unit(*map(np.concatenate, zip(*statistics, strict=True)))


def _sum_by_unit(units: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> UnitStatistics:
    hit_units, sums = sum_by_key(units, rows)
    return UnitStatistics(hit_units, sums, np.bincount(units, distances)[hit_units])


def update_weights(
    model: SomModel, running_sums: np.ndarray | None, statistics: UnitStatistics, step: TrainingStep
) -> tuple[SomModel, np.ndarray]:
    """Set each unit to the neighbourhood-weighted mean of the rows.

    Return the new model, and the decayed `running_sums` with `statistics` added.
    """
    if running_sums is None or not step.decay_factor:
        running_sums = np.zeros(
            (model.grid.unit_count, statistics.sums.shape[1]), model.centred_weights.dtype
        )
    else:
        running_sums = running_sums * np.float32(step.decay_factor)
    running_sums[statistics.units] += statistics.sums
    smoothed_sums = model.grid.apply_gaussian_blur(running_sums, step.radius)
    counts = smoothed_sums[:, -1:]
    # A unit with no hits in its neighbourhood keeps its weights.
    centred_weights = np.divide(
        smoothed_sums[:, :-1], counts, out=model.centred_weights.copy(), where=counts > 0
    )
    if step.reinitialises_dead_units:
        distance_sums = np.bincount(
            statistics.units, statistics.distance_sums, model.grid.unit_count
        )
        reinitialise_dead_units(
            model.grid, centred_weights, running_sums[:, -1], distance_sums, step.index
        )
    if step.reorders_units:
        reorder_units(model.grid, centred_weights)
    return replace(model, centred_weights=centred_weights), running_sums
