"""Files under one directory, on a local disk or in an object store."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tlz import partition_all

from ..io.filesystem import call_with_retries, get_filesystem, map_concurrently
from ..io.paths import Location, is_url, resolve_path, unescape_path

PARTIAL_FILE_NAME = re.compile(r"[0-9a-f]{32}\.partial")
_REMOTE_BATCH_SIZE = 8


@dataclass(frozen=True)
class StorageBackend:
    """Every `path` is relative to `location`, with "/" as its separator."""

    location: str

    @classmethod
    def from_location(cls, location: Location) -> Self:
        return cls(unescape_path(resolve_path(location)))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # Only the location is sent to workers, because a file system object holds credentials.
        return type(self), (self.location,)

    @cached_property
    def is_remote(self) -> bool:
        return is_url(self.location)

    def get_full_path(self, path: str = "") -> str:
        return f"{self.location}/{path}" if path else self.location

    def map_concurrently[T](self, function: Callable[..., T], *arguments: Iterable) -> list[T]:
        """Map an I/O-bound `function` over `arguments`, on threads if the location is remote."""
        if self.is_remote:
            return map_concurrently(function, *arguments)
        return list(map(function, *arguments, strict=True))

    def map_in_batches[T](self, function: Callable[..., T], calls: Iterable[tuple]) -> Iterator[T]:
        """Yield `function(*call)` for each of `calls`, holding only a few results at once."""
        for batch in partition_all(_REMOTE_BATCH_SIZE if self.is_remote else 1, calls):
            yield from self.map_concurrently(function, *zip(*batch, strict=True))

    def read_file(self, path: str) -> bytes:
        if self.is_remote:
            return self._call_filesystem("cat_file", path)
        return Path(self.get_full_path(path)).read_bytes()

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        if self.is_remote:
            return self._call_filesystem("cat_file", path, start=start, end=stop)
        with open(self.get_full_path(path), "rb", buffering=0) as file:
            return os.pread(file.fileno(), stop - start, start)

    def exists(self, path: str = "") -> bool:
        if self.is_remote:
            return self._call_filesystem("exists", path)
        return os.path.exists(self.get_full_path(path))

    def list_directory(self, path: str = "") -> set[str]:
        """Return the names in a directory, or an empty set if it does not exist."""
        with suppress(FileNotFoundError):
            if not self.is_remote:
                return set(os.listdir(self.get_full_path(path)))
            entries = self._call_filesystem("ls", path, detail=False)
            return {entry.rsplit("/", 1)[1] for entry in entries} - {""}
        return set()

    def write_file(self, path: str, content: bytes, durable: bool = False) -> None:
        """Replace one file atomically. A `durable` write is on the disk when this returns."""
        if self.is_remote:
            self._call_filesystem("pipe_file", path, content)
            return
        target = Path(self.get_full_path(path))
        partial_file = target.with_name(f"{uuid.uuid4().hex}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_file.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial_file.replace(target)
        except BaseException:
            partial_file.unlink(missing_ok=True)
            raise
        if durable:
            self.sync_directory(os.path.dirname(path))

    def write_files(self, contents_by_path: Mapping[str, bytes], durable: bool = False) -> None:
        self.map_concurrently(
            lambda path: self.write_file(path, contents_by_path[path], durable), contents_by_path
        )

    def create_file(self, name: str, content: bytes) -> None:
        """Write a file that must not exist yet, or raise FileExistsError."""
        if self.is_remote:
            if self.exists(name):
                raise FileExistsError(name)
            self._call_filesystem("pipe_file", name, content, mode="create")
            return
        os.makedirs(self.location, exist_ok=True)
        with open(self.get_full_path(name), "xb") as file:
            file.write(content)

    def sync_directory(self, path: str) -> None:
        """Flush a local directory's entries to the disk."""
        if self.is_remote:
            return
        descriptor = os.open(self.get_full_path(path), os.O_RDONLY)
        try:
            # Some network file systems refuse to synchronise a directory.
            with suppress(OSError):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def delete_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if self.is_remote:
                self._call_filesystem("rm_file", path)
            else:
                os.remove(self.get_full_path(path))

    def delete_directory(self, path: str) -> None:
        if self.is_remote:
            file_paths = self._call_filesystem("find", path)
            self.map_concurrently(get_filesystem(self.location).rm_file, file_paths)
        else:
            # A worker that the scheduler has removed may still be writing there.
            shutil.rmtree(self.get_full_path(path), ignore_errors=True)

    def delete_partial_files(self, path: str = "") -> None:
        """Delete the temporary files of killed writers, which may hold deleted images' data."""
        if not self.is_remote:
            for name in filter(PARTIAL_FILE_NAME.fullmatch, self.list_directory(path)):
                self.delete_file(os.path.join(path, name))

    def send_request[T](self, request: Callable[[], T]) -> T:
        """Call `request`, which accesses the remote location, and retry transient failures."""
        try:
            return call_with_retries(request, self.location)
        except PermissionError:
            raise PermissionError(f"no access to {self.location}; check the credentials") from None

    def _call_filesystem(
        self, method: str, path: str, *arguments: object, **options: object
    ) -> Any:
        function = getattr(get_filesystem(self.location), method)
        return self.send_request(lambda: function(self.get_full_path(path), *arguments, **options))
