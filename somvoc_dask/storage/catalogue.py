"""Which rows of the file table are images, their identities, and where their features are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..numerics.lookup import make_index_finder
from .fingerprints import TableKey
from .manifest import FeatureKeys, Manifest
from .partitioned_table import PartitionedTable
from .records import ReadOutcomes
from .schema import Array
from .serialisation import decode_read_outcomes
from .stored_files import StoredFiles, load_files
from .tables import TableStore


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Each array has one entry for each row of `files`, unless it lists rows."""

    store: TableStore
    files: StoredFiles
    keys: FeatureKeys
    aliases_key: TableKey | None

    @cached_property
    def outcomes(self) -> ReadOutcomes:
        return decode_read_outcomes(self.store.read_table(self.keys.catalogue))

    @cached_property
    def file_digests(self) -> np.ndarray:
        """The digest of the present bytes of each row's file."""
        revised = self.files.table.revised_digests
        return np.where(revised.any(axis=1, keepdims=True), revised, self.outcomes.digests)

    @cached_property
    def aliases(self) -> np.ndarray:
        """Pairs of a file's digest and the identity of the image that it holds."""
        if not self.aliases_key:
            return np.empty((0, 2, 2), np.uint64)
        return self.store.read_array(self.aliases_key, Array.ALIAS)

    @cached_property
    def identities(self) -> np.ndarray:
        """The digest that each row's file had before any change of its metadata."""
        identities = self.file_digests.copy()
        alias_indices = make_index_finder(self.aliases[:, 0, 0])(identities[:, 0])
        identities[alias_indices >= 0] = self.aliases[alias_indices[alias_indices >= 0], 1]
        return identities

    @cached_property
    def image_rows(self) -> np.ndarray:
        """The rows that get a category."""
        return np.flatnonzero(self.files.table.is_live & self.outcomes.is_image)

    @cached_property
    def skipped_rows(self) -> np.ndarray:
        return np.flatnonzero(self.files.table.is_live & ~self.outcomes.is_image)

    @cached_property
    def features(self) -> PartitionedTable:
        """The encoded images, one block for each shard. Skipped files have no entry."""
        table = self.files.table
        is_image = self.outcomes.is_image[table.shard_rows]
        sizes = tuple(int(is_image[span].sum()) for span in table.shard_spans)
        return PartitionedTable(self.store, self.keys.encoding, sizes)

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """Each row's position in `features`, or -1."""
        shard_rows = self.files.table.shard_rows
        encoded_rows = shard_rows[self.outcomes.is_image[shard_rows]]
        indices = np.full(len(self.files.table), -1)
        indices[encoded_rows] = np.arange(len(encoded_rows))
        return indices

    @cached_property
    def representatives(self) -> np.ndarray:
        """For each image's row, the one row that represents all with its identity; else -1."""
        rows = self.image_rows
        rows = rows[np.lexsort((self.feature_indices[rows], *self.identities[rows].T))]
        identities = self.identities[rows]
        is_first = np.append(True, (identities[1:] != identities[:-1]).any(axis=1))
        representatives = np.full(len(self.files.table), -1)
        representatives[rows] = rows[is_first][np.cumsum(is_first) - 1]
        return representatives

    @cached_property
    def distinct_rows(self) -> np.ndarray:
        """One row for each identity, in the order of `features`."""
        rows = self.image_rows[self.representatives[self.image_rows] == self.image_rows]
        return rows[np.argsort(self.feature_indices[rows])]

    def make_identity_finder(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from the first halves of digests to indices into `rows`, or -1."""
        find_identities = make_index_finder(self.identities[rows, 0])
        find_aliases = make_index_finder(self.aliases[:, 0, 0])

        def find_digests(digests: np.ndarray) -> np.ndarray:
            indices, alias_indices = find_identities(digests), find_aliases(digests)
            is_alias = (indices < 0) & (alias_indices >= 0)
            indices[is_alias] = find_identities(self.aliases[alias_indices[is_alias], 1, 0])
            return indices

        return find_digests

    def get_skip_reasons(self) -> dict[str, str]:
        """Return why each file or directory was left out, by its path."""
        paths = self.files.format_paths(self.skipped_rows)
        reasons = self.outcomes.skip_reasons[self.skipped_rows].tolist()
        return {**dict(zip(paths, reasons, strict=True)), **self.files.attributes.unreachable}


def load_catalogue(store: TableStore, manifest: Manifest) -> Catalogue:
    inputs = manifest.inputs
    files = load_files(store, inputs.sources, inputs.file_table_key)
    return Catalogue(store, files, manifest.features, inputs.user_tables.aliases)
