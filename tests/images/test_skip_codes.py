"""The codes of skipped files, in this process and across the decoder's pipe."""

import pickle
import sys

import pytest
from PIL import Image, UnidentifiedImageError
from sample_images import COLOUR_FILES

from somvoc_dask.errors import BadImageError, SkipCode
from somvoc_dask.images import decoder_pool
from somvoc_dask.images.decoding import decode_image


def test_stored_skip_code_numbers_are_stable():
    assert {code.value: code.name for code in SkipCode} == {
        0: "NONE",
        1: "OTHER",
        2: "UNREADABLE",
        3: "NEEDS_HEIC",
        4: "EMPTY",
        5: "UNKNOWN_FORMAT",
        6: "UNSUPPORTED",
        7: "DAMAGED",
        8: "TOO_LARGE",
        9: "DECODER_CRASH",
        10: "DECODER_TIMEOUT",
        11: "BROKEN_LINK",
    }


def test_bad_image_error_survives_pickling():
    error = pickle.loads(pickle.dumps(BadImageError(SkipCode.EMPTY, "empty file")))
    assert error.code is SkipCode.EMPTY
    assert str(error) == "empty file"


def test_decode_batch_returns_the_code_of_each_skipped_file():
    expected_codes = {
        b"": SkipCode.EMPTY,
        b"plain text": SkipCode.UNKNOWN_FORMAT,
        b"%PDF-1.7": SkipCode.UNSUPPORTED,
        COLOUR_FILES["JPEG"][:12]: SkipCode.DAMAGED,
        COLOUR_FILES["PNG"][:500]: SkipCode.DAMAGED,
        b"P5 20000 20000 255 ": SkipCode.TOO_LARGE,
    }
    *errors, image = decoder_pool.decode_batch([*expected_codes, COLOUR_FILES["PNG"]], 224)
    assert [error.code.name for error in errors] == [code.name for code in expected_codes.values()]
    assert str(errors[0]) == "empty file"
    assert image.pixels.shape == (120, 128, 3)


@pytest.mark.parametrize(
    ("statement", "expected_code"),
    [
        ("os._exit(1)", SkipCode.DECODER_CRASH),
        ("signal.alarm(1); signal.pause()", SkipCode.DECODER_TIMEOUT),
    ],
)
def test_decoder_failure_has_a_code(tmp_path, monkeypatch, statement, expected_code):
    (tmp_path / "sitecustomize.py").write_text(f"import os, signal; {statement}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(decoder_pool, "DECODE_TIMEOUT_SECONDS", 1)
    decoder_pool.stop_decoders()
    [error] = decoder_pool.decode_batch([COLOUR_FILES["PNG"]], 224)
    assert error.code is expected_code


@pytest.mark.parametrize(
    ("pillow_error", "expected_code", "expected_prefix"),
    [
        (MemoryError, SkipCode.UNREADABLE, "cannot be read"),
        (UnidentifiedImageError, SkipCode.NEEDS_HEIC, "HEIC, which needs an extra"),
    ],
)
def test_environment_failure_has_a_code(monkeypatch, pillow_error, expected_code, expected_prefix):
    def raise_error(*arguments, **options):
        raise pillow_error

    monkeypatch.setattr(Image, "open", raise_error)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadImageError, match=f"^{expected_prefix}") as caught:
        decode_image(COLOUR_FILES["HEIF"], 224)
    assert caught.value.code is expected_code
