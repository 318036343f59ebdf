"""Training a SOM on a stored array. The codebook, the cells and the categories all use this."""

import math
from itertools import compress

import numpy as np

from ...diagnostics.events import ItemsCompleted, Stage, TrainingStepCompleted
from ...execution.executor import TaskExecutor
from ...som.grid import Grid
from ...som.schedule import TrainingStep
from ...storage.fingerprints import TableKey
from ...storage.learned_models import save_som
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import Array

# Larger data is streamed from the store, so that no worker's memory grows with the collection.
_MAX_PERSISTED_VALUES_PER_WORKER = 1 << 27


def train_and_store_som(
    executor: TaskExecutor,
    stage: Stage,
    key: TableKey,
    table: PartitionedTable,
    array: Array,
    schedule: list[TrainingStep],
    seed: int,
) -> None:
    """Train a SOM on the rows of `array` in `table`, and store its weights under `key`."""
    from ...som.dask_training import create_stage_task, train_som
    from ...som.partitions import RowPartitions

    client, store, events = executor.client, executor.store, executor.events
    [feature_count] = table.read_row_shape(array)
    blocks = [
        create_stage_task(stage, store.read_array, block_key, array)
        for block_key in compress(table.keys, table.sizes)
    ]
    capacity = _MAX_PERSISTED_VALUES_PER_WORKER * len(client.nthreads())
    if is_in_memory := len(table) * feature_count <= capacity:
        blocks = client.persist(blocks)
    partitions = RowPartitions(blocks, list(filter(None, table.sizes)), feature_count, is_in_memory)

    def report_progress(step_count: int, quantisation_error: float, hit_map: np.ndarray) -> None:
        events.emit(ItemsCompleted(step_count))
        events.emit(TrainingStepCompleted(quantisation_error, hit_map))

    with events.track_stage(stage, len(schedule), "steps"):
        state = train_som(
            partitions,
            schedule,
            seed,
            on_progress=report_progress,
            stage_name=stage,
            scheduler=client,
        )
    save_som(store, key, state.model)


def create_square_grid(min_unit_count: float) -> Grid:
    side = math.ceil(math.sqrt(min_unit_count))
    return Grid(side, side)


def create_exact_grid(unit_count: int) -> Grid:
    """Return the grid of exactly `unit_count` units that is nearest to a square."""
    row_count = max(side for side in range(1, math.isqrt(unit_count) + 1) if unit_count % side == 0)
    return Grid(row_count, unit_count // row_count)
