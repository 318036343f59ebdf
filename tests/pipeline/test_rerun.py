import json
import os
import shutil

import pytest
from helpers import (
    categorise_dense,
    get_column_by_path,
    get_table_times,
    get_written_stages,
    run_somvoc,
)

import somvoc_dask as sv
from somvoc_dask.features.dense_sift import DenseSiftExtractor
from somvoc_dask.images.generate import generate, render_jpeg
from somvoc_dask.pipeline import workflow
from somvoc_dask.pipeline.stages import feature_extraction


def test_new_category_count_recomputes_only_result_and_is_stored(
    small_collection, output_directory
):
    categorise_dense(small_collection, output_directory, categories=4, words=64)
    previous_times = get_table_times(output_directory)
    assert sv.categorise(small_collection, output_directory, categories=6).info()["categories"] == 6
    assert get_written_stages(output_directory, previous_times) == {"result"}
    previous_times = get_table_times(output_directory)
    settings = sv.categorise([], output_directory).info()["settings"]
    assert (settings["categories"], settings["words"]) == (6, 64)
    assert get_table_times(output_directory) == previous_times


def test_rerun_detects_new_changed_and_deleted_files(
    image_directory, output_directory, extraction_count
):
    categorise_dense(image_directory, output_directory, categories=4)
    changed_file, deleted_file, new_file = (
        image_directory / f"kind0000/{number:07}.jpg" for number in (0, 4, 999)
    )
    changed_file.write_bytes(render_jpeg(501, 4))
    new_file.write_bytes(render_jpeg(502, 4))
    deleted_file.unlink()
    assert "changed" in run_somvoc("info", output_directory).stdout
    assert "changed" in run_somvoc("evaluate", output_directory).stderr
    previous_times = get_table_times(output_directory)
    run = sv.categorise(image_directory, output_directory)
    categories = get_column_by_path(run)
    assert str(deleted_file) not in categories
    assert (
        categories[str(changed_file)] == categories[str(image_directory / "kind0001/0000001.jpg")]
    )
    assert categories[str(new_file)] == categories[str(image_directory / "kind0002/0000002.jpg")]
    assert "codebook" not in get_written_stages(output_directory, previous_times)
    assert extraction_count() == 80 + 2
    # One new shard, and at most one purged shard for each of the two removed contents.
    assert 1 <= len(get_table_times(output_directory, "encode").keys() - previous_times.keys()) <= 3
    assert run.stale() == []


def test_content_determines_whether_touched_file_changed(image_directory, output_directory):
    first_file, second_file = image_directory / "a.jpg", image_directory / "b.jpg"
    first_file.write_bytes(render_jpeg(500, 4).ljust(20_000, b"\0"))
    second_file.write_bytes(render_jpeg(501, 4).ljust(20_000, b"\0"))
    categorise_dense(image_directory, output_directory, categories=4)
    previous_times = get_table_times(output_directory)
    os.utime(first_file, (1, 1))
    sv.categorise(image_directory, output_directory)
    assert get_written_stages(output_directory, previous_times) == {"index"}
    shutil.copyfile(second_file, first_file)
    categories = get_column_by_path(sv.categorise(image_directory, output_directory))
    assert categories[str(first_file)] == categories[str(second_file)]


def test_rerun_reuses_tables_after_collection_and_store_move(
    image_directory, output_directory, tmp_path
):
    expected = list(
        get_column_by_path(
            categorise_dense(image_directory, output_directory, categories=4)
        ).values()
    )
    moved_directory = shutil.copytree(image_directory, tmp_path / "moved")
    store_directory = output_directory.rename(tmp_path / "elsewhere")
    previous_times = get_table_times(store_directory)
    categories = get_column_by_path(sv.categorise(moved_directory, store_directory))
    assert get_written_stages(store_directory, previous_times) <= {"index"}
    assert list(categories.values()) == expected
    assert all(path.startswith(str(moved_directory)) for path in categories)


def test_different_sources_are_rejected_unless_fresh(small_collection, output_directory, tmp_path):
    expected = get_column_by_path(
        categorise_dense(small_collection, output_directory, categories=4)
    )
    generate(tmp_path / "other", 40, 4, seed=1)
    with pytest.raises(sv.SomvocError, match="--fresh"):
        categorise_dense(tmp_path / "other", output_directory)
    assert get_column_by_path(output_directory) == expected
    fresh_categories = get_column_by_path(
        categorise_dense(tmp_path / "other", output_directory, categories=9, fresh=True)
    )
    assert fresh_categories == get_column_by_path(
        categorise_dense(tmp_path / "other", tmp_path / "new", categories=9)
    )


def test_emptied_source_is_not_treated_as_deletion(image_directory, output_directory):
    expected = get_column_by_path(categorise_dense(image_directory, output_directory, categories=4))
    shutil.rmtree(image_directory)
    image_directory.mkdir()
    with pytest.raises(sv.SomvocError, match="holds no images"):
        sv.categorise(image_directory, output_directory)
    assert get_column_by_path(output_directory) == expected


def test_tenfold_growth_retrains_codebook(output_directory, tmp_path):
    codebooks = []
    for image_count in (8, 79, 80):
        generate(tmp_path / "growing", image_count, 4)
        categorise_dense(tmp_path / "growing", output_directory)
        codebooks.append(set(get_table_times(output_directory, "codebook")))
    assert codebooks[0] == codebooks[1] != codebooks[2]


def test_unfinished_rerun_is_reported_and_preserves_result(
    small_collection, output_directory, monkeypatch
):
    expected = get_column_by_path(
        categorise_dense(small_collection, output_directory, categories=4)
    )
    monkeypatch.setattr(workflow, "agglomerate_units", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sv.categorise(small_collection, output_directory, words=16, categories=2)
    with pytest.warns(UserWarning, match="not finished"):
        assert get_column_by_path(output_directory) == expected
    assert json.loads(run_somvoc("info", output_directory, "--json").stdout)["stale"]
    monkeypatch.undo()
    assert sv.categorise(small_collection, output_directory).info()["categories"] == 2


def test_stored_keypoints_give_same_result_without_reading_images(
    large_collection, output_directory, tmp_path, monkeypatch
):
    source = shutil.copytree(large_collection / "kind0000", tmp_path / "source")
    generate(source, 600, 20, side=48)
    expected = get_column_by_path(
        categorise_dense(source, tmp_path / "plain", words=32), "typicality"
    )
    categorise_dense(source, output_directory, keep_keypoints=True)
    monkeypatch.setattr(
        feature_extraction, "_extract_contents", lambda *_: pytest.fail("an image was read")
    )
    assert (
        get_column_by_path(sv.categorise(source, output_directory, words=32), "typicality")
        == expected
    )


def test_small_addition_preserves_categories_and_finds_new_class(
    large_collection, output_directory, tmp_path
):
    """Use overlapping classes, for which a cut from scratch would give other categories."""
    image_directory = shutil.copytree(large_collection, tmp_path / "photos")
    previous_categories = get_column_by_path(categorise_dense(image_directory, output_directory))
    for number in range(70):
        (image_directory / f"{number}.jpg").write_bytes(render_jpeg(5000 + number, 300, side=64))
    for number in range(20):
        (image_directory / f"new{number}.jpg").write_bytes(render_jpeg(number, 1, seed=5, side=128))
    categories = get_column_by_path(categorise_dense(image_directory, output_directory))
    assert sum(
        categories[path] == number for path, number in previous_categories.items()
    ) > 0.98 * len(previous_categories)
    assert categories[str(image_directory / "new0.jpg")] > max(previous_categories.values())


def test_new_cache_key_recomputes_features(
    small_collection, output_directory, monkeypatch, extraction_count, capsys
):
    run = categorise_dense(small_collection, output_directory, categories=4)
    monkeypatch.setattr(DenseSiftExtractor, "cache_key", "dense/next")
    for operation in (run.add, run.predict):
        with pytest.raises(sv.SomvocError, match="outdated extractor"):
            operation(small_collection)
    assert sv.categorise([], output_directory).evaluate()["accuracy"] == 100
    assert "all are extracted again" in capsys.readouterr().err
    assert extraction_count() == 2 * 80
