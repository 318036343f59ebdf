"""Creating, planning and opening runs."""

import warnings
from collections.abc import Iterable
from typing import cast

from numpy.typing import ArrayLike

from .diagnostics.events import EventStream, Notice
from .diagnostics.log import log_to_stderr
from .errors import SomvocError
from .execution.cluster import LazyCluster
from .io.paths import Location, expand_shard_ranges, is_array, resolve_path, resolve_paths
from .pipeline.inputs.vector_arrays import IN_MEMORY_SOURCE
from .pipeline.request import RunRequest
from .pipeline.runner import create_executor, recover_root, update_run
from .pipeline.transaction import open_transaction
from .report.builder import ReportBuilder
from .run import UNFINISHED_RUN_WARNING, Run, Sources
from .settings import Settings, validate_options
from .storage.repair import delete_damaged_tables
from .storage.root import load_root
from .storage.tables import TableStore
from .text import format_count


def categorise(
    sources: Sources | ArrayLike,
    output: Location,
    *,
    paths: Location | Iterable[Location] | None = None,
    preset: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    repair: bool = False,
    allow_missing: bool = False,
    progress: bool = True,
    verbose: bool = False,
    **options: object,
) -> Run:
    """Sort images into categories, or resume or update the run in `output`.

    Parameters
    ----------
    sources : path, iterable of paths, or array
        Directories, images, archives, lists or URLs; empty for the sources that `output` has
        stored. Or precomputed vectors, one row for each image: a .npy or Zarr file, or a NumPy,
        Dask, xarray or Zarr array.
    output : path or URL
        The run's directory.
    paths : path or iterable of paths, optional
        For vectors, the path of each row's image, or a file that lists them.
    preset : "paper", optional
        Settings that `options` override.
    workers : int, optional
        The number of local worker processes.
    scheduler : str, optional
        The address of a Dask scheduler. With neither this nor `workers`, the current Dask client
        is used if there is one.
    fresh : bool
        Compute everything again, with the default for each omitted option. Edits are kept.
    repair : bool
        Verify every checksum, and rebuild what is damaged.
    allow_missing : bool
        Accept that a whole directory, or over a tenth of the stored images, was deleted.
    progress : bool
        Show progress on standard error.
    verbose : bool
        Show the log of the `somvoc_dask` logger on standard error.
    **options
        The options of `somvoc run`, such as `categories=20`. An omitted option keeps its stored
        value.

    Returns
    -------
    Run

    Raises
    ------
    SomvocError
        If an argument is invalid, a source is unavailable, `output` holds something else, or
        another process is writing to it.
    """
    vectors = sources if is_array(sources) else None
    source_paths = (
        [IN_MEMORY_SOURCE] if vectors is not None else _resolve_sources(cast(Sources, sources))
    )
    vector_paths = None
    if paths is not None:
        vector_paths = resolve_path(paths) if isinstance(paths, Location) else resolve_paths(paths)
    validated = validate_options(options, preset)
    request = RunRequest(
        tuple(source_paths), validated, fresh, allow_missing, vectors, vector_paths
    )
    store = TableStore.from_location(output)
    executor = create_executor(store, workers, scheduler, progress)
    with log_to_stderr(verbose):
        if repair and recover_root(store, request):
            executor.events.emit(Notice("Recovered the store's lost zarr.json."))
        with open_transaction(store) as transaction, executor.cluster:
            if repair and transaction.root.published:
                damaged_keys = delete_damaged_tables(store, transaction.root.published)
                executor.events.emit(
                    Notice(f"Found {format_count(len(damaged_keys), 'damaged table')}.")
                )
                transaction.invalidate_export_columns()
            result = update_run(executor, transaction, request)
            ReportBuilder(result, transaction.root.run_id).write_report(executor, rewrite=repair)
    return Run(store, transaction.root, result)


def plan(
    sources: Sources,
    *,
    preset: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: object,
) -> dict[str, float]:
    """Estimate a first run from a small sample of its images. Nothing is written.

    Parameters
    ----------
    sources : path or iterable of paths
        Images, as for `categorise`.
    preset, workers, scheduler, **options
        As for `categorise`.

    Returns
    -------
    dict
        `images`, `cores`, `seconds`, `worker_bytes` (the peak memory of one worker) and
        `store_bytes`.

    Raises
    ------
    SomvocError
        If `sources` are vectors, or no sampled image can be read.
    """
    from .operations.resource_estimation import estimate_resources

    with LazyCluster(workers, scheduler, EventStream()) as cluster:
        settings = Settings.from_options(validate_options(options, preset))
        return estimate_resources(_resolve_sources(sources), settings, cluster.count_cores())


def open_run(location: Location) -> Run:
    """Open a finished run. Warns if a later run into the same directory has not finished.

    Parameters
    ----------
    location : path or URL
        The `output` of `categorise`.

    Returns
    -------
    Run

    Raises
    ------
    SomvocError
        If `location` holds no finished run, or one of a newer format.
    """
    store = TableStore.from_location(location)
    if not (root := load_root(store)):
        raise SomvocError(f"there is no run at {store.location}; make one with `somvoc run`")
    run = Run(store, root)
    if root.pending:
        warnings.warn(UNFINISHED_RUN_WARNING, stacklevel=2)
    return run


def _resolve_sources(sources: Sources) -> list[str]:
    return expand_shard_ranges(resolve_paths(sources))
