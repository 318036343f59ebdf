"""Bringing a store up to date: resuming, indexing, running the workflow and publishing."""

import sys
import time
from dataclasses import replace

from ..diagnostics.events import Notice, Stage, StageEnded
from ..diagnostics.progress import create_event_stream
from ..errors import DamagedRootError, DamagedStoreError, InfeasibleRequestError, SomvocError
from ..execution.cluster import LazyCluster
from ..execution.executor import TaskExecutor
from ..storage.lease import Lease
from ..storage.manifest import Manifest, Root, RunInputs, UserTables
from ..storage.repair import find_user_tables, load_intact_catalogue
from ..storage.result import Result
from ..storage.root import ROOT_BACKUP_FILE, load_root, read_root_file, save_root
from ..storage.stored_files import load_files
from ..storage.tables import TableStore
from ..text import format_count
from .inputs.format_selection import complete_request, get_input_format
from .request import RunHistory, RunRequest, plan_inputs
from .stage_outputs import METHOD_VERSION
from .stages import histogram_encoding
from .stages.category_som import validate_som_settings
from .transaction import Transaction
from .workflow import run_workflow

_MAX_RESTART_COUNT = 3


def create_executor(
    store: TableStore,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> TaskExecutor:
    """Return an executor. Use it inside `with executor.cluster`, which stops what it starts."""
    events = create_event_stream(progress)
    return TaskExecutor(
        store, LazyCluster(workers, scheduler, events, histogram_encoding.__name__), events
    )


def update_run(executor: TaskExecutor, transaction: Transaction, request: RunRequest) -> Result:
    """Compute and publish the run that `request` asks for, rebuilding any damaged table."""
    rebuilt_keys, restart_count = set(), 0
    while True:
        try:
            return _attempt_run(executor, transaction, request)
        except DamagedStoreError as error:
            if error.table_key in rebuilt_keys:
                raise
            executor.events.emit(Notice(f"Rebuilding {error.table_key}, which is damaged."))
            executor.store.delete_table(error.table_key)
            rebuilt_keys.add(error.table_key)
        # Looked up by name, so that `distributed` is not imported by a run that needs no cluster.
        except getattr(sys.modules.get("distributed"), "KilledWorker", ()) as error:
            # Dask fails a task whose workers keep dying, though another task may be the cause.
            if (restart_count := restart_count + 1) > _MAX_RESTART_COUNT:
                raise SomvocError(
                    f"workers keep dying in {error.task}; give each more memory, "
                    "then rerun the same command"
                ) from None


def recover_root(store: TableStore, request: RunRequest) -> bool:
    """Replace the store's root if it is lost, keeping the edits. Return whether it was lost."""
    try:
        load_root(store)
    except DamagedRootError:
        with Lease(store):
            save_root(
                store, read_root_file(store, ROOT_BACKUP_FILE) or _rebuild_root(store, request)
            )
        return True
    return False


def _rebuild_root(store: TableStore, request: RunRequest) -> Root:
    if not request.sources:
        raise SomvocError(
            f"{store.location} has lost its sources and options, but not its edits; "
            "rerun the command that made it, with --repair"
        )
    inputs = plan_inputs(store.location, Root(), complete_request(store.location, None, request))
    return Root(pending=replace(inputs, user_tables=find_user_tables(store)))


def _attempt_run(executor: TaskExecutor, transaction: Transaction, request: RunRequest) -> Result:
    store, root, start_time = executor.store, transaction.root, time.monotonic()
    request = complete_request(store.location, root.latest_inputs, request)
    inputs = plan_inputs(store.location, root, request)
    validate_som_settings(inputs.settings)
    inputs = replace(inputs, user_tables=_select_intact_user_tables(executor, root))
    history = _load_history(store, root)
    data = get_input_format(inputs).index_sources(
        executor, request, history, transaction.claim_store
    )
    executor.events.emit(StageEnded(Stage.INDEX, time.monotonic() - start_time))
    if (
        root.pending
        or not root.published
        or _differs_in_request(data.inputs, root.published.inputs)
    ):
        transaction.set_pending(data.inputs)
    previous = _load_previous_result(store, history)
    if previous and previous.attributes.cut.method_version != METHOD_VERSION:
        text = "The categories are from an earlier method, so they are refitted. Edits are kept."
        executor.events.emit(Notice(text))
    try:
        result = run_workflow(executor, data, previous)
    except InfeasibleRequestError:
        # The next command must not resume this request, unless only it names recovered edits.
        if root.published or not inputs.user_tables.edits:
            transaction.set_pending(None)
        raise
    result = record_stage_seconds(executor, result, None if request.fresh else root.published)
    transaction.publish(result)
    return result


def record_stage_seconds(
    executor: TaskExecutor, result: Result, previous: Manifest | None
) -> Result:
    """Return `result` with the duration of each stage, from `previous` for those not run."""
    stage_seconds = dict(previous.stage_seconds) if previous else {}
    if result.manifest != previous:
        stage_seconds |= executor.timer.seconds
    return replace(result, manifest=replace(result.manifest, stage_seconds=stage_seconds))


def _differs_in_request(first: RunInputs, second: RunInputs) -> bool:
    return (first.sources, first.options, first.file_table_key) != (
        second.sources,
        second.options,
        second.file_table_key,
    )


def _select_intact_user_tables(executor: TaskExecutor, root: Root) -> UserTables:
    """Return the edits and the aliases that the next run takes over."""
    if not (latest := root.latest_inputs):
        return UserTables()
    stored = (root.published.inputs if root.published else latest).user_tables
    has_table, aliases = executor.store.has_table, latest.user_tables.aliases
    intact = UserTables(
        tuple(filter(has_table, stored.edits)),
        tuple(filter(has_table, stored.undone_edits)),
        aliases if aliases and has_table(aliases) else None,
    )
    if lost_count := len(stored.edits) - len(intact.edits):
        text = (
            f"Lost {format_count(lost_count, 'edit')} to damage; check the names, and edit again."
        )
        executor.events.emit(Notice(text))
    return intact


def _load_history(store: TableStore, root: Root) -> RunHistory:
    catalogue = load_intact_catalogue(store, root.published) if root.published else None
    latest, latest_files = root.latest_inputs, catalogue.files if catalogue else None
    key = latest.file_table_key if latest and (root.pending or not catalogue) else ""
    if latest and key and store.has_table(key):
        latest_files = load_files(store, latest.sources, key)
    return RunHistory(root.published, catalogue, latest_files)


def _load_previous_result(store: TableStore, history: RunHistory) -> Result | None:
    manifest = history.published
    if not (manifest and history.catalogue):
        return None
    is_intact = store.has_table(manifest.result_key) and store.has_table(manifest.fit.point_layout)
    return Result(store, manifest, history.catalogue) if is_intact else None
