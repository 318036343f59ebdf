"""Real S3 and HTTP servers on loopback."""

import io
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from json import dumps
from pathlib import Path

import s3fs

S3_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "somvoc-test-key",
    "AWS_SECRET_ACCESS_KEY": "somvoc-test-secret",
}


def find_free_ports(count):
    """Return `count` distinct unused loopback ports."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def serve_s3(executable, data_directory):
    """Start SeaweedFS with one bucket, `bucket`; yield its environment and an S3 file system."""
    port_options = [
        f"{service}.port{suffix}"
        for service in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = find_free_ports(len(port_options))
    credentials = [dict(zip(("accessKey", "secretKey"), S3_CREDENTIALS.values(), strict=True))]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (data_directory / "s3.json").write_text(dumps({"identities": [identity]}))
    command = [executable, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-ip=127.0.0.1"]
    command += ["-ip.bind=127.0.0.1", "-volume.max=0", "-master.volumeSizeLimitMB=256"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-{option}={port}" for option, port in zip(port_options, ports, strict=True)]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with (data_directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=data_directory, stdout=log, stderr=log)
    try:
        filesystem = s3fs.S3FileSystem(
            False, endpoint, *S3_CREDENTIALS.values(), client_kwargs={"region_name": "us-east-1"}
        )
        for _ in range(120):
            try:
                filesystem.call_s3("create_bucket", Bucket="bucket")
                break
            except Exception:
                assert server.poll() is None, (data_directory / "log").read_text()
                time.sleep(0.5)
        filesystem.pipe_file("bucket/ready", b"yes")
        environment = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        yield S3_CREDENTIALS | environment | {"AWS_ENDPOINT_URL": endpoint}, filesystem
    finally:
        server.kill()
        server.wait()


class FaultInjectingHandler(SimpleHTTPRequestHandler):
    """Serves a directory with Range support, after applying the server's `get_fault`."""

    def send_head(self):
        fault = self.server.get_fault(self)
        if fault == "timeout":
            self.server.stopping.wait(5)
        if fault in ("timeout", "reset"):
            return None
        if fault:
            return self.send_error(fault)
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (byte_range and self.server.supports_ranges):
            return super().send_head()
        content = Path(self.translate_path(self.path)).read_bytes()
        start, stop = int(byte_range[1]), min(int(byte_range[2]) + 1, len(content))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        return io.BytesIO(content[start:stop])

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http(directory):
    """Yield a server whose `get_fault(request)` gives a status, "reset", "timeout" or None."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    handler = partial(FaultInjectingHandler, directory=directory)
    with Server(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.get_fault, server.supports_ranges = lambda request: None, True
        server.stopping = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
