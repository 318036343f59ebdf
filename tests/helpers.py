import hashlib
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

import somvoc_dask as sv

SOMVOC_COMMAND = [sys.executable, "-m", "somvoc_dask"]
# Options of `somvoc run` for the `large_collection` fixture.
LARGE_RUN_OPTIONS = "--features", "dense", "--categories", 200


def run_somvoc(*arguments, status=0, **options):
    """Run the command line, and assert that it exits with `status` and prints no traceback."""
    command = [*SOMVOC_COMMAND, *map(str, arguments)]
    process = subprocess.run(
        command, **{"capture_output": True, "text": True, "timeout": 600} | options
    )
    assert process.returncode == status, process.stderr
    assert "Traceback" not in str(process.stderr)
    return process


def start_somvoc(*arguments):
    return subprocess.Popen(
        [*SOMVOC_COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def start_cluster(directory, env=None):
    """Start a `dask scheduler` and two `dask worker` processes, and yield a client."""
    scheduler_file = directory / "scheduler.json"
    dask_command = [sys.executable, "-m", "dask"]
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        scheduler_file,
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    processes = [
        subprocess.Popen([*dask_command, *command, *loopback_options], env=env)
        for command in commands
    ]
    try:
        with Client(scheduler_file=str(scheduler_file), set_as_default=False, timeout=20) as client:
            client.wait_for_workers(2)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def categorise_dense(source, output_directory, **options):
    return sv.categorise(source, output_directory, features="dense", **options)


def get_column_by_path(run, column="category"):
    dataset = (run if isinstance(run, sv.Run) else sv.open_run(run)).dataset
    return dict(zip(dataset.path.values.tolist(), dataset[column].values.tolist(), strict=True))


def get_table_times(output_directory, stage=""):
    """Return the modification time in nanoseconds of each complete table of `stage`, by key."""
    markers = Path(output_directory).glob(f"tables/{stage}*/zarr.json")
    return {marker.parent.name: marker.stat().st_mtime_ns for marker in markers}


def get_written_stages(output_directory, previous_times):
    """Return the stages that wrote a table since `get_table_times` returned `previous_times`."""
    return {
        key.split("-")[0]
        for key, mtime_ns in get_table_times(output_directory).items()
        if previous_times.get(key) != mtime_ns
    }


def hash_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def append_byte(file):
    """Change a file's bytes and not its pixels, as a tagging tool does."""
    file.write_bytes(file.read_bytes() + b"\0")


def get_assignments(run):
    """Return each image's category and name, by its file name."""
    categories, names = get_column_by_path(run), get_column_by_path(run, "name")
    return {Path(path).name: (categories[path], names[path]) for path in categories}


def name_every_category(run):
    for category in run.info()["sizes"]:
        run.rename(category, f"name {category}")
    return run
