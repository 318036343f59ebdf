"""Readers get one consistent result, and write nothing."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas
import pytest
import zarr
from helpers import categorise_dense, get_column_by_path, hash_files

import somvoc_dask as sv

EDITOR_SCRIPT = """
import sys, somvoc_dask as sv
run = sv.open_run(sys.argv[1])
for _ in range(8):
    run.merge(0, 1)
    run.undo()
"""


def test_run_opened_before_change_stays_readable(image_directory, output_directory, tmp_path):
    categorise_dense(image_directory, output_directory, categories=4)
    first_run, second_run, third_run = (sv.open_run(output_directory) for _ in range(3))
    dataset = third_run.dataset
    sv.open_run(output_directory).rename(0, "first")
    assert first_run.info()["names"] == {0: "first"}
    assert dataset.histogram.sum().compute() == pytest.approx(80)
    (image_directory / "kind0000/0000000.jpg").unlink()
    sv.categorise([], output_directory)
    first_run.to_folders(tmp_path / "sorted")
    assert len(hash_files(tmp_path / "sorted")) == len(get_column_by_path(second_run)) == 79
    with pytest.raises(sv.SomvocError, match="open the run again"):
        dataset["map"].compute()


def test_exports_during_edits_are_consistent(small_collection, output_directory, tmp_path):
    categorise_dense(small_collection, output_directory, categories=4)
    editor = subprocess.Popen([sys.executable, "-c", EDITOR_SCRIPT, output_directory])
    outcomes = set()
    while editor.poll() is None:
        sv.open_run(output_directory).to_csv(file := tmp_path / "export.csv")
        outcomes.add(tuple(sorted(Counter(pandas.read_csv(file).category).values())))
        file.unlink()
    assert (editor.returncode, outcomes) == (0, {(20, 20, 20, 20), (20, 20, 40)})


def test_copying_report_writes_nothing_to_store(
    small_collection, output_directory, tmp_path, monkeypatch
):
    run = categorise_dense(small_collection, output_directory, categories=4)
    labels = pandas.DataFrame({"path": list(get_column_by_path(run)), "label": np.arange(80) % 2})
    labels.to_csv(tmp_path / "labels.csv")
    expected_names = set(os.listdir(output_directory / "report"))
    next(output_directory.glob("report/m-*-1.jpg")).unlink()
    expected_times = {
        path: path.stat().st_mtime_ns for path in [output_directory, *output_directory.rglob("*")]
    }
    run.report(tmp_path / "copy", tmp_path / "labels.csv")
    assert {
        path: path.stat().st_mtime_ns for path in [output_directory, *output_directory.rglob("*")]
    } == expected_times
    assert set(os.listdir(tmp_path / "copy")) == expected_names
    assert b"the labels" in (tmp_path / "copy/run.js").read_bytes()
    run.report()
    assert set(os.listdir(output_directory / "report")) == expected_names


def test_fused_codec_pipeline_reads_values_and_detects_missing_chunks(
    small_collection, output_directory
):
    expected = get_column_by_path(
        categorise_dense(small_collection, output_directory, categories=4)
    )
    pipeline = "zarr.core.codec_pipeline.FusedCodecPipeline"
    with zarr.config.set({"codec_pipeline.path": pipeline}):
        assert get_column_by_path(output_directory) == expected
        next(output_directory.glob("tables/result-*/category/c.0")).unlink()
        with pytest.raises(sv.SomvocError, match="--repair"):
            get_column_by_path(output_directory)


def test_evaluate_rejects_array_of_unseen_images(completed_run):
    with pytest.raises(sv.SomvocError, match=r"unseen is an array of shape \(3, 2\)"):
        completed_run.evaluate(unseen=np.ones((3, 2)))
