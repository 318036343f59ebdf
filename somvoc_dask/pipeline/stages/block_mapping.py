"""Computing one table from each block of another."""

from collections.abc import Callable

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec
from ...storage.fingerprints import make_table_key
from ...storage.partitioned_table import PartitionedTable
from ...storage.schema import TableKind
from ...storage.tables import Arrays


def map_blocks(
    executor: TaskExecutor,
    stage: Stage,
    kind: TableKind,
    table: PartitionedTable,
    compute_block: Callable[[int], Arrays],
    *parameters: object,
) -> PartitionedTable:
    """Store `compute_block(block_index)` for each block of `table`.

    Each new key is a fingerprint of the block's key and of `parameters`, which must identify all
    else that `compute_block` depends on.
    """
    tasks = [
        TaskSpec(block_index, size, make_table_key(kind, key, *parameters))
        for block_index, (key, size) in enumerate(zip(table.keys, table.sizes, strict=True))
    ]
    return table.replace_keys(executor.materialise_tables(stage, compute_block, tasks))
