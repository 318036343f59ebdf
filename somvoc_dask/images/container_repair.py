"""Repair of JPEG and PNG files that have all their pixels but a damaged container."""

import io
import random
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from PIL import Image, PngImagePlugin

from .signatures import JPEG_SIGNATURE, PNG_END_CHUNK, PNG_SIGNATURE

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
_COEFFICIENT_COUNT = 64
# Any marker but a stuffed zero, a fill byte or a restart marker.
_MARKER = re.compile(rb"\xff[^\0\xff\xd0-\xd7]")
# Random bits can decode as "no more coefficients", which changes no pixel, so several are tried.
_FILLER_COUNT = 4

# The length, type and CRC fields.
_CHUNK_OVERHEAD = 12
_PNG_CRITICAL_CHUNKS = b"IHDR", b"PLTE", b"IDAT"
_PNG_RENDERING_CHUNKS = b"tRNS", b"eXIf", b"iCCP"


def repair_container(content: bytes) -> bytes | None:
    """Return `content` with a valid container, or None if there is no such repair.

    A repair never supplies pixels: a file that lacks some gives None or still fails to decode.
    """
    if content.startswith(JPEG_SIGNATURE):
        # A damaged segment or scan can fail in the parser or in Pillow.
        with suppress(IndexError, OSError, ValueError):
            return _repair_jpeg(content)
    return repair_png(content) if content.startswith(PNG_SIGNATURE) else None


def repair_png(content: bytes) -> bytes:
    """Return the critical chunks of `content`, the valid ones that affect rendering, and IEND."""
    chunks = [PNG_SIGNATURE]
    for chunk in _iterate_chunks(content):
        if chunk[4:8] in _PNG_CRITICAL_CHUNKS:
            chunks.append(chunk)
            if len(chunk) < _CHUNK_OVERHEAD + int.from_bytes(chunk[:4]):
                # An appended IEND would be read as the rest of this chunk.
                return b"".join(chunks)
        elif chunk[4:8] in _PNG_RENDERING_CHUNKS and _is_valid_chunk(chunk):
            chunks.append(chunk)
    return b"".join([*chunks, PNG_END_CHUNK])


def has_damaged_png_chunk(content: bytes) -> bool:
    """Return whether `content` does not end with IEND, or has an invalid chunk other than IDAT."""
    return not content.endswith(PNG_END_CHUNK) or not all(
        chunk[4:8] == b"IDAT" or _is_valid_chunk(chunk) for chunk in _iterate_chunks(content)
    )


def _iterate_chunks(content: bytes) -> Iterator[bytes]:
    """Yield each chunk before IEND, with its length, type and CRC fields."""
    offset = len(PNG_SIGNATURE)
    while offset < len(content) and content[offset + 4 : offset + 8] != b"IEND":
        end = offset + _CHUNK_OVERHEAD + int.from_bytes(content[offset : offset + 4])
        yield content[offset:end]
        offset = end


def _is_valid_chunk(chunk: bytes) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if chunk[4:8] != b"iCCP":
        return True
    # Pillow rejects the file for an unknown compression method or an oversized profile.
    _, _, payload = chunk[8:-4].partition(b"\0")
    decompressor = zlib.decompressobj()
    with suppress(zlib.error):
        decompressor.decompress(payload[1:], PngImagePlugin.MAX_TEXT_CHUNK)
    return payload[:1] == b"\0" and decompressor.eof


def _repair_jpeg(content: bytes) -> bytes | None:
    scan_end = _find_final_scan_end(content)
    if scan_end is None:
        return None
    scans = content[:scan_end].rstrip(b"\xff")
    # libjpeg pads a short scan without an error. A scan is complete if the decoder ignores
    # whatever follows it, that is, if appended filler changes no pixel.
    expected_checksum = _compute_pixel_checksum(scans + _END_OF_IMAGE)
    for seed in range(_FILLER_COUNT):
        if _compute_pixel_checksum(scans + _make_filler(seed) + _END_OF_IMAGE) != expected_checksum:
            return None
    return scans + _END_OF_IMAGE


def _find_final_scan_end(content: bytes) -> int | None:
    """Return the end offset of the scan that completes the frame, or None if it is missing."""
    pending_coefficients: set[tuple[int, int]] = set()
    is_progressive, offset = False, 2
    while match := _MARKER.search(content, offset):
        marker, start = match[0][1], match.end()
        if match[0] == _END_OF_IMAGE:
            break
        offset = start + int.from_bytes(content[start : start + 2])
        segment = content[start + 2 : offset]
        if marker in _SEQUENTIAL_FRAMES + _PROGRESSIVE_FRAMES:
            is_progressive = marker in _PROGRESSIVE_FRAMES
            pending_coefficients = set(product(segment[6::3], range(_COEFFICIENT_COUNT)))
        elif marker == _START_OF_SCAN and pending_coefficients and offset < len(content):
            first, last, approximation = (
                segment[-3:] if is_progressive else (0, _COEFFICIENT_COUNT - 1, 0)
            )
            # The low four bits are the lowest bit of the coefficients that this scan supplies.
            if approximation & 0x0F == 0:
                pending_coefficients -= set(product(segment[1:-3:2], range(first, last + 1)))
            if not pending_coefficients:
                next_marker = _MARKER.search(content, offset)
                return next_marker.start() if next_marker else len(content)
    return None


def _make_filler(seed: int) -> bytes:
    """Return random scan data with each restart marker, for a scan cut between two intervals."""
    generator = random.Random(seed)
    # libjpeg stops at a marker that is just ahead of the expected one, so the first one varies.
    markers = [0xD0 + (2 * seed + index) % 8 for index in range(8)]
    return b"".join(
        generator.randbytes(64).replace(b"\xff", b"\xff\0") + bytes([0xFF, marker])
        for marker in markers
    )


def _compute_pixel_checksum(content: bytes) -> int:
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        return zlib.crc32(image.tobytes())
