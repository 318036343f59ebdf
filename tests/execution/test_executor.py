import pytest

from somvoc_dask.diagnostics.events import ItemsCompleted, Stage
from somvoc_dask.execution.executor import TaskSpec
from somvoc_dask.pipeline.runner import create_executor
from somvoc_dask.storage.fingerprints import make_table_key
from somvoc_dask.storage.schema import Array, TableKind
from somvoc_dask.storage.tables import TableStore


@pytest.fixture
def executor(output_directory):
    task_executor = create_executor(TableStore.from_location(output_directory), workers=1)
    with task_executor.cluster:
        yield task_executor


def test_outputs_keep_task_order_and_errors_propagate(executor):
    tasks = [TaskSpec((number, "tuple")) for number in range(1, 30)]
    assert executor.map_tasks(Stage.EMBED, lambda item: -item[0], tasks) == list(range(-1, -30, -1))
    with pytest.raises(ZeroDivisionError):
        executor.map_tasks(Stage.EMBED, lambda item: 1 / (item[0] - 7), tasks)


def test_only_missing_tables_are_computed(executor):
    tasks = [TaskSpec(index, 10, make_table_key(TableKind.BMUS, index)) for index in range(3)]
    executor.store.write_table(tasks[1].key, {Array.BMU: [99]})
    events = []
    executor.events.subscribe(events.append)
    keys = executor.materialise_tables(Stage.BMUS, lambda index: {Array.BMU: [index]}, tasks)
    assert [executor.store.read_array(key, Array.BMU).item() for key in keys] == [0, 99, 2]
    assert sum(event.item_count for event in events if isinstance(event, ItemsCompleted)) == 20
