"""One sample image, and its encodings in many formats."""

import io

import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from somvoc_dask.images.generate import render_jpeg

pillow_heif.register_heif_opener()
IMAGE = Image.open(io.BytesIO(render_jpeg(1, 4))).convert("RGB").crop((0, 4, 128, 124))
RGB, GREY = np.asarray(IMAGE), np.asarray(IMAGE.convert("L"))
# The stored pixels that each EXIF orientation transforms to RGB.
PIXELS_BY_ORIENTATION = {
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def encode_image(image_format, image=IMAGE, **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_tiff(values, **options):
    photometric = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(file := io.BytesIO(), values, **{"photometric": photometric} | options)
    return file.getvalue()


def encode_high_bit_depth(suffix, values, bits):
    values = np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16)
    return cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


def encode_with_orientation(image_format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encode_image(
        image_format, Image.fromarray(PIXELS_BY_ORIENTATION[orientation]), exif=exif.tobytes()
    )


SECOND_FRAME_OPTIONS = {"save_all": True, "append_images": [Image.new("RGB", IMAGE.size)]}
COLOUR_FILES = {
    **{
        image_format: encode_image(image_format)
        for image_format in "JPEG PNG WEBP AVIF TIFF GIF BMP PPM JPEG2000 HEIF QOI PCX TGA".split()  # noqa: SIM905
    },
    **{
        f"animated {image_format}": encode_image(image_format, **SECOND_FRAME_OPTIONS)
        for image_format in ("GIF", "PNG", "WEBP", "TIFF", "MPO")
    },
    **{
        f"{image_format} oriented {orientation}": encode_with_orientation(image_format, orientation)
        for image_format in ("JPEG", "PNG", "TIFF")
        for orientation in PIXELS_BY_ORIENTATION
    },
    **{
        f"{image_format} oriented": encode_with_orientation(image_format, 6)
        for image_format in ("WEBP", "AVIF", "HEIF")
    },
    **{
        f"{bits} bits {suffix}": encode_high_bit_depth(suffix, RGB, bits)
        for suffix in (".png", ".tif", ".ppm")
        for bits in (12, 16)
    },
    "16 bits oriented": encode_tiff(
        PIXELS_BY_ORIENTATION[6] * np.uint16(257), extratags=[(274, "H", 1, 6)]
    ),
    "progressive": encode_image("JPEG", progressive=True),
    "CMYK JPEG": encode_image("JPEG", IMAGE.convert("CMYK")),
    "CMYK TIFF": encode_image("TIFF", IMAGE.convert("CMYK")),
    "Lab": encode_image("TIFF", IMAGE.convert("LAB")),
    "palette": encode_image("PNG", IMAGE.quantize()),
    "opaque": encode_image("PNG", IMAGE.convert("RGBA")),
    "float": encode_tiff(RGB / np.float32(255)),
    "planes": encode_tiff(np.moveaxis(RGB, 2, 0), planarconfig="separate"),
    "BigTIFF": encode_tiff(RGB, bigtiff=True),
    "PAM": b"P7\nWIDTH 128\nHEIGHT 120\nDEPTH 3\nMAXVAL 255\nTUPLTYPE RGB\nENDHDR\n"
    + RGB.tobytes(),
    "damaged EXIF": encode_image("JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01"),
}
GREY_FILES = {
    **{
        f"grey {image_format}": encode_image(image_format, IMAGE.convert("L"))
        for image_format in ("JPEG", "PNG", "PPM")
    },
    **{
        f"grey {bits} bits {suffix}": encode_high_bit_depth(suffix, GREY, bits)
        for suffix in (".png", ".tif", ".pgm")
        for bits in (12, 16)
    },
    "grey float": encode_tiff(GREY / np.float32(255)),
    "grey float past one": encode_tiff(GREY / np.float32(GREY.max() / 1.05)),
    "grey double": encode_tiff(GREY / 255),
    "grey big-endian": encode_tiff(GREY * np.uint16(257), byteorder=">"),
    "grey inverted": encode_tiff(255 - GREY, photometric="miniswhite"),
}
