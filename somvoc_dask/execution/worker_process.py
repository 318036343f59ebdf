"""The program that a local worker runs.

It reads the scheduler's address from standard input, and exits when that closes. Its imports
therefore overlap the scheduler's start, and it cannot outlive its parent, even a killed one.
"""

import asyncio
import logging
import os
import sys
import threading
from importlib import import_module

from distributed import Worker


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


async def _run_worker(scheduler_address: str, memory_limit: int, scratch_directory: str) -> None:
    async with Worker(
        scheduler_address,
        nthreads=1,
        host="127.0.0.1",
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        memory_limit=memory_limit,
        local_directory=scratch_directory,
    ) as worker:
        await worker.finished()


def main(memory_limit: str, scratch_directory: str, preloaded_module: str) -> None:
    import_module(preloaded_module)
    # The client reports a task's failure in one line, which a traceback here would obscure.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if scheduler_address := sys.stdin.readline().strip():
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        asyncio.run(_run_worker(scheduler_address, int(memory_limit), scratch_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
