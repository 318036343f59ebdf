"""The dashboard, `run --plan`, and the files in deploy/."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import (
    LARGE_RUN_OPTIONS,
    categorise_dense,
    get_column_by_path,
    get_table_times,
    hash_files,
    run_somvoc,
    start_cluster,
    start_somvoc,
    wait_until,
)
from servers import find_free_ports

import somvoc_dask as sv

REPOSITORY_ROOT = Path(__file__).parents[2]
DASHBOARD_TEXT_SCRIPT = """\
() => JSON.stringify([...window.Bokeh?.documents[0]?.all_models ?? []].map(
    ({data, text}) => data?.text ?? (data?.error && ["errors", data.error.length]) ?? text))"""


def test_dashboard_shows_progress_on_external_scheduler(
    browser, large_collection, output_directory, tmp_path
):
    (invalid_file := tmp_path / "<b>bad.jpg").write_bytes(b"")
    with (
        start_cluster(tmp_path) as client,
        browser.new_page(viewport={"width": 1200, "height": 800}) as page,
    ):
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        process = start_somvoc(
            "run",
            large_collection,
            invalid_file,
            "-o",
            output_directory,
            *LARGE_RUN_OPTIONS,
            "--scheduler",
            client.scheduler.address,
        )
        page.goto(process.stderr.readline().removeprefix("Dashboard: ").strip())
        wait_until(lambda: "a second" in page.evaluate(DASHBOARD_TEXT_SCRIPT))
        assert not get_table_times(output_directory, "result")
        assert process.wait(120) == 0
        wait_until(lambda: "group: 2,400/2,400" in page.evaluate(DASHBOARD_TEXT_SCRIPT))
        dashboard_text = page.evaluate(DASHBOARD_TEXT_SCRIPT)
        assert any(f"{address}: " in dashboard_text for address in client.nthreads())
        assert '["errors",0]' not in dashboard_text
        page.get_by_text("<b>bad.jpg: empty file").wait_for()
        page.screenshot(path=tmp_path / "dashboard.png")
    assert errors == []


def test_plan_estimates_store_size_and_writes_nothing(large_collection, output_directory):
    process = run_somvoc(
        "run", large_collection, "-o", output_directory, *LARGE_RUN_OPTIONS, "--plan"
    )
    assert "2,400" in process.stdout
    assert not output_directory.exists()
    categorise_dense(large_collection, output_directory)
    store_bytes = sum(file.stat().st_size for file in hash_files(output_directory))
    assert 1 / 1.5 < sv.plan(large_collection, features="dense")["store_bytes"] / store_bytes < 1.5


def test_compose_commands_start_cluster_that_requires_tls(
    small_collection, completed_run, output_directory, tmp_path
):
    subprocess.run(
        ["sh", REPOSITORY_ROOT / "deploy/make-certificates.sh", tmp_path / "tls"], check=True
    )
    tls_config = (
        (REPOSITORY_ROOT / "deploy/tls.yaml").read_text().replace(" /tls/", f" {tmp_path}/tls/")
    )
    (tmp_path / "tls.yaml").write_text(tls_config)
    env, [port] = os.environ | {"DASK_CONFIG": str(tmp_path / "tls.yaml")}, find_free_ports(1)
    services = yaml.safe_load((REPOSITORY_ROOT / "deploy/compose.yaml").read_text())["services"]
    address = f"tls://127.0.0.1:{port}"
    commands = (
        services["scheduler"]["command"].replace(":8787", ":0") + f" --port {port}",
        services["worker"]["command"].replace("tls://scheduler:8786", address) + " --no-nanny",
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", *service_command.split(), "--host", "127.0.0.1"], env=env
        )
        for service_command in commands
    ]
    try:
        command = (
            "run",
            small_collection,
            "-o",
            output_directory,
            "--features",
            "dense",
            "--categories",
            4,
            "--scheduler",
            address,
        )
        assert "TLS" in run_somvoc(*command, status=1).stderr
        assert "Dashboard" not in run_somvoc(*command, env=env).stderr
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert get_column_by_path(output_directory) == get_column_by_path(completed_run)


def test_compose_file_matches_schema():
    check_arguments = "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"
    subprocess.run(
        [sys.executable, *check_arguments, REPOSITORY_ROOT / "deploy/compose.yaml"], check=True
    )


def forbid_additional_properties(schema):
    """Return `schema` made to reject unknown fields, which Kubernetes would silently drop."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return (strict if "properties" in schema else {}) | {
        key: forbid_additional_properties(value) for key, value in schema.items()
    }


def test_kubernetes_file_matches_operator_schema():
    if not (package := find_spec("dask_kubernetes")):
        pytest.skip("dask-kubernetes is not installed")
    [file] = Path(package.origin).parent.glob("**/crds/daskcluster.yaml")
    [version] = yaml.safe_load(file.read_text())["spec"]["versions"]
    schema = forbid_additional_properties(
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    )
    spec = yaml.safe_load((REPOSITORY_ROOT / "deploy/kubernetes.yaml").read_text())["spec"]
    jsonschema.validate(spec, schema)
    spec["worker"]["spec"]["securityContext"]["runAsNonroot"] = True
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec, schema)


def test_scaling_benchmark_runs_at_minimum_size(tmp_path):
    with start_cluster(tmp_path) as client:
        options = "--sizes", "400", "--classes", "4", "--no-fashion"
        command = (
            sys.executable,
            *("-m", "benchmarks", "scaling"),
            tmp_path / "suite",
            *options,
        )
        stdout = subprocess.check_output(
            [*command, "--scheduler", client.scheduler.address], cwd=REPOSITORY_ROOT
        )
    assert b"| generated | 800 | 4 | 2 |" in stdout
    assert (tmp_path / "suite/scaling.html").exists()
