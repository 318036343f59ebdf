"""The default model: its quantisation error, and runs with and without its files."""

import hashlib
import os
import shutil
import socket

import numpy as np
import pytest
from helpers import get_column_by_path, run_somvoc, start_cluster
from safetensors.numpy import load

import somvoc_dask as sv
from somvoc_dask.features.dinov2.model_config import parse_config
from somvoc_dask.features.dinov2.model_files import MODEL_FILE_NAMES, read_model
from somvoc_dask.features.dinov2.network import Transformer
from somvoc_dask.images.decoding import decode_image
from somvoc_dask.images.generate import generate, render_jpeg
from somvoc_dask.images.resizing import resize_pixels
from somvoc_dask.settings import DEFAULT_MODEL


@pytest.fixture(scope="module")
def model_files():
    return read_model(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def small_image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    generate(directory, 24, 3)
    return directory


@pytest.fixture
def model_directory(model_files, tmp_path):
    (tmp_path / "model").mkdir()
    for name, content in zip(MODEL_FILE_NAMES, model_files, strict=True):
        (tmp_path / "model" / name).write_bytes(content)
    return tmp_path / "model"


@pytest.fixture
def offline_environment(tmp_path):
    """Yield an environment with an empty cache, whose hub is a local port that refuses."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        yield os.environ | {"HF_ENDPOINT": hub, "HF_HUB_CACHE": str(tmp_path / "cache")}


def test_quantised_class_token_is_close_to_float32(model_files):
    pixels = resize_pixels(decode_image(render_jpeg(0, 1), 224)[0], 252, 196)
    config = parse_config(model_files[0], DEFAULT_MODEL)
    expected, actual = (
        Transformer(config, load(model_files[1]), precision).compute_tokens(pixels)[0]
        for precision in ("float32", "mixed-int8")
    )
    assert expected @ actual / np.linalg.norm(expected) / np.linalg.norm(actual) > 0.98


def test_default_run_records_model_hash_and_recuts_without_weights(
    small_image_directory, output_directory, model_files, offline_environment
):
    run = sv.categorise(small_image_directory, output_directory)
    assert run.info()["model_sha256"] == hashlib.sha256(model_files[1]).hexdigest()
    assert run.dataset.codebook.shape == (1024, 384)
    assert run.evaluate()["ami"] > 80
    run_somvoc("run", "-o", output_directory, "--categories", 2, env=offline_environment)


def test_offline_run_fails_and_suggests_dense(
    small_image_directory, output_directory, offline_environment
):
    [line] = run_somvoc(
        "run", small_image_directory, "-o", output_directory, status=1, env=offline_environment
    ).stderr.splitlines()
    assert "--features dense" in line
    assert not output_directory.exists()


def test_offline_workers_receive_weights_from_the_client(
    small_image_directory, output_directory, tmp_path, offline_environment
):
    with start_cluster(tmp_path, offline_environment) as client:
        run_somvoc(
            "run",
            small_image_directory,
            "-o",
            output_directory,
            "--scheduler",
            client.scheduler.address,
        )
    assert get_column_by_path(output_directory, "unit") == get_column_by_path(
        sv.categorise(small_image_directory, tmp_path / "local"), "unit"
    )


def test_run_rejects_changed_weights_in_model_directory(
    small_image_directory, output_directory, model_directory, offline_environment, tmp_path
):
    photo_directory = shutil.copytree(small_image_directory / "kind0000", tmp_path / "photos")
    run_somvoc(
        "run",
        photo_directory,
        "-o",
        output_directory,
        "--features",
        model_directory,
        "--words",
        16,
        env=offline_environment,
    )
    (photo_directory / "new.jpg").write_bytes(render_jpeg(99, 3))
    (model_directory / MODEL_FILE_NAMES[1]).write_bytes(b"other")
    assert "not those" in run_somvoc("run", "-o", output_directory, status=1).stderr
    assert (
        "damaged"
        in run_somvoc("run", "-o", output_directory, "--features", model_directory, status=1).stderr
    )


def test_run_accepts_three_images_and_identical_copies(small_image_directory, tmp_path):
    image_paths = sorted(small_image_directory.glob("*/000000[012].jpg"))
    assert sv.categorise(image_paths, tmp_path / "output").info()["images"] == 3
    (tmp_path / "copies").mkdir()
    for index in range(12):
        shutil.copy(image_paths[0], tmp_path / f"copies/{index}.jpg")
    info = sv.categorise(tmp_path / "copies", tmp_path / "same").info()
    assert (info["sizes"], info["outliers"]) == ({0: 12}, 0)
