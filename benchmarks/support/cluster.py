"""A Dask cluster of separate processes on loopback, for the benchmarks and the tests."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

# Keyword arguments that keep a local `Client` and its dashboard on loopback.
LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
WORKER_COUNT = 2
CONNECT_TIMEOUT_SECONDS = 30


class SubprocessCluster(ExitStack):
    """A `dask scheduler` and two single-threaded `dask worker` processes, killed on exit.

    The scheduler file is written in `directory`. `environment` replaces the environment of the
    processes. `headless` disables the scheduler's dashboard and discards all output.
    """

    def __init__(
        self, directory: Path, environment: Mapping[str, str] | None = None, headless: bool = False
    ) -> None:
        super().__init__()
        self._scheduler_file = directory / "scheduler.json"
        self._environment = environment
        self._output = subprocess.DEVNULL if headless else None
        self._scheduler_file.unlink(missing_ok=True)
        self.workers: list[subprocess.Popen] = []
        try:
            dashboard_options = ["--no-dashboard"] if headless else []
            self.scheduler = self._start_process("scheduler", "--port", "0", *dashboard_options)
            self.start_missing_workers()
        except BaseException:
            self.close()
            raise

    def connect_client(self) -> Client:
        """Return a new client, which does not become Dask's default."""
        return Client(
            scheduler_file=str(self._scheduler_file),
            set_as_default=False,
            timeout=CONNECT_TIMEOUT_SECONDS,
        )

    def start_missing_workers(self) -> None:
        """Start processes until `workers` has WORKER_COUNT, and wait for them to register."""
        while len(self.workers) < WORKER_COUNT:
            self.workers.append(self._start_process("worker", "--no-nanny", "--nthreads", "1"))
        with self.connect_client() as client:
            client.wait_for_workers(WORKER_COUNT)
            self.address = client.scheduler.address

    def _start_process(self, *arguments: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", *arguments]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        command += ["--scheduler-file", str(self._scheduler_file)]
        process = self.enter_context(
            subprocess.Popen(
                command, env=self._environment, stdout=self._output, stderr=self._output
            )
        )
        self.callback(process.kill)
        return process


@contextmanager
def start_cluster(
    directory: Path, environment: Mapping[str, str] | None = None
) -> Iterator[Client]:
    """Start a `SubprocessCluster` and yield a client that is connected to it."""
    with SubprocessCluster(directory, environment) as cluster, cluster.connect_client() as client:
        yield client
