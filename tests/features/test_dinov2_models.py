"""Precision, model directories and cache keys of the DINOv2 extractor."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load, save

from somvoc_dask.backends.onnx_runtime import create_session
from somvoc_dask.errors import SomvocError
from somvoc_dask.features.dinov2.extraction import Dinov2Extractor
from somvoc_dask.features.dinov2.model_files import parse_weights, read_model
from somvoc_dask.features.registry import create_extractor
from somvoc_dask.features.released_keys import get_released_key
from somvoc_dask.images.decoding import decode_image
from somvoc_dask.numerics.normalisation import normalise_rows
from somvoc_dask.settings import DEFAULT_MODEL

# With every layer quantised per tensor, dinov2-small's cosine is below 0.98 on the first five.
PHOTO_PATHS = [
    "stop_sign/image_0057.jpg",
    "stop_sign/image_0050.jpg",
    "Motorbikes/image_0459.jpg",
    "Motorbikes/image_0549.jpg",
    "minaret/image_0017.jpg",
    "lotus/image_0062.jpg",
]
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


class FloatDinov2(Dinov2Extractor):
    precision = "float32"


@pytest.fixture(scope="module")
def real_photos(shared_data):
    paths = [shared_data / "caltech101" / path for path in PHOTO_PATHS]
    return [decode_image(path.read_bytes(), 224)[0] for path in paths]


@pytest.fixture
def default_weights():
    return load(read_model(DEFAULT_MODEL)[1])


def write_model(directory, weights=None, **config_changes):
    config_json, weights_file = read_model(DEFAULT_MODEL)
    (directory / "config.json").write_text(json.dumps(json.loads(config_json) | config_changes))
    (directory / "model.safetensors").write_bytes(save(weights) if weights else weights_file)
    return str(directory)


def assert_close_to_float(model_name, reference_name, images):
    actual, expected = (
        extractor.extract_batch(images)
        for extractor in (create_extractor(model_name), FloatDinov2.from_model_name(reference_name))
    )
    for features, reference in zip(actual, expected, strict=True):
        class_tokens = normalise_rows(
            np.float32([features.global_descriptor, reference.global_descriptor])
        )
        assert class_tokens[0] @ class_tokens[1] >= 0.98
        patches = [
            normalise_rows(np.float32(descriptors) - 128)
            for descriptors in (features.descriptors, reference.descriptors)
        ]
        assert (patches[0] * patches[1]).sum(axis=1).mean() >= 0.97


@pytest.mark.parametrize(
    ("model_name", "photo_count"), [(DEFAULT_MODEL, 6), ("facebook/dinov2-base", 2)]
)
def test_tokens_match_the_float_graph_on_photos(model_name, photo_count, real_photos):
    assert_close_to_float(model_name, model_name, real_photos[:photo_count])


def test_activation_outliers_in_an_unknown_model_are_harmless(
    tmp_path, default_weights, real_photos
):
    # The same function as the default model, with one activation channel 1,024 times larger.
    prefix = "encoder.layer.4.attention"
    default_weights[f"{prefix}.attention.value.weight"][7] *= 1024
    default_weights[f"{prefix}.attention.value.bias"][7] *= 1024
    default_weights[f"{prefix}.output.dense.weight"][:, 7] /= 1024
    assert_close_to_float(write_model(tmp_path, default_weights), DEFAULT_MODEL, real_photos[:2])


def test_a_fine_tuned_classifier_gives_its_backbone_tokens(tmp_path, default_weights):
    weights = {f"dinov2.{name}": values for name, values in default_weights.items()}
    weights["classifier.weight"] = np.ones((2, 384), np.float32)
    assert_close_to_float(write_model(tmp_path, weights), DEFAULT_MODEL, [PIXELS])


def test_bfloat16_weights_are_converted_to_float32():
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    weights_file = len(header).to_bytes(8, "little") + header + bytes.fromhex("803f20c0")
    assert parse_weights(weights_file)["w"].tolist() == [1.0, -2.5]


def test_float_matrices_do_not_count_towards_the_graph_size_limit(tmp_path, monkeypatch):
    graph_sizes = []

    def record_graph_size(model, external_tensors):
        graph_sizes.append(len(model))
        return create_session(model, external_tensors)

    monkeypatch.setattr("somvoc_dask.features.dinov2.network.create_session", record_graph_size)
    create_extractor(write_model(tmp_path, num_hidden_layers=11)).extract_image(PIXELS)
    assert graph_sizes[0] < 1e6


def test_another_process_gives_identical_features():
    script = (
        "import sys, numpy as np; from somvoc_dask.features.registry import create_extractor;"
        "pixels = np.frombuffer(sys.stdin.buffer.read(), np.uint8).reshape(64, 64, 3);"
        "features = create_extractor('dinov2').extract_image(pixels);"
        "sys.stdout.buffer.write(b''.join(map(bytes, features)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=PIXELS.tobytes())
    assert output == b"".join(map(bytes, create_extractor("dinov2").extract_image(PIXELS)))


@pytest.mark.parametrize(
    ("config_changes", "expected_message"),
    [
        ({"num_attention_heads": 5}, "cannot run"),
        ({"patch_size": 16}, "cannot run"),
        ({"num_hidden_layers": 13}, "of another model"),
        ({"num_hidden_layers": "12"}, "num_hidden_layers='12'"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"model_type": "vit"}, "of type vit"),
    ],
)
def test_a_model_that_cannot_run_raises_somvoc_error(tmp_path, config_changes, expected_message):
    with pytest.raises(SomvocError, match=expected_message):
        create_extractor(write_model(tmp_path, **config_changes)).extract_image(PIXELS)


def test_nan_weights_raise_somvoc_error(tmp_path, default_weights):
    default_weights["layernorm.bias"][0] = np.nan
    with pytest.raises(SomvocError, match="NaN"):
        create_extractor(write_model(tmp_path, default_weights)).extract_image(PIXELS)


def test_only_relevant_config_fields_change_the_cache_key(tmp_path):
    default_key = create_extractor("dinov2").cache_key
    assert (
        create_extractor(write_model(tmp_path, transformers_version="9")).cache_key == default_key
    )
    changed_key = create_extractor(write_model(tmp_path, layer_norm_eps=0.1)).cache_key
    assert changed_key != default_key
    assert get_released_key(changed_key) is None


def test_a_loaded_network_is_not_reused_for_another_config(tmp_path):
    first, second = (
        create_extractor(write_model(tmp_path, num_hidden_layers=count))
        .extract_image(PIXELS)
        .global_descriptor
        for count in (2, 3)
    )
    assert not np.allclose(first, second, atol=0.1)


def test_a_changed_config_is_refused(tmp_path):
    original = create_extractor(write_model(tmp_path))
    model_name = write_model(tmp_path, num_attention_heads=12)
    with pytest.raises(SomvocError, match=r"config\.json .* not those"):
        create_extractor(model_name, original.model_hash, original.config_hash).read_model_files()


def test_stored_hashes_give_the_cache_key_without_model_files(tmp_path):
    default, missing_model = create_extractor("dinov2"), str(tmp_path / "missing")
    assert create_extractor(missing_model, default.model_hash).cache_key == default.cache_key
    assert create_extractor(missing_model, "a", "b").cache_key == "dinov2/1/a/b/float32"
    with pytest.raises(SomvocError, match=r"cannot read .*config\.json"):
        create_extractor(missing_model, "a")
    assert create_extractor(write_model(tmp_path), "a").config_hash == default.config_hash
