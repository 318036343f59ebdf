"""The points of a fit, and the stored arrays that have one row for each.

A point is one distinct image. The fitted points are ordered by their cell in the neighbour index,
and the points that `add` inserted follow them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..clustering.dendrogram import Dendrogram
from ..som.model import SomModel
from .fingerprints import TableKey
from .learned_models import load_dendrogram, load_som
from .manifest import FitKeys
from .partitioned_table import PartitionedTable
from .schema import Array
from .serialisation import decode_layout_attributes
from .tables import TableStore


@dataclass(frozen=True)
class StoredPoints:
    """The embeddings before smoothing. It holds only keys, so it can be sent to workers."""

    fitted: PartitionedTable
    inserted: PartitionedTable
    layout_key: TableKey
    # None where the neighbour index has one cell.
    cell_som_key: TableKey | None


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that the workflow learned after encoding, read on first use."""

    store: TableStore
    keys: FitKeys

    @cached_property
    def points(self) -> StoredPoints:
        store, keys = self.store, self.keys
        block_sizes = decode_layout_attributes(store.read_attributes(keys.point_layout))
        inserted_sizes = tuple(store.read_shape(key, Array.POINT_ROW)[0] for key in keys.insertions)
        return StoredPoints(
            PartitionedTable(store, keys.sorted_embeddings, block_sizes),
            PartitionedTable(store, keys.insertions, inserted_sizes),
            keys.point_layout,
            keys.cell_som,
        )

    @cached_property
    def point_rows(self) -> np.ndarray:
        """The file table's row of each point."""
        keys = self.keys.point_layout, *self.keys.insertions
        return np.concatenate([self.store.read_array(key, Array.POINT_ROW) for key in keys])

    @property
    def embeddings(self) -> PartitionedTable:
        return self.points.fitted.concatenate(self.points.inserted)

    @property
    def neighbours(self) -> PartitionedTable:
        return self.points.fitted.replace_keys(self.keys.neighbours).concatenate(
            self.points.inserted
        )

    @property
    def bmus(self) -> PartitionedTable:
        """The best-matching unit of each fitted point."""
        return self.points.fitted.replace_keys(self.keys.bmus)

    @cached_property
    def som(self) -> SomModel:
        return load_som(self.store, self.keys.category_som)

    @cached_property
    def som_shape(self) -> tuple[int, int]:
        row_count, column_count, _ = self.store.read_shape(
            self.keys.category_som, Array.SOM_WEIGHTS
        )
        return row_count, column_count

    @cached_property
    def dendrogram(self) -> Dendrogram:
        return load_dendrogram(self.store, self.keys.dendrogram)
