"""The one object through which stages run tasks and store their tables."""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..diagnostics.events import EventStream, ItemsCompleted, Stage
from ..diagnostics.timing import StageTimer
from ..features.extractor import FeatureExtractor, ModelExtractor
from ..io.paths import escape_path, format_path
from ..storage.fingerprints import TableKey
from ..storage.tables import Arrays, TableStore
from .cluster import LazyCluster
from .dashboard_publisher import DashboardPublisher
from .preflight import check_on_workers, check_sources_reachable, check_store_reachable

if TYPE_CHECKING:
    from distributed import Client, Future

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskSpec[Item]:
    """The argument of one call of a stage's function."""

    item: Item
    # The task's share of the stage's progress.
    item_count: int = 1
    # The table that the task makes, if any.
    key: TableKey = ""


@dataclass(frozen=True)
class WorkerRequirements:
    """What a stage's tasks need on a worker, besides the store."""

    sources: tuple[str, ...] = ()
    extractor: FeatureExtractor | None = None


_NO_REQUIREMENTS = WorkerRequirements()


class TaskExecutor:
    """The cluster is started by the first stage that has a task to run."""

    def __init__(self, store: TableStore, cluster: LazyCluster, events: EventStream) -> None:
        self.store, self.cluster, self.events = store, cluster, events
        self.timer = StageTimer()
        events.subscribe(self.timer)
        self._shared_models: dict[str, Future | None] = {}

    @cached_property
    def client(self) -> Client:
        client = self.cluster.client
        if not self.cluster.is_local:
            check_on_workers(client, partial(check_store_reachable, self.store))
        title = format_path(escape_path(self.store.location))
        self.events.subscribe(DashboardPublisher(client, title))
        return client

    def materialise_tables[Item](
        self,
        stage: Stage,
        compute_arrays: Callable[[Item], Arrays],
        tasks: Sequence[TaskSpec[Item]],
        unit: str = "images",
        requirements: WorkerRequirements = _NO_REQUIREMENTS,
    ) -> tuple[TableKey, ...]:
        """Compute and store the table of each task, unless it exists. Return the keys of all."""
        keys = tuple(task.key for task in tasks)
        missing_keys = self.store.find_missing_tables(keys)
        _logger.debug("stage %s lacks %d of %d tables", stage, len(missing_keys), len(keys))
        writes = [TaskSpec(task, task.item_count) for task in tasks if task.key in missing_keys]
        write_table = partial(_write_table, self.store, compute_arrays)
        self.map_tasks(stage, write_table, writes, unit, requirements)
        return keys

    def map_tasks[Item, Output](
        self,
        stage: Stage,
        function: Callable[[Item], Output],
        tasks: Sequence[TaskSpec[Item]],
        unit: str = "images",
        requirements: WorkerRequirements = _NO_REQUIREMENTS,
    ) -> list[Output]:
        """Map `function` over a Dask bag of the tasks' items, and return the outputs in order."""
        if not tasks:
            return []
        import dask.bag
        from distributed import as_completed, futures_of

        client = self.client
        if requirements.sources and not self.cluster.is_local:
            check_on_workers(client, partial(check_sources_reachable, requirements.sources))
        bag = dask.bag.from_sequence(tasks, partition_size=1).map(
            _StageFunction(stage, function, requirements.extractor),
            self._share_model(requirements.extractor),
        )
        outputs: dict[int, Output] = {}
        with self.events.track_stage(stage, sum(task.item_count for task in tasks), unit):
            futures = futures_of(client.persist(bag))
            for future, partition in as_completed(futures, client.loop, with_results=True):
                if isinstance(partition, BaseException):
                    raise partition
                task_index = future.key[1]
                [(outputs[task_index], worker_address)] = partition
                self.events.emit(ItemsCompleted(tasks[task_index].item_count, worker_address))
        return [outputs[task_index] for task_index in range(len(tasks))]

    def _share_model(self, extractor: FeatureExtractor | None) -> Future | None:
        """Return the model's files as a future, or None if workers can read them from the disk."""
        if not isinstance(extractor, ModelExtractor):
            return None
        if extractor.cache_key in self._shared_models:
            return self._shared_models[extractor.cache_key]
        # Reading them here also reports a missing or changed model before any task starts.
        model_files = extractor.read_model_files()
        if self.cluster.is_local:
            return self._shared_models.setdefault(extractor.cache_key, None)
        import dask

        # A task can be run again if its worker is lost; scattered data cannot.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            future = self.client.submit(tuple, model_files, key=f"weights-{uuid.uuid4().hex}")
        return self._shared_models.setdefault(extractor.cache_key, future)


class _StageFunction[Item, Output]:
    """Calls a stage's function on a worker. Dask names the tasks after `__name__`."""

    def __init__(
        self, stage: Stage, function: Callable[[Item], Output], extractor: FeatureExtractor | None
    ) -> None:
        self.__name__, self._function, self._extractor = str(stage), function, extractor

    def __dask_tokenize__(self) -> str:
        # A unique key keeps a scheduler from answering with the outputs of an earlier attempt.
        return uuid.uuid4().hex

    def __call__(
        self, task: TaskSpec[Item], model_files: tuple[bytes, ...] | None
    ) -> tuple[Output, str]:
        from distributed import get_worker

        if model_files and isinstance(self._extractor, ModelExtractor):
            self._extractor.load_model(model_files)
        return self._function(task.item), str(get_worker().address)


def _write_table[Item](
    store: TableStore, compute_arrays: Callable[[Item], Arrays], task: TaskSpec[Item]
) -> None:
    store.write_table(task.key, compute_arrays(task.item))
