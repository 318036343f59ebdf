"""Worker processes on this machine."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

import psutil

# Without these, glibc returns each image's temporary arrays to the system and faults them in again.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
_WORKER_ENVIRONMENT = ALLOCATOR_ENVIRONMENT | {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # The profiler would take the GIL a hundred times a second.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
_POLL_INTERVAL_SECONDS = 0.2
_logger = logging.getLogger(__name__)


class LocalWorkers:
    """Starts the processes immediately, and replaces any that dies once they are connected."""

    def __init__(self, process_count: int, preloaded_module: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="somvoc-", ignore_cleanup_errors=True)
        memory_limit = psutil.virtual_memory().total // process_count
        self._arguments = str(memory_limit), self._scratch.name, preloaded_module
        self._closing = threading.Event()
        self._supervisor: threading.Thread | None = None
        self._processes = [self._start_process() for _ in range(process_count)]

    def connect_to_scheduler(self, address: str) -> None:
        for process in self._processes:
            _send_address(process, address)
        self._supervisor = threading.Thread(target=self._restart_dead, args=[address], daemon=True)
        self._supervisor.start()

    def close(self) -> None:
        self._closing.set()
        if self._supervisor:
            self._supervisor.join()
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.communicate()
        self._scratch.cleanup()

    def _start_process(self) -> subprocess.Popen[bytes]:
        # In a process session of its own, a worker does not receive the terminal's Ctrl-C.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker_process", *self._arguments],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )

    def _restart_dead(self, address: str) -> None:
        while not self._closing.wait(_POLL_INTERVAL_SECONDS):
            for index, process in enumerate(self._processes):
                if process.poll() is not None:
                    _logger.info("worker %d exited with status %d", process.pid, process.returncode)
                    process.communicate()
                    self._processes[index] = self._start_process()
                    _send_address(self._processes[index], address)


def _send_address(process: subprocess.Popen[bytes], address: str) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.write(f"{address}\n".encode())
