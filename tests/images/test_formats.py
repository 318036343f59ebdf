"""Decoding one image from every supported format."""

import json
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import categorise_dense, get_column_by_path, run_somvoc
from PIL import Image
from sample_images import COLOUR_FILES, GREY, GREY_FILES, IMAGE, RGB, encode_image

from somvoc_dask.errors import BadImageError
from somvoc_dask.images.decoder_pool import decode_in_subprocess
from somvoc_dask.images.decoding import decode_image


@pytest.mark.parametrize("name", [*COLOUR_FILES, *GREY_FILES])
def test_every_format_decodes_to_the_original_pixels(name):
    pixels, pixel_count = decode_image((COLOUR_FILES | GREY_FILES)[name], 224)
    assert pixel_count == GREY.size
    expected = RGB if name in COLOUR_FILES else GREY[..., None]
    assert np.abs(pixels.astype(float) - expected).mean() < (25 if "past one" in name else 4)


def test_every_format_is_predicted_in_the_original_category(
    completed_run, small_collection, tmp_path
):
    for index, content in enumerate((COLOUR_FILES | GREY_FILES).values()):
        (tmp_path / f"{index}{['', '.JPG', '.png'][index % 3]}").write_bytes(content)
    categories = completed_run.predict(tmp_path).category.tolist()
    expected_category = get_column_by_path(completed_run)[
        str(small_collection / "kind0001/0000001.jpg")
    ]
    assert categories == [expected_category] * len(COLOUR_FILES | GREY_FILES)


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_transparent_background_contrasts_with_the_foreground(foreground, background):
    rgba = np.dstack([np.full_like(RGB, foreground), np.uint8(GREY < 128) * 255])
    pixels, _ = decode_image(encode_image("PNG", Image.fromarray(rgba)), 224)
    assert np.array_equal(pixels[..., 0], np.where(GREY < 128, foreground, background))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_100_megapixel_image_is_reduced(image_format):
    content = encode_image(
        image_format, IMAGE.convert("L").resize((10_240, 9_984), 0), compress_level=1
    )
    pixels, pixel_count, *_ = decode_in_subprocess(content, 112)
    assert (pixel_count, pixels.size < 3 * 500**2) == (10_240 * 9_984, True)
    assert np.abs(cv2.resize(pixels[..., 0], (128, 120)) - GREY.astype(float)).mean() < 4


def test_pixel_limit_is_checked_from_the_png_header():
    content = bytearray(encode_image("PNG"))
    content[16:24] = struct.pack(">2I", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadImageError, match="limit of 268 megapixels"):
        decode_in_subprocess(bytes(content), 112)


def test_heic_files_are_skipped_until_the_extra_is_installed(
    image_directory, output_directory, tmp_path
):
    for name in ("a.heic", "b.HEIC"):
        (image_directory / name).write_bytes(COLOUR_FILES["HEIF"])
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pillow_heif'] = None")
    env_without_heif = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    stdout = run_somvoc(
        "run", image_directory, "-o", output_directory, "--features", "dense", env=env_without_heif
    ).stdout
    [line] = [line for line in stdout.splitlines() if "Skipped" in line]
    assert "2 HEIC" in line
    assert 'pip install ".[heic]"' in line
    assert categorise_dense(image_directory, output_directory).info()["images"] == 82


def test_exif_orientation_is_applied_to_real_photos(shared_data):
    files = sorted((shared_data / "formats/exif-orientation").glob("*_[1-8].jpg"))
    upright, *others = (decode_image(file.read_bytes(), 112)[0].astype(float) for file in files)
    assert len(others) == 7
    assert all(np.abs(pixels - upright).mean() < 6 for pixels in others)


def test_pngsuite_matches_its_reference_pixels(shared_data):
    suite, mismatched_names = shared_data / "formats/pngsuite", []
    files = sorted(suite.glob("png/[!x]*.png"))
    for file in files:
        pixels = decode_image(file.read_bytes(), 224)[0]
        values = np.array(json.loads((suite / f"json/{file.stem}.json").read_text()))
        rgba = values.reshape(*pixels.shape[:2], 4) / (65_535 if file.stem[-2:] == "16" else 255)
        on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        mismatched_names += [file.stem] * bool(np.abs(pixels - on_white).max() > 2)
    assert (len(files) > 150, mismatched_names) == (True, [])
