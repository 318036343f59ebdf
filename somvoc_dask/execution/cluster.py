"""Choosing, starting and stopping the Dask cluster of a run."""

import gc
import logging
import sys
import uuid
from asyncio import CancelledError
from contextlib import ExitStack, suppress
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING

from ..diagnostics.events import EventStream, Notice
from ..errors import SomvocError, UsageError
from ..images.decoder_pool import stop_decoders
from ..settings import make_integer_parser, parse_argument
from .dashboard_registration import register_dashboard_page
from .local_workers import LocalWorkers
from .preflight import check_versions

if TYPE_CHECKING:
    from distributed import Client

# Less work than this is complete before worker processes would have started.
_MIN_SECONDS_FOR_PROCESSES = 3.0
_FIT_SECONDS_PER_IMAGE = 1e-4
_WORKER_START_TIMEOUT_SECONDS = 120
_CONNECTION_TIMEOUT_SECONDS = 10
_CONNECTION_ERROR_NAMES = {"CancelledError", "CommClosedError", "ClosedClientError"}
_LOOPBACK_HOST = "127.0.0.1"
_logger = logging.getLogger(__name__)


class LazyCluster(ExitStack):
    """A context manager whose `client` is connected or started on first use.

    With neither `worker_count` nor `scheduler_address`, it uses the current Dask client if there is
    one. Local worker processes import `preloaded_module` while the scheduler starts.
    """

    def __init__(
        self,
        worker_count: int | None,
        scheduler_address: str | None,
        events: EventStream,
        preloaded_module: str = __name__,
    ) -> None:
        super().__init__()
        if worker_count is not None and scheduler_address is not None:
            raise UsageError("give either workers or a scheduler, not both")
        if worker_count is not None:
            worker_count = parse_argument("workers", worker_count, make_integer_parser(1))
        self._worker_count, self._scheduler_address = worker_count, scheduler_address
        self._events, self._preloaded_module = events, preloaded_module
        self._expected_seconds = 0.0
        # Whether this object started the cluster. Valid once `client` has been used.
        self.is_local = False

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        is_disconnected = "client" in vars(self) and self.client.status != "running"
        super().__exit__(error_type, error, traceback)
        if isinstance(error, Exception | CancelledError) and (
            is_disconnected or _is_connection_error(error)
        ):
            raise SomvocError(
                "lost the Dask scheduler; when one is running, the same command resumes the run"
            ) from None

    def set_expected_work(self, fitted_image_count: int, extraction_seconds: float = 0.0) -> None:
        """Record an estimate of the work ahead, which chooses between threads and processes."""
        self._expected_seconds = extraction_seconds + fitted_image_count * _FIT_SECONDS_PER_IMAGE

    @cached_property
    def client(self) -> Client:
        from dask.system import CPU_COUNT

        self.callback(stop_decoders)
        if client := self._get_external_client():
            self._prepare_external_cluster(client)
        elif self._worker_count or self._expected_seconds > _MIN_SECONDS_FOR_PROCESSES:
            client = self._start_processes(self._worker_count or CPU_COUNT)
        else:
            return self._start_threads(CPU_COUNT)
        self._announce_dashboard(client)
        if not client.nthreads():
            client.wait_for_workers(1, timeout=_WORKER_START_TIMEOUT_SECONDS)
        return client

    def count_cores(self) -> int:
        """Return how many tasks would run at once, without starting a cluster."""
        from dask.system import CPU_COUNT

        if client := self._get_external_client():
            return max(1, sum(client.nthreads().values()))
        return self._worker_count or CPU_COUNT

    def _get_external_client(self) -> Client | None:
        if self._scheduler_address:
            return self._connect_to_scheduler(self._scheduler_address)
        return None if self._worker_count else _get_current_client()

    def _connect_to_scheduler(self, address: str) -> Client:
        from distributed import Client

        try:
            return self.enter_context(
                Client(address, set_as_default=False, timeout=_CONNECTION_TIMEOUT_SECONDS)
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            reason = str(error)
        # A client that failed to start would otherwise delay the program's exit by 20 s.
        gc.collect()
        raise SomvocError(
            f"cannot reach a Dask scheduler at {address} ({reason}); "
            "check the address that `dask scheduler` printed, and any TLS settings"
        )

    def _prepare_external_cluster(self, client: Client) -> None:
        from .thread_limits import SingleThreadPlugin

        _logger.info("using the scheduler at %s", client.scheduler.address)
        if not client.nthreads():
            self._events.emit(Notice(f"Waiting for a worker to join {client.scheduler.address}"))
            client.wait_for_workers(1)
        check_versions(client)
        plugin_name = f"somvoc-{uuid.uuid4().hex}"
        client.register_plugin(SingleThreadPlugin(), name=plugin_name)

        def unregister_plugin() -> None:
            with suppress(OSError, RuntimeError):
                if client.status == "running":
                    client.unregister_worker_plugin(plugin_name)

        self.callback(unregister_plugin)

    def _announce_dashboard(self, client: Client) -> None:
        try:
            if client.run_on_scheduler(register_dashboard_page):
                url = f"{client.dashboard_link.removesuffix('status')}somvoc"
                self._events.emit(Notice(f"Dashboard: {url}"))
        # Another release of Dask may have changed its internal API, which must not stop the run.
        except (AttributeError, ImportError, TypeError) as error:
            text = f"Dashboard, without the somvoc page ({error}): {client.dashboard_link}"
            self._events.emit(Notice(text))

    def _start_threads(self, thread_count: int) -> Client:
        from .thread_limits import limit_library_threads

        _logger.info("starting %d worker threads", thread_count)
        self.enter_context(limit_library_threads())
        return self._start_scheduler(
            has_dashboard=False, n_workers=1, threads_per_worker=thread_count
        )

    def _start_processes(self, process_count: int) -> Client:
        _logger.info("starting %d worker processes", process_count)
        workers = LocalWorkers(process_count, self._preloaded_module)
        self.callback(workers.close)
        client = self._start_scheduler(has_dashboard=True, n_workers=0)
        # Registered again, so that the workers end before the scheduler waits for them.
        self.callback(workers.close)
        workers.connect_to_scheduler(client.scheduler.address)
        return client

    def _start_scheduler(self, has_dashboard: bool, **worker_options: int) -> Client:
        from distributed import Client, LocalCluster

        self.is_local = True
        cluster = LocalCluster(
            processes=False,
            host=_LOOPBACK_HOST,
            protocol="tcp",
            dashboard_address=f"{_LOOPBACK_HOST}:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": has_dashboard},
            silence_logs=logging.CRITICAL,
            memory_limit=0,
            **worker_options,
        )
        self.enter_context(cluster)
        return self.enter_context(Client(cluster, set_as_default=False))


def _is_connection_error(error: BaseException) -> bool:
    # Compared by name, so that `distributed` need not be imported.
    return any(base.__name__ in _CONNECTION_ERROR_NAMES for base in type(error).__mro__)


def _get_current_client() -> Client | None:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None
