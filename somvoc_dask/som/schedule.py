"""Training schedules: the grid, neighbourhood radius and batch size of each step."""

from dataclasses import dataclass, replace

import numpy as np

from .grid import Grid

FINAL_RADIUS = 0.5
_MAX_INITIAL_UNITS = 16
_MIN_BATCH_SIZE = 1024
_ONLINE_STEP_COUNT = 100
_MAX_ONLINE_BATCH_SIZE = 16_384


@dataclass(frozen=True)
class TrainingStep:
    """One update of the weights from one batch of rows."""

    # The position in the schedule, which also seeds the step's random choices.
    index: int
    grid: Grid
    # The sigma of the Gaussian neighbourhood, in units.
    radius: float
    batch_size: int
    # Multiplies the running sums of earlier steps; 0 discards them.
    decay_factor: float = 0.0
    # If positive, the step applies the online rule, one row at a time.
    learning_rate: float = 0.0
    reinitialises_dead_units: bool = False
    reorders_units: bool = False
    # Whether the BMU search may be pruned.
    pruned: bool = False


def build_training_schedule(
    grid: Grid,
    row_count: int,
    radius: float = FINAL_RADIUS,
    rule: str = "minibatch",
    epochs: float | None = None,
) -> list[TrainingStep]:
    """Return the steps that train `grid` on `row_count` rows, ending at `radius`.

    `rule` is "minibatch", "batch" or "online". A `radius` of 0 gives k-means, whose units have no
    topological order, so its search is never pruned.
    """
    build_steps = {
        "minibatch": _build_minibatch_steps,
        "batch": _build_batch_steps,
        "online": _build_online_steps,
    }[rule]
    return _finalise_steps(build_steps(grid, row_count, radius, epochs), row_count, radius > 0)


def append_sharpening_steps(schedule: list[TrainingStep], row_count: int) -> list[TrainingStep]:
    """Return `schedule` plus steps of radius 0, in which dead units split high-error units.

    With well-separated clusters, half of a SOM's units have no hits while others span two clusters.
    """
    grid = schedule[-1].grid
    step = TrainingStep(0, grid, 0.0, _compute_batch_size(grid, 16))
    steps = [replace(step, reinitialises_dead_units=True)] * 4 + [
        replace(step, reorders_units=True)
    ]
    return _finalise_steps([*schedule, *steps], row_count, schedule[-1].pruned)


def _finalise_steps(steps: list[TrainingStep], row_count: int, pruned: bool) -> list[TrainingStep]:
    """Number `steps` and limit their batches to `row_count`. A full batch needs no earlier sums."""
    return [
        replace(
            step,
            index=index,
            batch_size=min(row_count, step.batch_size),
            decay_factor=step.decay_factor * (step.batch_size < row_count),
            pruned=pruned,
        )
        for index, step in enumerate(steps)
    ]


def _compute_batch_size(grid: Grid, rows_per_unit: int) -> int:
    return max(_MIN_BATCH_SIZE, rows_per_unit * grid.unit_count)


def _build_minibatch_steps(
    grid: Grid, row_count: int, radius: float, epochs: float | None
) -> list[TrainingStep]:
    """Grow the grid by doubling, so that the map becomes ordered while steps are still cheap."""
    grids = [grid]
    while radius and grids[0].unit_count > _MAX_INITIAL_UNITS:
        grids.insert(0, grids[0].halve_sides())
    is_k_means = not radius
    initial_batch_size = _compute_batch_size(grids[0], 16)
    steps = [
        TrainingStep(
            0, grids[0], step_radius, initial_batch_size, reinitialises_dead_units=is_k_means
        )
        for step_radius in _compute_decaying_radii(grids[0], radius, 8)
    ]
    steps += [
        TrainingStep(0, coarse_grid, max(step_radius, radius), _compute_batch_size(coarse_grid, 16))
        for coarse_grid in grids[:-1]
        for step_radius in (1.0, 0.8, 0.7, 0.6)
    ]
    steps += [
        TrainingStep(
            0,
            grid,
            radius * factor,
            _compute_batch_size(grid, 8),
            reinitialises_dead_units=is_k_means,
        )
        for factor in (2.5, 2, 2)
    ]
    batch_size = _compute_batch_size(grid, 16)
    step_count = (
        4 if epochs is None else max(1, round(epochs * row_count / min(batch_size, row_count)))
    )
    radius_factors = [*[1.6, 1.25][: step_count - 1], *[1.0] * step_count][:step_count]
    return steps + [
        TrainingStep(0, grid, radius * factor, batch_size, decay_factor=0.6)
        for factor in radius_factors
    ]


def _build_batch_steps(
    grid: Grid, row_count: int, radius: float, epochs: float | None
) -> list[TrainingStep]:
    radii = _compute_decaying_radii(grid, radius, max(1, round(epochs or 20)))
    steps = [
        TrainingStep(0, grid, step_radius, row_count, reinitialises_dead_units=not step_radius)
        for step_radius in radii[:-1]
    ]
    return [*steps, TrainingStep(0, grid, radius, row_count)]


def _build_online_steps(
    grid: Grid, row_count: int, radius: float, epochs: float | None
) -> list[TrainingStep]:
    update_count = epochs * row_count if epochs else max(10_000, 50 * grid.unit_count)
    batch_size = max(
        1, min(row_count, _MAX_ONLINE_BATCH_SIZE, round(update_count / _ONLINE_STEP_COUNT))
    )
    step_count = max(1, round(update_count / batch_size))
    radii = _compute_decaying_radii(grid, radius, step_count)
    learning_rates = np.geomspace(0.5, 0.02, step_count).tolist()
    return [
        TrainingStep(0, grid, step_radius, batch_size, learning_rate=learning_rate)
        for step_radius, learning_rate in zip(radii, learning_rates, strict=True)
    ]


def _compute_decaying_radii(grid: Grid, final_radius: float, step_count: int) -> list[float]:
    """Return radii that fall geometrically from half the grid's longer side to `final_radius`."""
    if not final_radius:
        return [0.0] * step_count
    initial_radius = max(final_radius, max(grid.shape) / 2)
    return np.geomspace(final_radius, initial_radius, step_count)[::-1].tolist()
