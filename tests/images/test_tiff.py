"""Scientific and multi-page TIFFs."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image
from sample_images import GREY, PIXELS_BY_ORIENTATION, RGB, encode_tiff

from somvoc_dask.errors import BadImageError
from somvoc_dask.images.decoder_pool import decode_in_subprocess
from somvoc_dask.images.decoder_version import may_decode_differently
from somvoc_dask.images.decoding import decode_image

# The value that represents 255.
WHITE_LEVELS = {"u1": 255, "u2": 65_535, "i2": 4095, "u4": 2**20 - 1, "f2": 1, "f4": 1, "f8": 1}
GREY_AS_RGB = np.dstack([GREY] * 3)
RGB16 = RGB * np.uint16(257)


def scale_samples(pixels, dtype):
    return (pixels * (WHITE_LEVELS[dtype] / 255)).astype(dtype)


def encode_bands(bands, planarconfig="contig", **options):
    if planarconfig == "separate":
        bands = np.moveaxis(bands, 2, 0)
    return encode_tiff(bands, planarconfig=planarconfig, **options)


def compute_error(content, expected):
    return np.abs(decode_image(content, 224)[0] - expected.astype(float))


def overwrite_tags(content, **values):
    buffer = io.BytesIO(content)
    with tifffile.TiffFile(buffer) as tiff_file:
        for name, value in values.items():
            tiff_file.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


def encode_pages(*pages, **file_options):
    with tifffile.TiffWriter(buffer := io.BytesIO(), **file_options) as writer:
        for pixels, options in pages:
            writer.write(pixels, metadata=None, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("dtype", WHITE_LEVELS)
def test_first_three_bands_are_rgb(dtype, photometric, planarconfig):
    for band_count in (3, 4, 5, 13):
        bands = scale_samples(np.dstack([RGB, *[255 - GREY] * (band_count - 3)]), dtype)
        extra_samples = [0] * (band_count - (3 if photometric == "rgb" else 1))
        content = encode_bands(
            bands, planarconfig, photometric=photometric, extrasamples=extra_samples
        )
        assert compute_error(content, RGB).max() <= 1
        assert may_decode_differently(content)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("extra_sample", [0, 1, 2])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_extra_sample_type_selects_compositing(photometric, extra_sample, dtype, planarconfig):
    colour = RGB if photometric == "rgb" else GREY[..., None]
    opacity = np.broadcast_to(np.linspace(0.3, 1, 128)[:, None], (*GREY.shape, 1))
    bands = np.dstack([colour * opacity if extra_sample == 1 else colour, 255 * opacity])
    content = encode_bands(
        scale_samples(bands, dtype),
        planarconfig,
        photometric=photometric,
        extrasamples=[extra_sample],
    )
    expected = colour * opacity + 255 * (1 - opacity) if extra_sample else colour
    assert compute_error(content, expected).max() <= 3


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u2", {"compression": "lzw", "predictor": True}),
        ("u2", {"compression": "zstd", "tile": (48, 48)}),
        ("f4", {"compression": "deflate", "predictor": True}),
        ("f2", {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("u2", {"compression": "packbits", "bigtiff": True, "byteorder": ">"}),
        ("u1", {"bigtiff": True, "byteorder": ">"}),
        ("u1", {"compression": "jpeg"}),
        ("u1", {"compression": "lerc"}),
        ("u1", {"compression": "jpeg2000"}),
    ],
)
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_every_compression_and_layout_is_decoded(dtype, options, planarconfig):
    content = encode_bands(scale_samples(RGB, dtype), planarconfig, **options)
    tolerance = 4 if options.get("compression") == "jpeg" else 0.1
    assert compute_error(content, RGB).mean() < tolerance


@pytest.mark.parametrize(
    ("dtype", "nodata", "is_declared"),
    [
        ("f4", -9999, True),
        ("f4", 1234.5, True),
        ("f2", -9999, True),
        ("f8", -1.7976931348623157e308, True),
        ("f4", np.nan, True),
        ("i2", -32768, True),
        ("i2", 32767, True),
        ("u4", 2**32 - 1, True),
        ("u1", 255, True),
        ("u1", 0, True),
        ("f4", -9999, False),
        ("i2", -32768, False),
        ("f4", -3.4028235e38, False),
        ("f4", 9.96921e36, False),
    ],
)
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "rgb"])
def test_nodata_is_excluded_from_scaling(pixels, dtype, nodata, is_declared):
    values = scale_samples(pixels, dtype)
    values[:40] = nodata
    content = encode_tiff(values, extratags=[(42113, "s", 0, str(nodata))] * is_declared)
    assert compute_error(content, np.atleast_3d(pixels))[40:].max() <= 1


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_sparse_nodata_takes_the_nearest_valid_value(nodata):
    ramp = np.tile(np.arange(156, 256), (100, 1))
    values = scale_samples(ramp, "f4")
    values[:4, :4] = nodata
    assert compute_error(encode_tiff(values), ramp[..., None]).max() <= 4


def test_signed_data_that_reaches_a_sentinel_keeps_its_range():
    ramp = np.tile(np.arange(256), (8, 1))
    content = encode_tiff((ramp * 257 - 32768).astype(np.int16))
    assert compute_error(content, ramp[..., None]).max() == 0


@pytest.mark.parametrize("orientation", PIXELS_BY_ORIENTATION)
def test_orientation_is_applied_to_planar_data(orientation):
    values = PIXELS_BY_ORIENTATION[orientation] * np.uint16(257)
    content = encode_bands(values, "separate", extratags=[(274, "H", 1, orientation)])
    assert compute_error(content, RGB).max() == 0


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_min_is_white_is_inverted(dtype):
    content = encode_tiff(scale_samples(255 - GREY, dtype), photometric="miniswhite")
    assert compute_error(content, GREY_AS_RGB).max() <= 1


def test_16_bit_palette_is_applied():
    colormap = np.zeros((3, 65_536), np.uint16)
    colormap[0, 1000:1256] = np.arange(256) * 257
    content = encode_tiff(GREY + np.uint16(1000), photometric="palette", colormap=colormap)
    assert compute_error(content, GREY_AS_RGB * [1, 0, 0]).max() == 0


@pytest.mark.parametrize(("mode", "photometric"), [("CMYK", "separated"), ("LAB", "cielab")])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_16_bit_cmyk_and_lab_are_converted_to_rgb(mode, photometric, planarconfig):
    bands = np.asarray(Image.fromarray(RGB).convert(mode)) * np.uint16(256)
    assert compute_error(encode_bands(bands, planarconfig, photometric=photometric), RGB).mean() < 1


def test_omitted_tiles_are_black():
    tiles = iter([GREY[:64, :64].copy(), None])
    tifffile.imwrite(buffer := io.BytesIO(), tiles, shape=(64, 128), dtype="u1", tile=(64, 64))
    expected = np.hstack([GREY_AS_RGB[:64, :64], np.zeros((64, 64, 3))])
    assert compute_error(buffer.getvalue(), expected).max() == 0


@pytest.mark.parametrize("compression", [None, "lzw", "deflate", "packbits", "zstd"])
@pytest.mark.parametrize("values", [RGB, RGB16], ids=["8-bit", "16-bit"])
def test_missing_pixels_are_rejected(values, compression):
    content = encode_tiff(values, compression=compression, rowsperstrip=len(values))
    taller = overwrite_tags(content, ImageLength=200, RowsPerStrip=200)
    for damaged in (content[:-500], content[:40], taller):
        with pytest.raises(BadImageError, match="damaged or truncated"):
            decode_image(damaged, 224)


def test_pixel_limit_is_checked_from_the_header():
    content = overwrite_tags(encode_tiff(RGB.astype("f2")), ImageWidth=20_000, ImageLength=20_000)
    with pytest.raises(BadImageError, match="limit of 268 megapixels"):
        decode_image(content, 224)


def test_unknown_compression_is_named():
    with pytest.raises(BadImageError, match=r"unsupported TIFF variant.*compression 40000"):
        decode_image(overwrite_tags(encode_tiff(RGB), Compression=40_000), 224)


@pytest.mark.parametrize("pixels", [RGB, RGB16], ids=["8-bit", "16-bit"])
def test_unread_page_count_excludes_overviews_thumbnails_and_masks(pixels):
    page, tiled_page = (pixels, {}), (pixels, {"tile": (32, 32)})
    half_size, thumbnail = (pixels[::2, ::2], {}), (pixels[::4, ::4], {"subfiletype": 1})
    mask = GREY > 128, {"subfiletype": 4, "photometric": "mask"}
    for pages, expected_count in [
        ([page], 0),
        ([page, page, page], 2),
        ([page, half_size], 1),
        ([page, thumbnail, mask], 0),
        ([thumbnail, page], 0),
        ([tiled_page, half_size], 0),
        ([page, thumbnail, page, thumbnail], 1),
    ]:
        decoded = decode_in_subprocess(encode_pages(*pages), 224)
        assert decoded.unread_page_count == expected_count
        assert np.array_equal(decoded.pixels, RGB)


def test_unread_page_count_of_imagej_stack_with_one_directory():
    tifffile.imwrite(buffer := io.BytesIO(), np.stack([GREY] * 6), imagej=True, truncate=True)
    assert decode_in_subprocess(buffer.getvalue(), 224).unread_page_count == 5


def test_cyclic_directory_chain_terminates():
    content = bytearray(encode_tiff(RGB))
    [tag_count] = struct.unpack_from("<H", content, 8)
    struct.pack_into("<I", content, 10 + 12 * tag_count, 8)
    assert decode_in_subprocess(bytes(content), 224).unread_page_count == 0
