"""SOM training on partitioned rows with Dask.

In each step, one task per partition accumulates the statistics of its part of the batch, a tree
reduction combines them, and one task updates the weights. The model stays on the workers until
training ends.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from tlz import partition_all

from ..numerics.sampling import sample_stratified_indices
from .batch_update import UnitStatistics, accumulate_statistics, combine_statistics, update_weights
from .grid import Grid
from .model import SomModel, initialise_model
from .online_update import update_online
from .partitions import RowPartitions
from .precision import Precision
from .schedule import TrainingStep
from .value_checks import check_finite

# A fixed fan-in keeps float sums identical on any number of workers.
_FAN_IN = 4
# A step with fewer multiplications than this costs less than a round trip to the scheduler.
_MAX_LOCAL_MULTIPLICATIONS = 1 << 29
# Limits on the batch values that one task gathers, and that one pass over streamed rows samples.
_MAX_LOCAL_VALUES = 1 << 24
_MAX_PREFETCHED_VALUES = 1 << 27
_MIN_INITIALISATION_ROWS = 1024
_MAX_HIT_MAP_SIDE = 32
# Beyond any schedule, so that `sample_rows` is independent of every training batch.
_SAMPLE_STEP_INDEX = 1 << 30
_MAX_SAMPLED_PARTITIONS = 16

# Receives the number of steps completed since the last call, then the `TrainingMetrics` fields.
type ProgressCallback = Callable[[int, float, np.ndarray], object]


class Batch(NamedTuple):
    """The rows of one training step, and their sample weights if there are any."""

    rows: np.ndarray
    sample_weight: np.ndarray | None


@dataclass(frozen=True)
class PartitionSampler:
    """Samples the part of each batch that lies in rows `start` to `stop` of `row_count`."""

    row_count: int
    start: int
    stop: int
    seed: int
    sample_weight: np.ndarray | None

    def sample_batch(self, block: np.ndarray, step: TrainingStep) -> Batch:
        """Return the rows of `block`, this partition's data, that are in the batch of `step`."""
        if step.batch_size == self.row_count:
            return Batch(block, self.sample_weight)
        indices = sample_stratified_indices(
            self.row_count, step.batch_size, self.seed, step.index, self.start, self.stop
        )
        indices -= self.start
        sample_weight = None if self.sample_weight is None else self.sample_weight[indices]
        return Batch(block.take(indices, axis=0), sample_weight)


class InitialisationOptions(NamedTuple):
    """The `init` and `precision` arguments of `initialise_model`."""

    init: str
    precision: Precision


class TrainingMetrics(NamedTuple):
    """The last batch's quantisation error, and its hit map downsampled to at most 32×32."""

    quantisation_error: float
    hit_map: np.ndarray


class TrainingState(NamedTuple):
    """A model, and what is needed to continue training it."""

    model: SomModel
    # Each unit's decayed sum of augmented rows, of shape (unit_count, dimensions + 1).
    running_sums: np.ndarray | None = None
    metrics: TrainingMetrics = TrainingMetrics(0.0, np.zeros((1, 1)))


def train_som(
    data: RowPartitions,
    schedule: Sequence[TrainingStep],
    seed: int,
    init: TrainingState | str = "random",
    *,
    sample_weight: np.ndarray | None = None,
    on_progress: ProgressCallback = lambda *_: None,
    stage_name: str = "som",
    precision: Precision = "float32",
    scheduler: Any = None,
) -> TrainingState:
    """Run the steps of `schedule` on `data`, and return the final state.

    `init` is "random", "pca" or a state to continue from; `precision` applies only to a new model.
    `sample_weight` has one value per row. `on_progress(step_count, quantisation_error, hit_map)`
    is called after each round trip to `scheduler`. `stage_name` prefixes the Dask task names.
    """
    partitions = _attach_samplers(data, seed, sample_weight)
    create_task = partial(create_stage_task, stage_name)
    compute_options = {"scheduler": scheduler, "optimize_graph": False}

    def create_sampling_tasks(steps: Sequence[TrainingStep], validate: bool) -> list[Delayed]:
        return [
            create_task(_sample_batches, *partition, steps, validate) for partition in partitions
        ]

    def persist_and_report(state: Delayed, step_count: int) -> Delayed:
        state, metrics = dask.persist(state, create_task(_get_metrics, state), **compute_options)
        on_progress(step_count, *metrics.compute(**compute_options))
        return state

    state: TrainingState | InitialisationOptions | Delayed
    state = InitialisationOptions(init, precision) if isinstance(init, str) else init
    for steps in _group_steps_by_pass(schedule, data):
        is_first_pass = steps[0] is schedule[0]
        if _is_local_step(steps[0], data.dimensions):
            batches = create_sampling_tasks(steps, validate=is_first_pass)
            trained = create_task(_train_locally, state, steps, seed, *batches)
            state = persist_and_report(trained, len(steps))
            continue
        if is_first_pass:
            max_row_count = max(_MIN_INITIALISATION_ROWS, steps[0].grid.unit_count)
            initial_step = replace(steps[0], batch_size=min(steps[0].batch_size, max_row_count))
            batches = create_sampling_tasks([initial_step], validate=True)
            initialised = create_task(_initialise_state, state, steps[0], seed, *batches)
            state = dask.persist(initialised, **compute_options)[0]
        prefetched: Sequence[Delayed] = ()
        if len(steps) > 1:
            batches = create_sampling_tasks(steps, validate=False)
            prefetched = dask.persist(*batches, **compute_options)
        for batch_index, step in enumerate(steps):
            model = create_task(_resize_model, state, step)
            if prefetched:
                statistics = [
                    create_task(_accumulate_prefetched, model, partition_batches, batch_index)
                    for partition_batches in prefetched
                ]
            else:
                statistics = [
                    create_task(_accumulate_partition, model, *partition, step)
                    for partition in partitions
                ]
            total = _reduce_statistics(stage_name, statistics)
            state = persist_and_report(create_task(_update_state, model, state, total, step), 1)
    return dask.compute(state, **compute_options)[0]


def sample_rows(
    data: RowPartitions, seed: int, scheduler: Any, sample_size: int = 1024
) -> np.ndarray:
    """Return up to `sample_size` rows from a few partitions, without a pass over all of `data`."""
    stride = -(-len(data.sizes) // _MAX_SAMPLED_PARTITIONS)
    data = replace(data, blocks=data.blocks[::stride], sizes=data.sizes[::stride])
    step = TrainingStep(_SAMPLE_STEP_INDEX, Grid(1, 1), 0, min(sample_size, sum(data.sizes)))
    tasks = [
        create_stage_task("som", _sample_batches, *partition, [step], False)
        for partition in _attach_samplers(data, seed, None)
    ]
    partition_batches = dask.compute(*tasks, scheduler=scheduler, optimize_graph=False)
    return _concatenate_batch(partition_batches, 0).rows


def create_stage_task(
    stage_name: str, function: Callable[..., object], *arguments: object
) -> Delayed:
    """Return a delayed `function(*arguments)` whose Dask key begins with `stage_name`."""
    key = f"{stage_name}_{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    dependencies: dict[object, Any] = {
        argument.key: argument for argument in arguments if isinstance(argument, Delayed)
    }
    inputs = (
        TaskRef(argument.key) if isinstance(argument, Delayed) else DataNode(None, argument)
        for argument in arguments
    )
    layer: dict[Any, Any] = {key: Task(key, function, *inputs)}
    return Delayed(key, HighLevelGraph.from_collections(key, layer, list(dependencies.values())))


def _attach_samplers(
    data: RowPartitions, seed: int, sample_weight: np.ndarray | None
) -> list[tuple[Delayed, PartitionSampler]]:
    bounds = list(accumulate(data.sizes, initial=0))
    samplers = [
        PartitionSampler(
            bounds[-1],
            start,
            stop,
            seed,
            None if sample_weight is None else sample_weight[start:stop],
        )
        for start, stop in pairwise(bounds)
    ]
    return list(zip(data.blocks, samplers, strict=True))


def _reduce_statistics(stage_name: str, statistics: list[Delayed]) -> Delayed:
    while len(statistics) > 1:
        statistics = [
            create_stage_task(stage_name, combine_statistics, *group)
            for group in partition_all(_FAN_IN, statistics)
        ]
    return statistics[0]


def _is_local_step(step: TrainingStep, dimensions: int) -> bool:
    """Return whether `step` runs in a single task, because it is sequential or small."""
    value_count = step.batch_size * dimensions
    return step.learning_rate > 0 or (
        value_count * step.grid.unit_count <= _MAX_LOCAL_MULTIPLICATIONS
        and value_count <= _MAX_LOCAL_VALUES
    )


def _group_steps_by_pass(
    schedule: Sequence[TrainingStep], data: RowPartitions
) -> list[list[TrainingStep]]:
    """Group the steps whose batches are sampled in one pass over `data`.

    Local steps are grouped to share a task, and steps on streamed data to avoid rereading it.
    """
    passes: list[list[TrainingStep]] = []
    max_prefetched_values = 0 if data.is_in_memory else _MAX_PREFETCHED_VALUES
    for is_local, steps in groupby(schedule, partial(_is_local_step, dimensions=data.dimensions)):
        remaining_capacity = 0
        for step in steps:
            value_count = step.batch_size * data.dimensions
            if value_count > remaining_capacity:
                passes.append([])
                remaining_capacity = _MAX_LOCAL_VALUES if is_local else max_prefetched_values
            passes[-1].append(step)
            remaining_capacity -= value_count
    return passes


def _sample_batches(
    block: np.ndarray, sampler: PartitionSampler, steps: Sequence[TrainingStep], validate: bool
) -> list[Batch]:
    if validate:
        check_finite(block, sampler.start)
    return [sampler.sample_batch(block, step) for step in steps]


def _concatenate_batch(partition_batches: Sequence[list[Batch]], batch_index: int) -> Batch:
    rows, weights = zip(*(batches[batch_index] for batches in partition_batches), strict=True)
    return Batch(np.concatenate(rows), None if weights[0] is None else np.concatenate(weights))


def _initialise_state(
    init: TrainingState | InitialisationOptions,
    step: TrainingStep,
    seed: int,
    *partition_batches: list[Batch],
) -> TrainingState:
    if isinstance(init, TrainingState):
        return init
    rows = _concatenate_batch(partition_batches, 0).rows
    return TrainingState(initialise_model(step.grid, rows, seed, init.init, init.precision))


def _train_locally(
    init: TrainingState | InitialisationOptions,
    steps: list[TrainingStep],
    seed: int,
    *partition_batches: list[Batch],
) -> TrainingState:
    state = _initialise_state(init, steps[0], seed, *partition_batches)
    for batch_index, step in enumerate(steps):
        model = _resize_model(state, step)
        batch = _concatenate_batch(partition_batches, batch_index)
        if step.learning_rate:
            model = update_online(model, *batch, step)
            metrics = _compute_metrics(model, accumulate_statistics(model, *batch))
            state = TrainingState(model, None, metrics)
        else:
            state = _update_state(model, state, accumulate_statistics(model, *batch), step)
    return state


def _resize_model(state: TrainingState, step: TrainingStep) -> SomModel:
    return state.model.resize_for_step(step)


def _accumulate_partition(
    model: SomModel, block: np.ndarray, sampler: PartitionSampler, step: TrainingStep
) -> UnitStatistics:
    return accumulate_statistics(model, *sampler.sample_batch(block, step))


def _accumulate_prefetched(
    model: SomModel, batches: list[Batch], batch_index: int
) -> UnitStatistics:
    return accumulate_statistics(model, *batches[batch_index])


def _update_state(
    model: SomModel, state: TrainingState, statistics: UnitStatistics, step: TrainingStep
) -> TrainingState:
    updated_model, running_sums = update_weights(model, state.running_sums, statistics, step)
    return TrainingState(updated_model, running_sums, _compute_metrics(model, statistics))


def _compute_metrics(model: SomModel, statistics: UnitStatistics) -> TrainingMetrics:
    grid = model.grid
    hit_map = np.bincount(statistics.units, statistics.sums[:, -1], grid.unit_count)
    hit_map = hit_map.reshape(grid.shape)
    for axis, side in enumerate(grid.shape):
        bin_starts = np.arange(0, side, -(-side // _MAX_HIT_MAP_SIDE))
        hit_map = np.add.reduceat(hit_map, bin_starts, axis)
    return TrainingMetrics(statistics.mean_distance, hit_map)


def _get_metrics(state: TrainingState) -> TrainingMetrics:
    return state.metrics
