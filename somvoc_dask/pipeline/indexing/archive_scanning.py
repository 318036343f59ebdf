"""Listing archives: from the stored file table if they are unchanged, and otherwise by reading."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ...diagnostics.events import Stage
from ...execution.executor import TaskExecutor, TaskSpec, WorkerRequirements
from ...io.archives import NO_ARCHIVE_OFFSET, ArchiveContents, split_archive_path
from ...io.directory_listing import FileMetadata
from ...io.paths import is_url, unescape_path
from ...io.source_listing import compute_version_tag, scan_archive, scan_archives_locally
from ...storage.records import ArchiveRecord
from ...storage.stored_files import StoredFiles

# Less than this is listed before a cluster would have started.
_MIN_BYTES_FOR_WORKERS = 64 << 20
_TYPICAL_IMAGE_BYTES = 20_000
_ROW_BATCH_SIZE = 65_536


@dataclass
class CachingArchiveScanner:
    """An `ArchiveScanner` that reads only changed archives, and records all in `records`."""

    executor: TaskExecutor
    previous: StoredFiles | None
    seconds_per_image: float
    records: dict[str, ArchiveRecord] = field(default_factory=dict)

    def __call__(self, archives: dict[str, FileMetadata]) -> list[ArchiveContents]:
        change_times = {
            p: 0 if is_url(p) else os.stat(unescape_path(p)).st_ctime_ns for p in archives
        }
        contents = {}
        if previous := self.previous:
            contents = {
                path: stored
                for path, stored in _read_stored_contents(previous, archives).items()
                if previous.attributes.archives[path].change_time == change_times[path]
            }
        changed = {path: metadata for path, metadata in archives.items() if path not in contents}
        contents |= zip(changed, self._scan_archives(changed), strict=True)
        for path, (images, ignored_count, error_message) in contents.items():
            version_tag = compute_version_tag(archives[path])
            self.records[path] = ArchiveRecord(
                version_tag, len(images), ignored_count, error_message, change_times[path]
            )
        return [contents[path] for path in archives]

    def _scan_archives(self, archives: dict[str, FileMetadata]) -> list[ArchiveContents]:
        byte_count = sum(size for size, *_ in archives.values())
        if len(archives) < 2 or byte_count < _MIN_BYTES_FOR_WORKERS:
            return scan_archives_locally(archives)
        image_count = byte_count // _TYPICAL_IMAGE_BYTES
        self.executor.cluster.set_expected_work(image_count, image_count * self.seconds_per_image)
        tasks, requirements = list(map(TaskSpec, archives)), WorkerRequirements(tuple(archives))
        return self.executor.map_tasks(Stage.INDEX, scan_archive, tasks, "archives", requirements)


def list_archives_without_reading(
    previous: StoredFiles, archives: dict[str, FileMetadata]
) -> list[ArchiveContents]:
    """Return the stored members of each archive, or one placeholder for a changed archive."""
    stored, placeholder = _read_stored_contents(previous, archives), ArchiveContents([("", 0, 0)])
    return [stored.get(path, placeholder) for path in archives]


def _read_stored_contents(
    files: StoredFiles, archives: dict[str, FileMetadata]
) -> dict[str, ArchiveContents]:
    """Return the contents of those of `archives` whose size and time are unchanged."""
    members = defaultdict(list)
    rows = np.flatnonzero(files.table.is_live & (files.table.offsets != NO_ARCHIVE_OFFSET))
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        for file in files.get_files(rows[start : start + _ROW_BATCH_SIZE]):
            archive, member_name = split_archive_path(file.path)
            members[archive, file.version_tag].append((member_name, file.size, file.offset))
    return {
        path: ArchiveContents(
            members[path, record.version_tag], record.ignored_count, record.error_message
        )
        for path, record in files.attributes.archives.items()
        if path in archives
        and record.version_tag == compute_version_tag(archives[path])
        and record.image_count == len(members[path, record.version_tag])
    }
