"""The subprocess that `decoder_pool` starts. It exits with its parent, or on a timeout."""

import os
import resource
import signal
import sys
from contextlib import suppress

from PIL import Image

from ..errors import BadImageError, SkipCode
from .decoder_pool import CONTENT_LENGTH, REPLY_HEADER, REQUEST_HEADER
from .decoding import decode_image_with_mask
from .signatures import is_tiff
from .size_limits import MAX_PIXEL_COUNT


def serve_requests(idle_timeout_seconds: int, max_memory_bytes: int) -> None:
    """Answer requests on stdin until it closes, or until SIGALRM ends an idle or hung process."""
    # Some systems reject the limit, and a lower one may already apply.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Pillow raises at twice its setting, and OpenCV reads its limit at import time.
    Image.MAX_IMAGE_PIXELS = MAX_PIXEL_COUNT // 2
    os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(MAX_PIXEL_COUNT)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    signal.alarm(idle_timeout_seconds)
    while header := requests.read(REQUEST_HEADER.size):
        side, timeout_seconds, file_count = REQUEST_HEADER.unpack(header)
        signal.alarm(timeout_seconds)
        contents = [
            requests.read(*CONTENT_LENGTH.unpack(requests.read(CONTENT_LENGTH.size)))
            for _ in range(file_count)
        ]
        replies.write(
            b"".join(_build_reply(content, side, timeout_seconds) for content in contents)
        )
        replies.flush()
        signal.alarm(idle_timeout_seconds)


def _build_reply(content: bytes, side: int, timeout_seconds: int) -> bytes:
    signal.alarm(timeout_seconds)
    try:
        pixels, pixel_count, nodata_mask = decode_image_with_mask(content, side)
        fields = SkipCode.NONE, *pixels.shape[:2], pixel_count, _count_unread_pages(content)
        body = pixels.tobytes() + (nodata_mask.tobytes() if nodata_mask else b"")
    except BadImageError as error:
        fields = error.code, 0, 0, 0, 0
        body = str(error).encode(errors="replace")
    return REPLY_HEADER.pack(*fields, len(body)) + body


def _count_unread_pages(content: bytes) -> int:
    if not is_tiff(content):
        return 0
    # Importing tifffile would delay every decoder's first JPEG.
    from .tiff_pages import count_unread_pages

    return count_unread_pages(content)


if __name__ == "__main__":
    serve_requests(*map(int, sys.argv[1:]))
