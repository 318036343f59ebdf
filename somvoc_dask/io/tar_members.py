"""Reading the headers of a tar archive, or of several that were concatenated."""

import gzip
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

# Linux's limit on the links followed in one path.
_MAX_LINK_COUNT = 40


def read_headers(file: IO[bytes] | gzip.GzipFile) -> Iterator[tarfile.TarInfo]:
    """Yield every header in `file`. Raises EOFError or TarError at the first damage."""
    while True:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            reader: Any = archive
            while header := archive.next():
                # TarFile would otherwise cache every header.
                reader.members.clear()
                yield header
        # tarfile treats a truncated or corrupt header as the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the end-of-archive marker is missing")
        if not _skip_padding(file):
            return


def _skip_padding(file: IO[bytes] | gzip.GzipFile) -> bool:
    """Move to the next block that is not all zeros. Returns False if there is none."""
    while block := file.read(tarfile.BLOCKSIZE):
        if any(block):
            file.seek(file.tell() - len(block))
            return True
    return False


def normalise_member_path(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")


def resolve_symbolic_links(path: str, link_targets: Mapping[str, str]) -> str | None:
    """Return `path` with all links in `link_targets` followed; None if it leaves the archive."""
    resolved: list[str] = []
    pending, link_count = path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            if not resolved:
                return None
            resolved.pop()
        elif (target := link_targets.get("/".join([*resolved, part]))) is not None:
            link_count += 1
            if target.startswith("/") or link_count > _MAX_LINK_COUNT:
                return None
            pending += target.split("/")[::-1]
        elif part not in ("", "."):
            resolved.append(part)
    return "/".join(resolved)
