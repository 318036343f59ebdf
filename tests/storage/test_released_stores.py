"""Backward compatibility: every later version must fully read the stores of released versions.

An archive holds `photos`, the `run` made from them with one edit of each type and an addition, and
`export.csv`, which that version exported. Never regenerate these archives.
"""

import shutil
from pathlib import Path

import pandas
import pytest
import xarray
from helpers import append_byte, get_assignments, get_column_by_path, run_somvoc

import somvoc_dask as sv


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("stores").iterdir()))
def test_released_store_supports_every_operation(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    expected = pandas.read_csv(tmp_path / "export.csv", keep_default_na=False)
    run = sv.open_run(tmp_path / "run")
    run.to_csv(tmp_path / "actual.csv")
    actual = pandas.read_csv(tmp_path / "actual.csv", keep_default_na=False)
    pandas.testing.assert_frame_equal(actual[expected.columns], expected)
    assert xarray.open_zarr(tmp_path / "run").category.values.tolist() == list(expected.category)
    assert run.dataset.load().histogram.sum() == pytest.approx(len(expected))
    assert run.report(tmp_path / "report").exists()

    # Changed bytes force feature extraction, and encoding with the stored codebook.
    (tmp_path / "modified").mkdir()
    for file in sorted((tmp_path / "photos/kind0002").iterdir()):
        (tmp_path / "modified" / file.name).write_bytes(file.read_bytes() + b" ")
    assert set(run.predict(tmp_path / "modified").name) == {"stars"}

    run = sv.categorise(tmp_path / "photos", tmp_path / "run", repair=True)
    assert list(get_column_by_path(run, "name").values()) == list(expected.name)
    assert run.info()["edits"] == 4
    for _ in range(4):
        run.undo()
    assert run.evaluate()["accuracy"] == 100


@pytest.mark.parametrize("is_retagged", [False, True])
@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("stores").iterdir()))
def test_rerun_of_released_store_extracts_no_features(
    archive, is_retagged, tmp_path, extraction_count
):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    expected = get_assignments(tmp_path / "run")
    for file in (tmp_path / "photos").rglob("*.jpg") if is_retagged else []:
        append_byte(file)
    run = sv.categorise(tmp_path / "photos", tmp_path / "run")
    assert (get_assignments(run), extraction_count()) == (expected, 0)


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("stores").iterdir()))
def test_released_store_keeps_its_fit_until_a_refit(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    run = sv.open_run(tmp_path / "run")
    released_tree_key = run._result.fit.keys.dendrogram
    new_file = tmp_path / "new.jpg"
    new_file.write_bytes(min((tmp_path / "photos/kind0002").iterdir()).read_bytes() + b" ")
    assert set(run.similar(new_file, 3).name) == {"stars"}
    run.add(new_file)
    assert get_column_by_path(run, "name")[str(new_file)] == "stars"
    assert run._result.fit.keys.dendrogram == released_tree_key

    command = "run", tmp_path / "photos", new_file, "-o", tmp_path / "run"
    assert "earlier method" in run_somvoc(*command).stderr
    run = sv.open_run(tmp_path / "run")
    assert run._result.fit.keys.dendrogram != released_tree_key
    assert run._result.attributes.cut.drift == 0
    assert get_column_by_path(run, "name")[str(new_file)] == "stars"
    assert "earlier method" not in run_somvoc(*command).stderr
