"""Files with a damaged container are decoded; files that lack pixels get an accurate reason."""

import re
import struct
import zlib

import numpy as np
import pytest
from sample_images import COLOUR_FILES, IMAGE, encode_image

from somvoc_dask.errors import BadImageError
from somvoc_dask.images.decoder_pool import decode_in_subprocess
from somvoc_dask.images.decoder_version import may_decode_differently
from somvoc_dask.images.decoding import decode_image

JPEGS = {
    "baseline": encode_image("JPEG"),
    "optimised": encode_image("JPEG", optimize=True, quality=95),
    "progressive": encode_image("JPEG", progressive=True),
    "grey progressive": encode_image("JPEG", IMAGE.convert("L"), progressive=True),
    "CMYK": encode_image("JPEG", IMAGE.convert("CMYK")),
    "restart markers": encode_image("JPEG", restart_marker_rows=1),
    "progressive restart markers": encode_image("JPEG", progressive=True, restart_marker_rows=1),
    "embedded JPEG": encode_image("JPEG", comment=encode_image("JPEG", IMAGE.reduce(8))),
}
PNG_NAMES = ["PNG", "palette", "12 bits .png", "PNG oriented 6"]


def decode_pixels(content):
    return decode_image(content, 224)[0]


def make_chunk(chunk_type, data, crc_error=0):
    crc = zlib.crc32(chunk_type + data) ^ crc_error
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", crc)


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize("suffix", [b"", b"\xff", bytes(100), b"text \xff\xc4\0", b"\xff\xd9 text"])
def test_jpeg_with_complete_scans_is_decoded(name, suffix):
    assert np.array_equal(decode_pixels(JPEGS[name][:-2] + suffix), decode_pixels(JPEGS[name]))


@pytest.mark.parametrize("name", JPEGS)
def test_jpeg_with_incomplete_scans_is_rejected(name):
    content = JPEGS[name]
    marker_offsets = [match.start() for match in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", content)]
    lengths = {offset + delta for offset in marker_offsets for delta in (0, 2)}
    lengths |= {*range(20, len(content) - 8, 211), *range(len(content) - 30, len(content) - 4)}
    for length in lengths:
        with pytest.raises(BadImageError, match="damaged or truncated"):
            decode_pixels(content[:length])


@pytest.mark.parametrize("name", PNG_NAMES)
def test_png_with_damaged_container_is_decoded(name):
    content = COLOUR_FILES[name]
    for damaged in (
        content[:-12],
        content[:-5],
        content + b"trailing text",
        content[:33] + make_chunk(b"tEXt", b"key\0value", crc_error=1) + content[33:],
        content[:33] + make_chunk(b"iCCP", b"name\0\7data") + content[33:],
        content[:-12] + make_chunk(b"tEXt", b"key\0" + bytes(50))[:-20],
    ):
        assert np.array_equal(decode_pixels(damaged), decode_pixels(content))
        assert may_decode_differently(damaged)


def test_gif_without_trailer_is_decoded():
    assert np.array_equal(
        decode_pixels(COLOUR_FILES["GIF"][:-1]), decode_pixels(COLOUR_FILES["GIF"])
    )


@pytest.mark.parametrize(
    "name",
    [*PNG_NAMES, "JPEG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "JPEG2000", "QOI", "PAM"],
)
def test_truncated_file_is_reported_as_truncated(name):
    for length in (12, 40, len(COLOUR_FILES[name]) // 2):
        with pytest.raises(BadImageError, match="damaged or truncated"):
            decode_pixels(COLOUR_FILES[name][:length])


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        (b"\xff\x0a" + bytes(20), "JPEG XL, which is not read"),
        (b"v/1\x01" + bytes(20), "OpenEXR, which is not read"),
        (bytes(128) + b"DICM", "DICOM, which is not read"),
        (b'<?xml version="1.0"?>\n<svg></svg>', "SVG, which is not read"),
        (encode_image("EPS"), "PostScript, which is not read"),
        (
            JPEGS["baseline"].replace(b"\xc0\0\x11\x08", b"\xc1\0\x11\x0c"),
            "JPEG, or an unsupported",
        ),
        (COLOUR_FILES["BMP"][:30] + b"\x05" + COLOUR_FILES["BMP"][31:], "unsupported variant"),
        (b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 20000 +X 20000\n", "limit of 268 megapixels"),
        (b"<html>Not found</html>", "not an image"),
        (b"BMW service notes, and nothing else", "not an image"),
        (b"plain text", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_skip_reason_names_the_cause(content, expected_reason):
    with pytest.raises(BadImageError, match=expected_reason):
        decode_in_subprocess(content, 224)
