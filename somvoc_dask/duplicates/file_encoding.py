"""Parsing of a file's codec and quantisation table from its header."""

import io
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from PIL import ExifTags, JpegImagePlugin


class Codec(IntEnum):
    """In ascending order of the likelihood that a file is the source of its copies."""

    PALETTE = 0
    WEBP = 1
    JPEG = 2
    HEIF = 3
    LOSSLESS = 4


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    # A JPEG's 8 x 8 luma quantisation steps, for the upright image.
    quantisation: np.ndarray | None = None

    @property
    def mean_step(self) -> float:
        return 0 if self.quantisation is None else float(self.quantisation.mean())


def read_encoding(content: bytes) -> Encoding:
    if content.startswith(b"\xff\xd8"):
        return Encoding(Codec.JPEG, _read_quantisation(content))
    if content[4:8] == b"ftyp":
        return Encoding(Codec.HEIF)
    if content[8:12] == b"WEBP" and _is_lossy_webp(content):
        return Encoding(Codec.WEBP)
    # Byte 25 of a PNG is its colour type.
    if content.startswith(b"GIF8") or (content.startswith(b"\x89PNG") and content[25] == 3):
        return Encoding(Codec.PALETTE)
    return Encoding(Codec.LOSSLESS)


def _read_quantisation(content: bytes) -> np.ndarray | None:
    # The header parser is pure Python, and raises many types of error on damaged metadata.
    with suppress(Exception):
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        steps = np.maximum(np.reshape(image.quantization[0], (8, 8)), 1)
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return steps.T if is_transposed else steps
    return None


def _is_lossy_webp(content: bytes) -> bool:
    offset = 12
    while (chunk_type := content[offset : offset + 4]) not in (b"VP8 ", b"VP8L", b""):
        chunk_size = int.from_bytes(content[offset + 4 : offset + 8], "little")
        offset += 8 + chunk_size + chunk_size % 2
    return chunk_type != b"VP8L"
