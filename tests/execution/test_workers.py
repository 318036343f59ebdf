"""Runs with worker processes."""

import re
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest
from distributed import Client, get_task_stream
from helpers import (
    LARGE_RUN_OPTIONS,
    categorise_dense,
    get_column_by_path,
    get_table_times,
    run_somvoc,
    start_cluster,
    start_somvoc,
    wait_until,
)

import somvoc_dask as sv


def start_run_until_encoding(large_collection, output_directory):
    """Start a run, and return its process and workers once it has written an encode table."""
    process = start_somvoc(
        "run", large_collection, "-o", output_directory, *LARGE_RUN_OPTIONS, "--workers", 2
    )
    wait_until(lambda: get_table_times(output_directory, "encode"))
    return process, psutil.Process(process.pid).children()


def have_all_exited(processes):
    return not any(
        process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes
    )


@pytest.mark.parametrize("workers", [2, 4])
def test_worker_count_does_not_change_categories(
    large_collection, output_directory, expected_categories, workers
):
    run_somvoc(
        "run", large_collection, "-o", output_directory, *LARGE_RUN_OPTIONS, "--workers", workers
    )
    assert get_column_by_path(output_directory) == expected_categories


def test_killed_run_resumes_without_rewriting_tables(
    large_collection, output_directory, expected_categories
):
    process, workers = start_run_until_encoding(large_collection, output_directory)
    process.kill()
    process.communicate()
    wait_until(lambda: have_all_exited(workers))
    with pytest.raises(sv.SomvocError, match="has not finished"):
        sv.open_run(output_directory)
    completed_table_times = get_table_times(output_directory)
    run_somvoc("run", "-o", output_directory)
    assert completed_table_times.items() <= get_table_times(output_directory).items()
    assert get_column_by_path(output_directory) == expected_categories


def test_sigint_terminates_every_process(large_collection, output_directory):
    process, workers = start_run_until_encoding(large_collection, output_directory)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=30)[1]
    assert process.returncode == 1
    assert "interrupted" in stderr
    assert "Traceback" not in stderr
    assert len(workers) == 2
    assert have_all_exited(workers)
    wait_until(lambda: have_all_exited(descendants), 5)
    assert not (output_directory / "lease.json").exists()


def test_active_run_listens_on_loopback_and_rejects_second_writer(
    large_collection, small_collection, output_directory
):
    process, workers = start_run_until_encoding(large_collection, output_directory)
    try:
        for worker in workers:
            worker.suspend()
        connections = [
            connection
            for owner in [psutil.Process(process.pid), *workers]
            for connection in owner.net_connections()
        ]
        assert {
            connection.laddr.ip
            for connection in connections
            if connection.status == psutil.CONN_LISTEN
        } == {"127.0.0.1"}
        address = re.search(r"http://127\.0\.0\.1:\d+/somvoc", process.stderr.readline())[0]
        assert b"bokeh" in urllib.request.urlopen(address).read()
        second_writer = run_somvoc("run", small_collection, "-o", output_directory, status=1)
        assert "is writing" in second_writer.stderr
    finally:
        for worker in workers:
            worker.resume()
    assert process.wait(120) == 0


def test_run_uses_every_worker_of_external_scheduler(
    large_collection, output_directory, expected_categories, tmp_path
):
    with start_cluster(tmp_path) as client:
        run_somvoc(
            "run",
            large_collection,
            "-o",
            output_directory,
            *LARGE_RUN_OPTIONS,
            "--scheduler",
            client.scheduler.address,
        )
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert get_column_by_path(output_directory) == expected_categories


def test_current_client_is_used_and_left_open(small_collection, output_directory):
    loopback_options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, **loopback_options) as client:
        with get_task_stream() as stream:
            categorise_dense(small_collection, output_directory, categories=4)
        task_keys = " ".join(str(task["key"]) for task in stream.data)
        assert all(
            stage in task_keys for stage in ("extract", "codebook", "encode", "map", "group")
        )
        assert client.submit(abs, -1).result() == 1


def test_script_needs_no_main_guard(small_collection, output_directory, tmp_path):
    script = tmp_path / "script.py"
    paths = f"{str(small_collection)!r}, {str(output_directory)!r}"
    call = f"sv.categorise({paths}, features='dense', workers=2)"
    script.write_text(f"import somvoc_dask as sv\nprint({call}.info()['images'])")
    assert subprocess.check_output([sys.executable, script], text=True, timeout=120) == "80\n"
