"""Measure time, memory and disk space."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SOMVOC_COMMAND = [sys.executable, "-m", "somvoc_dask"]
POLL_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class ResourceUsage:
    """The resources that a command used. The field names are keys in `scaling`'s result files."""

    seconds: float
    # The peak resident memory of the command's own process, and of its largest descendant.
    main_mb: float
    child_mb: float
    # The CPU time of the command's own process, without its descendants.
    main_seconds: float


def measure_command(*command: object) -> ResourceUsage:
    """Run `command` to completion and return its resource usage. Exit if it fails."""
    start_time = time.perf_counter()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak_mb_by_pid, cpu_seconds = {process.pid: 0.0}, 0.0
    while True:
        # A process may exit while it is being sampled.
        with suppress(psutil.Error, OSError, IndexError):
            cpu_seconds = sum(process.cpu_times()[:2])
            for member in [process, *process.children(recursive=True)]:
                peak_mb_by_pid[member.pid] = read_peak_memory_mb(member.pid)
        with suppress(psutil.TimeoutExpired):
            if exit_status := process.wait(POLL_INTERVAL_SECONDS):
                sys.exit(f"the command {command} failed with exit status {exit_status}")
            seconds = time.perf_counter() - start_time
            main_mb = peak_mb_by_pid.pop(process.pid)
            child_mb = max(peak_mb_by_pid.values(), default=0.0)
            return ResourceUsage(seconds, main_mb, child_mb, cpu_seconds)


def measure_somvoc(*arguments: object) -> ResourceUsage:
    """Measure the `somvoc` command with `arguments`."""
    return measure_command(*SOMVOC_COMMAND, *arguments)


def measure_python(code: str) -> ResourceUsage:
    """Measure `code` in a new interpreter that has imported somvoc_dask as `sv`."""
    return measure_command(sys.executable, "-c", f"import somvoc_dask as sv; {code}")


def time_call(
    function: Callable[..., object],
    *arguments: object,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the seconds by `clock` that `function(*arguments)` takes."""
    start_time = clock()
    function(*arguments)
    return clock() - start_time


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory of the process `pid`. Requires Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def sum_file_sizes(*directories: Path) -> int:
    """Return the total size in bytes of the files under `directories`."""
    paths = (path for directory in directories for path in directory.rglob("*"))
    return sum(path.stat().st_size for path in paths if path.is_file())
