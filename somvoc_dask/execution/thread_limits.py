"""Limiting native libraries to one thread, so that Dask's tasks do not oversubscribe the cores."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
from distributed import Worker, WorkerPlugin
from threadpoolctl import threadpool_limits


@contextmanager
def limit_library_threads() -> Iterator[None]:
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(previous_thread_count)


class SingleThreadPlugin(WorkerPlugin):
    """Applies the limit on every worker, including those that join later, until it is removed."""

    def setup(self, worker: Worker) -> None:
        self._limits = ExitStack()
        self._limits.enter_context(limit_library_threads())

    def teardown(self, worker: Worker) -> None:
        self._limits.close()
