"""One logical table whose rows are divided among several stored tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from .fingerprints import TableKey
from .schema import VARIABLES, Array
from .tables import TableStore

if TYPE_CHECKING:
    import dask.array

_TAKEN_ROWS_PER_CHUNK = 4096


@dataclass(frozen=True)
class PartitionedTable:
    """A position is a row's index in the whole table; a block is one stored table."""

    store: TableStore
    keys: tuple[TableKey, ...]
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def bounds(self) -> np.ndarray:
        """The position of each block's first row, and then the row count."""
        return np.cumsum([0, *self.sizes])

    @property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def replace_keys(self, keys: Sequence[TableKey]) -> PartitionedTable:
        """Return the table of `keys`, which is partitioned as this one is."""
        return PartitionedTable(self.store, tuple(keys), self.sizes)

    def concatenate(self, other: PartitionedTable) -> PartitionedTable:
        return PartitionedTable(self.store, self.keys + other.keys, self.sizes + other.sizes)

    def read_block(self, array: Array, block_index: int) -> np.ndarray:
        return self.store.read_array(self.keys[block_index], array)

    def read_all(self, array: Array) -> np.ndarray:
        store = self.store
        return np.concatenate(
            store.map_concurrently(lambda k: store.read_array(k, array), self.keys)
        )

    def read_row_shape(self, array: Array) -> tuple[int, ...]:
        """Return the shape of one row of `array`. An empty block does not record it."""
        return self.store.read_shape(self.keys[np.flatnonzero(self.sizes)[0]], array)[1:]

    def locate_rows(
        self, positions: np.ndarray
    ) -> Iterator[tuple[TableKey, np.ndarray, np.ndarray]]:
        """Yield each block's key, the indices of the `positions` in it, and their rows there."""
        order, bounds = np.argsort(positions, kind="stable"), self.bounds
        splits = np.searchsorted(positions[order], bounds)
        for block_index in np.flatnonzero(np.diff(splits)).tolist():
            indices = order[splits[block_index] : splits[block_index + 1]]
            yield self.keys[block_index], indices, positions[indices] - bounds[block_index]

    def iterate_rows(
        self, arrays: Sequence[Array], positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield, block by block, indices into `positions` and those rows of each of `arrays`."""
        return self.store.map_in_batches(
            lambda key, indices, rows: (indices, self.store.read_arrays(key, arrays, rows)),
            self.locate_rows(positions),
        )

    def take_rows(self, array: Array, positions: np.ndarray) -> np.ndarray:
        """Return the rows at `positions`, reading only the chunks that hold them."""
        taken = np.empty(0)
        for indices, [values] in self.iterate_rows([array], positions):
            if not len(taken):
                taken = np.empty((len(positions), *values.shape[1:]), values.dtype)
            taken[indices] = values
        return taken

    def to_dask_array(self, array: Array, positions: np.ndarray | None = None) -> dask.array.Array:
        """Open `array` lazily: the rows at `positions`, or all rows with a chunk for each block."""
        import dask.array

        if positions is None:
            chunks = [np.arange(span.start, span.stop) for span in self.spans]
        else:
            splits = range(_TAKEN_ROWS_PER_CHUNK, len(positions), _TAKEN_ROWS_PER_CHUNK)
            chunks = np.split(positions, splits)
        row_shape, take_rows = self.read_row_shape(array), dask.delayed(self.take_rows)
        return dask.array.concatenate(
            [
                dask.array.from_delayed(
                    take_rows(array, chunk), (len(chunk), *row_shape), VARIABLES[array].dtype
                )
                for chunk in chunks
                if len(chunk)
            ]
        )
