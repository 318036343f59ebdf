"""A pool of decoder subprocesses, which isolates the caller from crashes and hangs."""

import atexit
import os
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from ..errors import BadImageError, SkipCode

DECODE_TIMEOUT_SECONDS = 60
MAX_DECODER_BYTES = 8 << 30
_IDLE_TIMEOUT_SECONDS = 30
_PIPE_BYTES = 1 << 18
# A request is a header (side, timeout per file, file count), then each file's length and bytes.
REQUEST_HEADER = struct.Struct("3q")
CONTENT_LENGTH = struct.Struct("q")
# Each file's reply is a header (skip code, height, width, pixel count in the file, unread page
# count, body length), then a body: the pixels and any no-data mask, or the skip message.
REPLY_HEADER = struct.Struct("6q")
# Waking a process costs as much as decoding a small file, so small files are batched. A large
# file is sent alone, while it is still in the CPU cache.
_MAX_BATCH_FILE_COUNT = 16
_MAX_BATCH_BYTES = 2 << 20

_idle_decoders: list[subprocess.Popen] = []


class DecodedImage(NamedTuple):
    # uint8 sRGB, of shape (height, width, 3).
    pixels: np.ndarray
    # Width times height in the file, before any reduction.
    pixel_count: int
    # Pages of a TIFF other than the decoded one. Overviews, thumbnails and masks are not pages.
    unread_page_count: int = 0
    # Of shape (height, width): true where the file has no data and the pixel was filled.
    nodata_mask: np.ndarray | None = None


def decode_in_subprocess(content: bytes, side: int) -> DecodedImage:
    """Decode `content` as `decoding.decode_image` does, in a subprocess. Raises BadImageError."""
    [decoded] = decode_batch([content], side)
    if isinstance(decoded, BadImageError):
        raise decoded
    return decoded


def choose_decode_batch_size(contents: Sequence[bytes]) -> int:
    """Return how many of `contents` to pass to each call of `decode_batch`."""
    file_count = _MAX_BATCH_BYTES * len(contents) // max(1, sum(map(len, contents)))
    return min(max(1, file_count), _MAX_BATCH_FILE_COUNT)


def decode_batch(contents: Sequence[bytes], side: int) -> list[DecodedImage | BadImageError]:
    """Return the image or the error for each of `contents`, reduced as `side` allows.

    If the decoder crashes or times out, each file is decoded alone to find the cause.
    """
    # A pooled process may have exited for an unrelated reason, so a crash is retried once.
    for is_retry in (False, True):
        process = _start_decoder() if is_retry else _acquire_decoder()
        start_time = time.monotonic()
        try:
            decoded = _request_decoding(process, contents, side)
        except BrokenPipeError, struct.error, ValueError:
            _kill_decoder(process)
            if len(contents) > 1:
                return [decode_batch([content], side)[0] for content in contents]
            if (
                process.returncode == -signal.SIGALRM
                and time.monotonic() - start_time >= DECODE_TIMEOUT_SECONDS
            ):
                message = f"hangs its decoder for over {DECODE_TIMEOUT_SECONDS} s"
                return [BadImageError(SkipCode.DECODER_TIMEOUT, message)]
        else:
            _idle_decoders.append(process)
            return decoded
    return [BadImageError(SkipCode.DECODER_CRASH, "crashes its decoder")]


def _request_decoding(
    process: subprocess.Popen, contents: Sequence[bytes], side: int
) -> list[DecodedImage | BadImageError]:
    assert process.stdin and process.stdout
    process.stdin.write(REQUEST_HEADER.pack(side, DECODE_TIMEOUT_SECONDS, len(contents)))
    for content in contents:
        process.stdin.writelines([CONTENT_LENGTH.pack(len(content)), content])
    process.stdin.flush()
    return [_read_reply(process.stdout) for _ in contents]


def _read_reply(pipe: IO[bytes]) -> DecodedImage | BadImageError:
    header = REPLY_HEADER.unpack(pipe.read(REPLY_HEADER.size))
    skip_code, height, width, pixel_count, unread_page_count, body_length = header
    body = pipe.read(body_length)
    if not height:
        return BadImageError(SkipCode(skip_code), body.decode())
    values, sample_count = np.frombuffer(body, np.uint8), height * width * 3
    pixels = values[:sample_count].reshape(height, width, 3)
    mask = values[sample_count:].reshape(height, width) > 0 if body_length > sample_count else None
    return DecodedImage(pixels, pixel_count, unread_page_count, mask)


@atexit.register
def stop_decoders() -> None:
    """Kill every idle decoder process."""
    with suppress(IndexError):
        while True:
            _kill_decoder(_idle_decoders.pop())


def _acquire_decoder() -> subprocess.Popen:
    try:
        return _idle_decoders.pop()
    except IndexError:
        return _start_decoder()


def _start_decoder() -> subprocess.Popen:
    arguments = (
        "-P",
        "-m",
        f"{__package__}.decoder_process",
        str(_IDLE_TIMEOUT_SECONDS),
        str(MAX_DECODER_BYTES),
    )
    return subprocess.Popen(
        [sys.executable, *arguments],
        bufsize=_PIPE_BYTES,
        pipesize=_PIPE_BYTES,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
    )


def _kill_decoder(process: subprocess.Popen) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:
        pass
