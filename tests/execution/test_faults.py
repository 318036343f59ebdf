"""Fault tolerance: failures of decoders, workers, the scheduler, the disk and the network."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from distributed import Client
from helpers import (
    LARGE_RUN_OPTIONS,
    get_column_by_path,
    get_table_times,
    hash_files,
    run_somvoc,
    start_cluster,
    start_somvoc,
    wait_until,
)

import somvoc_dask as sv
from somvoc_dask.images import decoder_pool as decoder
from somvoc_dask.images.decoder_pool import stop_decoders
from somvoc_dask.images.generate import render_jpeg

# No known file crashes or hangs the current decoders, so this script simulates both faults.
FAULTY_DECODER_SCRIPT = """
import ctypes, sys
if "somvoc_dask.images.decoder_process" in sys.orig_argv:
    from PIL import Image
    original_open = Image.open
    def open_with_faults(file, **options):
        if file.getvalue().endswith(b"crash"):
            ctypes.string_at(0)
        while file.getvalue().endswith(b"hang"):
            pass
        return original_open(file, **options)
    Image.open = open_with_faults
"""


def test_file_that_crashes_or_hangs_decoder_is_reported(
    image_directory, output_directory, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER_SCRIPT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(decoder, "DECODE_TIMEOUT_SECONDS", 2)
    stop_decoders()
    for fault in ("crash", "hang"):
        (image_directory / f"{fault}.jpg").write_bytes(render_jpeg(1, 4) + fault.encode())
    info = sv.categorise(image_directory, output_directory, features="dense").info()
    assert info["images"] == 80
    assert [
        (Path(entry["path"]).stem, entry["reason"].split()[0]) for entry in info["skipped"]
    ] == [("crash", "crashes"), ("hang", "hangs")]


@pytest.mark.parametrize("stage", ["extract", "encode", "smooth1"])
def test_run_survives_repeated_worker_kills(
    large_collection, output_directory, expected_categories, stage
):
    process = start_somvoc(
        "run", large_collection, "-o", output_directory, *LARGE_RUN_OPTIONS, "--workers", 2
    )
    wait_until(lambda: get_table_times(output_directory, stage))
    killed = []
    for _ in range(2):
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            killed += [worker.kill() for worker in psutil.Process(process.pid).children()]
            process.wait(2)
    assert len(killed) >= 2
    assert process.wait(120) == 0, process.stderr.read()
    assert get_column_by_path(output_directory) == expected_categories


def test_run_resumes_after_scheduler_is_killed(
    large_collection, output_directory, expected_categories, tmp_path
):
    with start_cluster(tmp_path) as client:
        process = start_somvoc(
            "run",
            large_collection,
            "-o",
            output_directory,
            *LARGE_RUN_OPTIONS,
            "--scheduler",
            client.scheduler.address,
        )
        wait_until(lambda: get_table_times(output_directory, "encode"))
        os.kill(client.run_on_scheduler(os.getpid), signal.SIGKILL)
        stderr = process.communicate(timeout=90)[1]
    assert "lost the Dask scheduler" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr
    run_somvoc("run", large_collection, "-o", output_directory, *LARGE_RUN_OPTIONS)
    assert get_column_by_path(output_directory) == expected_categories


def test_run_rejects_worker_with_different_version(small_collection, output_directory, tmp_path):
    with start_cluster(tmp_path) as client:
        client.run(lambda: setattr(__import__("somvoc_dask"), "__version__", "0.0.1"))
        scheduler_options = "--scheduler", client.scheduler.address
        process = run_somvoc(
            "run",
            small_collection,
            "-o",
            output_directory,
            *LARGE_RUN_OPTIONS[:2],
            *scheduler_options,
            status=1,
        )
        assert "has somvoc-dask 0.0.1" in process.stderr


def run_privileged_or_skip(command):
    if os.geteuid() or subprocess.run(command.split(), check=False).returncode:
        pytest.skip(f"not allowed here: {command}")


def test_run_resumes_after_disk_full_error(large_collection, expected_categories, tmp_path):
    run_privileged_or_skip(f"mount -t tmpfs -o size=20m tmpfs {tmp_path}")
    try:
        command = "run", large_collection, "-o", tmp_path / "run", *LARGE_RUN_OPTIONS
        assert "make room" in run_somvoc(*command, status=1).stderr
        run_privileged_or_skip(f"mount -o remount,size=200m {tmp_path}")
        run_somvoc(*command)
        assert get_column_by_path(tmp_path / "run") == expected_categories
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)


def test_late_write_from_disconnected_worker_does_not_change_store(
    large_collection, output_directory, expected_categories, tmp_path
):
    namespace, scheduler_file = f"sv{uuid.uuid4().hex[:8]}", tmp_path / "scheduler.json"
    host_ip, namespace_ip = "198.18.77.1", "198.18.77.2"
    with ExitStack() as cleanup:
        run_privileged_or_skip(f"ip netns add {namespace}")
        cleanup.callback(run_privileged_or_skip, f"ip netns delete {namespace}")
        for command in (
            f"link add {namespace} type veth peer name peer0 netns {namespace}",
            f"address add {host_ip}/30 dev {namespace}",
            f"-n {namespace} address add {namespace_ip}/30 dev peer0",
            f"link set {namespace} up",
            f"-n {namespace} link set peer0 up",
            f"-n {namespace} link set lo up",
        ):
            run_privileged_or_skip(f"ip {command}")

        def start_dask_process(host, *arguments, command_prefix=()):
            options = (
                "--host",
                host,
                "--scheduler-file",
                scheduler_file,
                "--dashboard-address",
                "127.0.0.1:0",
            )
            process = subprocess.Popen(
                [*command_prefix, sys.executable, "-m", "dask", *arguments, *options]
            )
            cleanup.callback(lambda: (process.kill(), process.wait()))
            return process

        start_dask_process(host_ip, "scheduler", "--port", "0")
        worker_arguments = "worker", "--no-nanny", "--nthreads", "1"
        start_dask_process(host_ip, *worker_arguments)
        isolated_worker = start_dask_process(
            namespace_ip, *worker_arguments, command_prefix=("ip", "netns", "exec", namespace)
        )
        client = cleanup.enter_context(
            Client(scheduler_file=str(scheduler_file), set_as_default=False)
        )
        client.wait_for_workers(2)
        [address] = [
            worker_address for worker_address in client.nthreads() if namespace_ip in worker_address
        ]

        def block_encode_writes(signal_directory=tmp_path):
            """Block the worker's first histogram write until the file `released` exists."""
            import time

            from somvoc_dask.storage.tables import TableStore

            def write_when_released(store, key, arrays, *options, write=TableStore.write_table):
                is_blocked = key.startswith("encode")
                while is_blocked and not (signal_directory / "released").exists():
                    (signal_directory / "blocked").touch()
                    time.sleep(0.1)
                write(store, key, arrays, *options)
                (signal_directory / "written").touch() if is_blocked else None

            TableStore.write_table = write_when_released

        client.run(block_encode_writes, workers=[address])
        process = start_somvoc(
            "run",
            large_collection,
            "-o",
            output_directory,
            *LARGE_RUN_OPTIONS,
            "--scheduler",
            client.scheduler.address,
        )
        wait_until((tmp_path / "blocked").exists)
        run_privileged_or_skip(f"ip -n {namespace} link set peer0 down")

        async def remove_isolated_worker(dask_scheduler):
            """Remove the worker, as the scheduler's `worker-ttl` would after five minutes."""
            await dask_scheduler.remove_worker(address, stimulus_id="silent", close=False)

        client.run_on_scheduler(remove_isolated_worker)
        assert process.wait(120) == 0
        expected_hashes = hash_files(output_directory)
        (tmp_path / "released").touch()
        run_privileged_or_skip(f"ip -n {namespace} link set peer0 up")
        wait_until((tmp_path / "written").exists)
        isolated_worker.kill()
    assert hash_files(output_directory) == expected_hashes
    assert get_column_by_path(output_directory) == expected_categories
