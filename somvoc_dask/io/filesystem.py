"""File access through fsspec. Credentials come from the environment and are never forwarded."""

import io
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any, cast

import fsspec
from fsspec.asyn import sync
from fsspec.spec import AbstractBufferedFile

from ..errors import SomvocError, require_extra
from .paths import is_url, unescape_path

# A larger batch of S3 reads uses presigned URLs.
_MAX_S3_CLIENT_BATCH_SIZE = 8
RETRY_DELAYS_SECONDS = 0.1, 0.2, 0.4, 0.8, 1.6, 3.2
_MAX_RETRY_AFTER_SECONDS = 60
# The largest archive that is held in memory because its server ignores Range headers.
_MAX_BUFFERED_BYTES = 256 << 20
# Definitive responses from the server. Any other error may be transient.
NON_RETRYABLE_ERRORS = FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError

# A URL, a start offset and an end offset. Both offsets are None for a whole file.
type ByteRange = tuple[str, int | None, int | None]


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def get_filesystem(url: str) -> fsspec.AbstractFileSystem:
    """Return the fsspec file system for `url`, or raise SomvocError if it is unavailable."""
    if is_http(url):
        require_extra("aiohttp", "HTTP", "http")
        from .http_filesystem import StrictHttpFileSystem

        return StrictHttpFileSystem()
    protocol = url.split("://")[0]
    options: dict[str, Any] = {}
    if protocol == "s3":
        require_extra("s3fs", "S3", "s3")
        # With more concurrency, s3fs requests each file's size before it reads it.
        config = {"max_pool_connections": 64, "signature_version": "s3v4"}
        options = {"config_kwargs": config, "max_concurrency": 1}
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False, **options)
    except (ImportError, TypeError, ValueError) as error:
        raise SomvocError(f"cannot open {url}: {error}") from None


def call_with_retries[T](function: Callable[[], T], resource_name: str) -> T:
    """Return `function()`, retrying after each of RETRY_DELAYS_SECONDS.

    NON_RETRYABLE_ERRORS propagate at once. A persistent failure says nothing about the file
    itself, so it stops the run with a SomvocError that names `resource_name`.
    """
    for delay in (*RETRY_DELAYS_SECONDS, None):
        try:
            return function()
        except (*NON_RETRYABLE_ERRORS, SomvocError):
            raise
        # Each file system raises its own exception types.
        except Exception as error:
            if delay is None or "Credentials" in type(error).__name__:
                status = getattr(error, "status", None)
                cause = f"HTTP {status}" if status else type(error).__name__
                raise SomvocError(
                    f"cannot reach {resource_name} ({cause}); check the network and the "
                    "credentials, then rerun the same command"
                ) from None
            time.sleep(max(delay, _get_retry_after_seconds(error)))
    raise AssertionError


def _get_retry_after_seconds(error: Exception) -> int:
    value = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(int(value), _MAX_RETRY_AFTER_SECONDS) if value.isdecimal() else 0


def fetch_ranges(ranges: list[ByteRange]) -> list[bytes | Exception]:
    """Return the bytes, or the non-retryable error, of each of `ranges` (all of one protocol)."""
    filesystem = get_filesystem(ranges[0][0])
    urls, starts, ends = map(list, zip(*ranges, strict=True))
    reader = filesystem
    if urls[0].startswith("s3://") and len(urls) > _MAX_S3_CLIENT_BATCH_SIZE:
        # A request for a presigned URL takes a quarter of the CPU time of an S3 client's.
        reader = fsspec.filesystem("http", encoded=True, client_kwargs={"trust_env": True})
        urls = call_with_retries(
            partial(sync, filesystem.loop, _presign_urls, filesystem, urls), urls[0]
        )
    contents = reader.cat_ranges(urls, starts, ends, on_error="return")
    for index, content in enumerate(contents):
        if not isinstance(content, bytes):
            url, start, end = ranges[index]
            try:
                contents[index] = call_with_retries(
                    partial(filesystem.cat_file, url, start=start, end=end), url
                )
            except NON_RETRYABLE_ERRORS as error:
                contents[index] = error
    return contents


async def _presign_urls(filesystem: Any, urls: list[str]) -> list[str]:
    return [await filesystem._url(url) for url in urls]


class _RetryingFile(AbstractBufferedFile):
    """Retries each block, since zipfile would report a network error as a damaged archive."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        if start >= (end := min(end, self.size)):
            return b""
        return call_with_retries(
            partial(self.fs.cat_file, self.path, start=start, end=end), self.path
        )


def open_seekable(path: str, block_size: int) -> IO[bytes]:
    """Open `path` for random access. Network failures are retried, then raise SomvocError."""
    if not is_url(path):
        return open(unescape_path(path), "rb")
    filesystem = get_filesystem(path)
    size = call_with_retries(partial(filesystem.info, path), path)["size"]
    if size and (
        not is_http(path) or call_with_retries(partial(filesystem.supports_ranges, path), path)
    ):
        return cast(IO[bytes], _RetryingFile(filesystem, path, block_size=block_size, size=size))
    if size and size > _MAX_BUFFERED_BYTES:
        raise SomvocError(
            f"{path} is over {_MAX_BUFFERED_BYTES >> 20} MiB and its server ignores Range "
            "requests; download it first"
        )
    return io.BytesIO(call_with_retries(partial(filesystem.cat_file, path), path))


def map_concurrently[T](
    function: Callable[..., T], *arguments: Iterable, thread_count: int = 32
) -> list[T]:
    """Return `list(map(function, *arguments))`, using threads for an I/O-bound `function`."""
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, *arguments))
