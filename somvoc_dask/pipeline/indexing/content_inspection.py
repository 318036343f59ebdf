"""The compare stage: read files again, to tell whether they still hold the stored images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...diagnostics.events import Stage
from ...errors import BadImageError
from ...execution.executor import TaskExecutor, TaskSpec, WorkerRequirements
from ...features.extractor import estimate_decoding_seconds
from ...images.decoder_pool import decode_in_subprocess
from ...images.decoder_version import may_decode_differently
from ...images.resizing import encode_thumbnail
from ...io.file_reading import FileContent, FileReference, compute_digest, iterate_file_contents
from ...storage.catalogue import Catalogue
from ...storage.partitioned_table import PartitionedTable
from ...storage.thumbnails import read_thumbnails
from ..stages.feature_extraction import compute_pixel_checksum

_FILES_PER_TASK = 256
# Less reading than this is complete before worker processes would have started.
_MAX_CLIENT_SECONDS = 4.0
_SECONDS_PER_FILE = 2e-4

type Digest = tuple[int, int]


class Inspection(NamedTuple):
    # The digest of the file's bytes; zeros if it could not be read.
    digest: Digest
    has_same_bytes: bool
    has_same_pixels: bool


class _StoredImage(NamedTuple):
    digest: Digest = 0, 0
    pixel_checksum: int = 0
    pixel_count: int = 0
    # -1 if the row holds no image.
    feature_index: int = -1


@dataclass(frozen=True)
class _BatchInspector:
    features: PartitionedTable
    input_side: int
    is_decoder_outdated: bool

    def inspect_batch(self, batch: list[tuple[FileReference, _StoredImage]]) -> list[Inspection]:
        files, images = zip(*batch, strict=True)
        return list(map(self._inspect_content, iterate_file_contents(files), images, strict=True))

    def _inspect_content(self, content: FileContent, stored: _StoredImage) -> Inspection:
        if isinstance(content, BadImageError):
            return Inspection((0, 0), False, False)
        first_half, second_half = compute_digest(content).tolist()
        digest = first_half, second_half
        has_same_bytes = digest == stored.digest
        if stored.feature_index < 0:
            return Inspection(digest, has_same_bytes, False)
        if has_same_bytes and not (self.is_decoder_outdated and may_decode_differently(content)):
            return Inspection(digest, True, True)
        return Inspection(digest, has_same_bytes, self._has_same_pixels(content, stored))

    def _has_same_pixels(self, content: bytes, stored: _StoredImage) -> bool:
        try:
            image = decode_in_subprocess(content, self.input_side)
        except BadImageError:
            return False
        if image.pixel_count != stored.pixel_count:
            return False
        if stored.pixel_checksum:
            return compute_pixel_checksum(image.pixels) == stored.pixel_checksum
        # The row predates checksums.
        [thumbnail] = read_thumbnails(self.features, np.array([stored.feature_index]), verify=False)
        return encode_thumbnail(image.pixels) == thumbnail


@dataclass(frozen=True)
class ContentInspector:
    """Compares files with the images of `catalogue`."""

    executor: TaskExecutor
    catalogue: Catalogue
    # The side that the stored pixels were decoded for.
    input_side: int
    # Whether the stored pixels come from an earlier version of the decoder.
    is_decoder_outdated: bool
    reachable_sources: tuple[str, ...]

    def inspect_files(self, files: list[FileReference], rows: Sequence[int]) -> list[Inspection]:
        """Compare each of `files` with its row. A file whose row is -1 is only hashed."""
        if not files:
            return []
        catalogue, outcomes = self.catalogue, self.catalogue.outcomes
        columns = catalogue.file_digests, outcomes.pixel_checksums, outcomes.pixel_counts
        values = (column[rows].tolist() for column in (*columns, catalogue.feature_indices))
        pairs = [
            (file, _StoredImage(tuple(digest), *image) if row >= 0 else _StoredImage())
            for file, row, digest, *image in zip(files, rows, *values, strict=True)
        ]
        inspector = _BatchInspector(catalogue.features, self.input_side, self.is_decoder_outdated)
        seconds = estimate_decoding_seconds([file.size for file in files])
        seconds += len(files) * _SECONDS_PER_FILE
        if seconds < _MAX_CLIENT_SECONDS:
            return inspector.inspect_batch(pairs)
        self.executor.cluster.set_expected_work(0, seconds)
        batches = [pairs[i : i + _FILES_PER_TASK] for i in range(0, len(pairs), _FILES_PER_TASK)]
        outputs = self.executor.map_tasks(
            Stage.COMPARE,
            inspector.inspect_batch,
            [TaskSpec(batch, len(batch)) for batch in batches],
            requirements=WorkerRequirements(self.reachable_sources),
        )
        return [inspection for batch in outputs for inspection in batch]
