"""The contents of stored tables, as typed values. `serialisation` maps them to stored names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ..errors import SkipCode
from ..io.file_reading import FileReference
from ..io.paths import get_source_prefix


@dataclass(eq=False)
class FileTable:
    """The listed files, one per row, and their division into shards. Rows are only appended."""

    source_indices: np.ndarray
    names: np.ndarray
    sizes: np.ndarray
    version_tags: np.ndarray
    offsets: np.ndarray
    change_times: np.ndarray
    is_live: np.ndarray
    # The digest of a file whose metadata alone has changed since extraction; otherwise zeros.
    revised_digests: np.ndarray
    # The rows of all shards, concatenated.
    shard_rows: np.ndarray
    shard_sizes: np.ndarray
    shard_tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.is_live)

    @property
    def shard_spans(self) -> list[slice]:
        """Each shard's range in `shard_rows`."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *self.shard_sizes]).tolist())]

    def get_paths(self, sources: Sequence[str], rows: np.ndarray) -> list[str]:
        return _join_paths(sources, self.source_indices[rows], self.names[rows])

    def get_files(self, sources: Sequence[str], rows: np.ndarray) -> list[FileReference]:
        columns = self.source_indices, self.names, self.sizes, self.version_tags, self.offsets
        return build_file_references(sources, *(column[rows] for column in columns))


def build_file_references(
    sources: Sequence[str], source_indices: np.ndarray, names: np.ndarray, *metadata: np.ndarray
) -> list[FileReference]:
    """`metadata` holds the sizes, the version tags and the archive offsets."""
    paths = _join_paths(sources, source_indices, names)
    return list(map(FileReference, paths, *(column.tolist() for column in metadata), strict=True))


def _join_paths(sources: Sequence[str], source_indices: np.ndarray, names: np.ndarray) -> list[str]:
    used_indices, first_rows = np.unique(source_indices, return_index=True)
    examples = zip(used_indices.tolist(), names[first_rows].tolist(), strict=True)
    prefixes = {index: get_source_prefix(sources[index], name) for index, name in examples}
    pairs = zip(source_indices.tolist(), names.tolist(), strict=True)
    return [prefixes[index] + name for index, name in pairs]


class ArchiveRecord(NamedTuple):
    """What is needed to list an unchanged archive from the file table."""

    version_tag: int
    image_count: int
    ignored_count: int
    error_message: str
    # None if the record predates the present rules for listing members.
    change_time: int | None = None


@dataclass(frozen=True)
class CodebookSample:
    # The sample fills this many of the first shards.
    shard_count: int = 0
    # The number of files that it was drawn from.
    population_size: int = 0
    # Stays the same when deletions reduce the sample. None if the store did not record it.
    identifier: str | None = None


@dataclass(frozen=True)
class VectorSource:
    # The file that names the vectors' images, if there is one.
    path_list: str | None
    # Changes with the file of vectors and with `path_list`.
    version_tag: str


@dataclass(frozen=True)
class FileTableAttributes:
    # The fingerprint of all that an image's features depend on, besides its file.
    feature_basis: str
    sample: CodebookSample = CodebookSample()
    decoder_version: int = 1
    ignored_count: int = 0
    # The reason for each path that could not be listed or followed.
    unreachable: Mapping[str, str] = field(default_factory=dict)
    archives: Mapping[str, ArchiveRecord] = field(default_factory=dict)
    vector_source: VectorSource | None = None


@dataclass(frozen=True, eq=False)
class ReadOutcomes:
    """What reading each of some files gave, apart from features."""

    digests: np.ndarray
    skip_codes: np.ndarray
    skip_reasons: np.ndarray
    pixel_counts: np.ndarray
    # 0 where the store predates checksums.
    pixel_checksums: np.ndarray
    unread_page_counts: np.ndarray
    is_featureless: np.ndarray

    @property
    def is_image(self) -> np.ndarray:
        return self.skip_codes == SkipCode.NONE


@dataclass(frozen=True, eq=False)
class ResultColumns:
    """One value for each image, or for each point."""

    rows: np.ndarray
    bmus: np.ndarray
    bmu_similarities: np.ndarray
    unedited_categories: np.ndarray
    categories: np.ndarray
    centralities: np.ndarray
    confidences: np.ndarray
    typicalities: np.ndarray
    is_outlier: np.ndarray

    def take_rows(self, indices: np.ndarray) -> Self:
        return type(self)(*(getattr(self, column.name)[indices] for column in fields(self)))


@dataclass(frozen=True)
class Cut:
    """How the unedited categories were obtained from the dendrogram."""

    fingerprint: str
    # Changes when the categories are numbered from 0 again.
    numbering: str
    # The best coarser and finer category counts.
    coarser_count: int | None
    finer_count: int | None
    # The number of edits that were made before this cut.
    inherited_edit_count: int
    # The version of the method that made the dendrogram.
    method_version: int
    # The share of points that were added or removed since the categories were last a plain cut.
    drift: float = 0.0
    # An image with a higher outlier score is an outlier. None until it is computed.
    outlier_threshold: float | None = None


@dataclass(frozen=True)
class ResultAttributes:
    cut: Cut
    names: Mapping[int, str]
    next_number: int
    # The category number that each edit step created, which it takes again on every replay.
    reserved_numbers: Mapping[str, int]
    # The descriptions of the edit steps that could not be applied to this cut.
    unapplied_edits: Sequence[str]
    # The edits in effect, from which a lost root is recovered.
    edit_keys: Sequence[str]


@dataclass(frozen=True)
class ReportRecord:
    """Which steps of a report's page an edit applied."""

    page_id: str
    revision: int
    # By step id: the number of the category that the step created, or None.
    created_numbers: dict[str, int | None]


@dataclass(frozen=True)
class StepRecord:
    kind: str
    name: str
    description: str
    group_sizes: Sequence[int]


@dataclass(frozen=True)
class EditAttributes:
    steps: Sequence[StepRecord]
    # The length of the file table, and the time, at the edit. None if the store lacks them.
    row_count: int | None
    creation_time: float | None
    report: ReportRecord | None
