import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import get_column_by_path, hash_files, run_somvoc, wait_until
from PIL import Image

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_class_accuracy, compute_dendrogram_sivic
from somvoc_dask.features.local_features import OrbExtractor, SiftExtractor
from somvoc_dask.images.generate import generate
from somvoc_dask.settings import PRESETS


@pytest.fixture(scope="module")
def unseen_directory(tmp_path_factory):
    """Return a directory of 40 further images from the classes of `small_collection`."""
    directory = tmp_path_factory.mktemp("unseen")
    generate(directory, 120, 4)
    for file in directory.rglob("*.jpg"):
        if int(file.stem) < 80:
            file.unlink()
    return directory


def test_dendrogram_sivic_matches_worked_example():
    # Class a equals the first merged node, which a flat cut need not contain. Class b scores
    # 2/3 on unit 2 and 3/4 on the merge of units 2 and 3. Class c scores 1/2 on unit 3.
    units, merges = np.array([0, 1, 2, 2, 3, 3]), np.array([[0, 1], [2, 3], [0, 2]])
    assert compute_dendrogram_sivic(list("aabbbc"), units, merges) == pytest.approx(100 * 2.25 / 3)


def test_class_accuracy_matches_worked_example():
    # Category 0 maps to class a and 1 to b. Recall is 3/4 for a, 1/2 for b and 0 for unmapped c.
    accuracy = compute_class_accuracy(
        list("aabbbc"), [0, 0, 0, 1, 1, 1], list("aaaabbc"), [0, 0, 0, 1, 1, 9, 1]
    )
    assert accuracy == pytest.approx(100 * (3 / 4 + 1 / 2 + 0) / 3)


@pytest.mark.parametrize(
    ("extractor", "descriptor_length", "max_value"),
    [(SiftExtractor(), 128, 255), (OrbExtractor(), 256, 1)],
)
def test_keypoints_are_limited_and_sorted(extractor, descriptor_length, max_value):
    noise = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    keypoints, descriptors, _ = extractor.extract_image(cv2.resize(noise, (2000, 1500)))
    assert 400 < len(keypoints) <= 1000
    assert descriptors.shape == (len(keypoints), descriptor_length)
    assert descriptors.max() <= max_value
    assert (np.diff(keypoints[:, 5]) <= 0).all()
    for shape in [(1, 1), (2, 3000), (90, 90)]:
        assert extractor.extract_image(np.zeros((*shape, 3), np.uint8)).descriptors.shape == (
            0,
            descriptor_length,
        )


@pytest.mark.parametrize("features", ["sift", "orb"])
def test_image_without_keypoints_is_reported(image_directory, output_directory, features):
    Image.new("RGB", (99, 99), "white").save(image_directory / "blank.png")
    stdout = run_somvoc(
        "run", image_directory, "-o", output_directory, "--features", features, "--words", 128
    ).stdout
    assert "no interest point in 1 image" in stdout
    run = sv.open_run(output_directory)
    assert run.info()["featureless"] == [str(image_directory / "blank.png")]
    assert len(get_column_by_path(run)) == 81


def test_paper_preset_equals_its_explicit_settings(
    small_collection, unseen_directory, output_directory, tmp_path
):
    run_somvoc(
        "run",
        small_collection,
        "-o",
        output_directory,
        "--preset",
        "paper",
        "--map",
        "6x1",
        "--words",
        64,
    )
    explicit_settings = PRESETS["paper"] | {"map": "6x1", "words": 64}
    run = sv.categorise(small_collection, tmp_path / "other", **explicit_settings)
    assert get_column_by_path(run) == get_column_by_path(output_directory)
    units, categories = run.dataset.unit.values, run.dataset.category.values
    assert len({*zip(units, categories, strict=True)}) == len({*units}) == len({*categories}) > 3
    process = run_somvoc("evaluate", output_directory, "--unseen", unseen_directory, "--json")
    assert json.loads(process.stdout)["class_accuracy"] > 80
    process = run_somvoc("run", "-o", output_directory, "--categories", 3, status=2)
    assert "--merge" in process.stderr


def test_predict_writes_nothing_and_matches_stored_categories(
    completed_run, small_collection, unseen_directory, tmp_path
):
    expected_hashes = hash_files(completed_run.location)
    (tmp_path / "bad.jpg").write_bytes(b"")
    process = run_somvoc(
        "predict",
        completed_run.location,
        unseen_directory,
        small_collection,
        tmp_path / "bad.jpg",
        "--workers",
        2,
    )
    assert "bad.jpg': empty file" in process.stderr
    predictions = {
        row["path"]: int(row["category"]) for row in csv.DictReader(process.stdout.splitlines())
    }
    assert len(predictions) == 120
    assert get_column_by_path(completed_run).items() <= predictions.items()
    assert len({(path.split("/")[-2], category) for path, category in predictions.items()}) == 4
    assert hash_files(completed_run.location) == expected_hashes


def test_predict_accepts_vectors_and_rejects_mismatched_feature_count(output_directory):
    vectors = np.eye(3).repeat(30, axis=0) + np.random.default_rng(0).normal(0, 0.02, (90, 3))
    run = sv.categorise(vectors, output_directory, categories=3)
    assert run.predict(np.eye(3)).category.tolist() == run.dataset.category.values[::30].tolist()
    with pytest.raises(sv.SomvocError, match="needs 3"):
        run.predict(np.eye(4))


def test_stored_keypoints_are_readable_without_image_file(image_directory, output_directory):
    run = sv.categorise(
        image_directory, output_directory, features="sift", words=32, keep_keypoints=True
    )
    shutil.rmtree(image_directory)
    keypoints = run.keypoints("0000005.jpg")
    assert {"x", "y", "size", "angle", "response", "descriptor"} <= set(keypoints)
    # The generated shape is centred in the image.
    assert abs(keypoints.x.mean() - 0.5) < 0.15


def test_every_plot_renders_offline(page, completed_run, tmp_path):
    plots = [
        completed_run.plot_hits(),
        completed_run.plot_u_matrix(),
        completed_run.plot_confusion(),
        completed_run.plot_word(7),
        completed_run.plot_keypoints("0000001.jpg"),
        sv.plot_scores({"ours": {5: [90, 92], 10: 80}}),
    ]
    for index, plot in enumerate(plots):
        sv.save_plot(plot, tmp_path / f"{index}.html")
        page.goto((tmp_path / f"{index}.html").as_uri())
        wait_until(lambda: page.locator("canvas").first.bounding_box()["width"] > 200, 10)
