"""The built-in extractors' conformance to the extractor protocols."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from somvoc_dask.features.extractor import ModelExtractor
from somvoc_dask.features.registry import create_extractor, get_extractor_profile

EXTRACTOR_NAMES = "dense", "sift", "orb", "dinov2"


@pytest.mark.parametrize("features", EXTRACTOR_NAMES)
def test_extractor_is_small_and_picklable(features):
    extractor = create_extractor(features, "model hash", "config hash")
    pickled = pickle.dumps(extractor)
    assert len(pickled) < 500
    assert pickle.loads(pickled) == extractor
    assert extractor.profile == get_extractor_profile(features)


def test_only_dinov2_is_a_model_extractor():
    extractors = [create_extractor(name, "model hash", "config hash") for name in EXTRACTOR_NAMES]
    is_model = [isinstance(extractor, ModelExtractor) for extractor in extractors]
    assert is_model == [False, False, False, True]


@pytest.mark.parametrize("features", ["dense", "sift", "orb"])
def test_batch_features_equal_single_image_features(features):
    extractor, rng = create_extractor(features), np.random.default_rng(0)
    images = [rng.integers(0, 256, (height, 80, 3), np.uint8) for height in (64, 100)]
    expected = [extractor.extract_batch([pixels])[0] for pixels in images]
    np.testing.assert_equal(extractor.extract_batch(images), expected)
    assert extractor.extract_batch([]) == []


def test_estimate_seconds_adds_decoding_to_extraction():
    assert get_extractor_profile("sift").estimate_seconds([10**6, 10**6]) == pytest.approx(0.08)


def test_get_extractor_profile_needs_no_model_files_or_onnx_runtime(tmp_path):
    script = (
        "import sys; from somvoc_dask.features.registry import get_extractor_profile;"
        "print(*[get_extractor_profile(name).input_side for name in sys.argv[1:]],"
        "'onnxruntime' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "dense", "sift", "orb", str(tmp_path / "missing")]
    assert subprocess.check_output(command, text=True).strip() == "112 512 512 224 False"
