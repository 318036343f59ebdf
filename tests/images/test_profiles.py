"""Embedded ICC profiles."""

import io
import struct
import zlib
from itertools import product

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from sample_images import GREY, IMAGE, RGB, encode_image, encode_tiff

from somvoc_dask.images.decoder_version import may_decode_differently
from somvoc_dask.images.decoding import decode_image

SRGB = imagecodecs.cms_profile("srgb")
PROPHOTO_GAMUT = {
    "whitepoint": (0.3457, 0.3585),
    "primaries": (0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001),
}
PROPHOTO = imagecodecs.cms_profile("rgb", gamma=1.8, **PROPHOTO_GAMUT)
LINEAR_PROPHOTO = imagecodecs.cms_profile("rgb", gamma=1.0, **PROPHOTO_GAMUT)
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)
GAMMA_GREY = imagecodecs.cms_profile("gray", gamma=1.5)
LOSSLESS_OPTIONS = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "PNG": {},
    "TIFF": {},
    "WEBP": {"lossless": True},
    "AVIF": {"quality": 100, "subsampling": "4:4:4", "speed": 10},
    "HEIF": {"quality": -1, "chroma": 444},
}


def convert_from_srgb(pixels, profile, dtype="u1"):
    samples = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    flags = imagecodecs.CMS.FLAGS.NOOPTIMIZE
    return imagecodecs.cms_transform(samples, SRGB, profile, outdtype=dtype, flags=flags)


def compute_mean_error(content, expected):
    return np.abs(decode_image(content, 224)[0] - np.atleast_3d(expected).astype(float)).mean()


def encode_png_with_profile(values, profile):
    content = imagecodecs.png_encode(values)
    payload = b"iCCPname\0\0" + zlib.compress(profile)
    chunk = struct.pack(">I", len(payload) - 4) + payload + struct.pack(">I", zlib.crc32(payload))
    return content[:33] + chunk + content[33:]


def make_cmyk_profile(ink_gamma):
    """Return a printer profile in which each sRGB channel is (1 - ink) ** ink_gamma * (1 - K)."""
    grid_size = 17
    inks = np.array(list(product(np.linspace(0, 1, grid_size), repeat=4)))
    rgb = np.uint8(255 * (1 - inks[None, :, :3]) ** ink_gamma * (1 - inks[None, :, 3:]))
    lab = np.asarray(Image.fromarray(rgb).convert("LAB")) ^ np.uint8([0, 128, 128])
    matrix, curve = np.eye(3, dtype=int) * 65_536, bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, grid_size, 0]) + matrix.astype(">i4").tobytes()
    table += curve * 4 + lab.tobytes() + curve * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4s2I", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("image_format", LOSSLESS_OPTIONS)
@pytest.mark.parametrize(
    ("pixels", "profile"), [(RGB, PROPHOTO), (GREY, GAMMA_GREY)], ids=["rgb", "grey"]
)
def test_profile_is_applied(image_format, pixels, profile):
    image = Image.fromarray(convert_from_srgb(pixels, profile))
    options = LOSSLESS_OPTIONS[image_format]
    content = encode_image(image_format, image, icc_profile=profile, **options)
    assert compute_mean_error(content, pixels) < 2
    assert may_decode_differently(content)
    untagged = encode_image(image_format, image, **options)
    assert compute_mean_error(untagged, pixels) > 8
    assert may_decode_differently(untagged) == (image_format == "TIFF")


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_profile_is_applied(image_format):
    inks = np.dstack([255 - 255 * np.sqrt(RGB / 255), np.zeros_like(GREY)]).round().astype("u1")
    image = Image.frombytes("CMYK", IMAGE.size, inks.tobytes())
    options = LOSSLESS_OPTIONS[image_format]
    content = encode_image(image_format, image, icc_profile=make_cmyk_profile(2), **options)
    assert compute_mean_error(content, RGB) < 3
    assert compute_mean_error(encode_image(image_format, image, **options), RGB) > 20


@pytest.mark.parametrize("container", ["PNG", "TIFF", "float TIFF"])
@pytest.mark.parametrize(
    ("pixels", "profile"), [(RGB, LINEAR_PROPHOTO), (GREY, LINEAR_GREY)], ids=["rgb", "grey"]
)
def test_linear_profile_keeps_exposure_and_shadows(container, pixels, profile):
    dark_pixels = pixels // 2
    dark_pixels[:60] //= 8
    values = convert_from_srgb(dark_pixels, profile, "u2")
    if container == "PNG":
        content = encode_png_with_profile(values, profile)
    else:
        values = values / np.float32(65_535) if container == "float TIFF" else values
        content = encode_tiff(values, iccprofile=profile)
    assert compute_mean_error(content, dark_pixels) < 0.3


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_profile_preserves_alpha_and_pixel_count_through_reduction(dtype):
    colour = convert_from_srgb(np.full((400, 400, 3), (200, 60, 30), np.uint8), PROPHOTO, dtype)
    alpha = np.zeros((400, 400), dtype)
    alpha[200:] = np.iinfo(dtype).max
    pixels, pixel_count = decode_image(
        encode_png_with_profile(np.dstack([colour, alpha]), PROPHOTO), 50
    )
    assert (pixels.shape, pixel_count) == ((100, 100, 3), 160_000)
    assert (pixels[:50] == 255).all()
    assert np.abs(pixels[50:] - [200, 60, 30]).max() <= 2


@pytest.mark.parametrize(
    "profile",
    [
        SRGB,
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        PROPHOTO[:200],
        b"not a profile",
        GAMMA_GREY,
        make_cmyk_profile(2),
    ],
    ids=["sRGB", "Pillow sRGB", "truncated", "garbage", "grey", "CMYK"],
)
def test_srgb_damaged_and_mismatched_profiles_change_no_pixel(profile):
    assert compute_mean_error(encode_image("PNG", icc_profile=profile), RGB) == 0
    assert compute_mean_error(encode_png_with_profile(RGB * np.uint16(257), profile), RGB) == 0
    jpeg = encode_image("JPEG", icc_profile=profile)
    assert compute_mean_error(jpeg, np.asarray(Image.open(io.BytesIO(jpeg)))) == 0
