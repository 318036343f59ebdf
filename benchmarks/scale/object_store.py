"""Time `dense` on photos in S3 against the same on disk. Requires SeaweedFS's `weed` on PATH.

The server, and a proxy that delays each request by 20 ms, share the cores with the run.
"""

import asyncio
import os
import sys
import tarfile
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from fsspec import AbstractFileSystem

from ..reporting import Results, Row, Table
from ..support.datasets import list_images, make_scratch_directory
from ..support.measurement import measure_somvoc

TESTS_DIRECTORY = Path(__file__).parents[2] / "tests"
LATENCY_SECONDS = 0.02
SHARD_SIZE = 1000
TABLE = Table("object-store", ["seconds", "from disk", "from S3", "rate kept"])


class DelayingProxy(asyncio.Protocol):
    """One side of a proxied connection, which forwards its input after `delay_seconds`.

    The client's side is given `upstream_port` and opens the server's side, which is given the
    client's transport as `destination`.
    """

    def __init__(
        self,
        delay_seconds: float,
        destination: asyncio.Transport | None = None,
        upstream_port: int | None = None,
    ) -> None:
        self.delay_seconds = delay_seconds
        self.destination = destination
        self.upstream_port = upstream_port

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.loop = transport, asyncio.get_running_loop()
        if self.upstream_port:
            transport.pause_reading()
            self.connect_task = self.loop.create_task(self.connect_upstream())

    async def connect_upstream(self) -> None:
        self.destination, _ = await self.loop.create_connection(
            lambda: DelayingProxy(0, self.transport), "127.0.0.1", self.upstream_port
        )
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self.delay_seconds:
            self.loop.call_later(self.delay_seconds, self.destination.write, data)
        else:
            self.destination.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.destination:
            self.loop.call_later(LATENCY_SECONDS, self.destination.close)


def start_delaying_proxy(endpoint_url: str) -> str:
    """Proxy the loopback server at `endpoint_url` on a daemon thread. Return the proxy's URL."""
    loop, port = asyncio.new_event_loop(), int(endpoint_url.rsplit(":", 1)[1])
    server = loop.run_until_complete(
        loop.create_server(
            lambda: DelayingProxy(LATENCY_SECONDS, upstream_port=port), "127.0.0.1", 0
        )
    )
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def archive_photos(paths: Sequence[Path], directory: Path) -> Path:
    """Write `paths` into `directory` as tar shards of SHARD_SIZE files, and return it."""
    directory.mkdir()
    for start in range(0, len(paths), SHARD_SIZE):
        with tarfile.open(directory / f"{start:06}.tar", "w") as shard:
            for path in paths[start : start + SHARD_SIZE]:
                shard.add(path, f"{path.parent.name}/{path.name}")
    return directory


def compare_sources(
    label: str, directory: Path, filesystem: AbstractFileSystem, scratch: Path
) -> Row:
    """Upload `directory` to `filesystem`, and return the row that compares runs on both copies."""
    url = f"s3://bucket/{label}"
    filesystem.put(str(directory), url, recursive=True)
    disk_seconds, s3_seconds = (
        measure_somvoc("run", source, "-o", store, "--features=dense").seconds
        for source, store in ((directory, scratch / label), (url, scratch / f"{label} 2"))
    )
    return label, disk_seconds, s3_seconds, f"{disk_seconds / s3_seconds:.0%}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a directory with a subdirectory for each class")


def run_benchmark(arguments: Namespace) -> Results:
    sys.path.append(str(TESTS_DIRECTORY))
    from servers import serve_s3

    with make_scratch_directory() as scratch:
        sources = {
            "tar shards": archive_photos(list_images(arguments.photos), scratch / "tars"),
            "single files": arguments.photos,
        }
        (scratch / "server").mkdir()
        with serve_s3("weed", scratch / "server") as (environment, filesystem):
            proxy_url = start_delaying_proxy(environment["AWS_ENDPOINT_URL"])
            os.environ.update(environment, AWS_ENDPOINT_URL=proxy_url)
            yield TABLE.with_rows(
                compare_sources(label, directory, filesystem, scratch)
                for label, directory in sources.items()
            )
