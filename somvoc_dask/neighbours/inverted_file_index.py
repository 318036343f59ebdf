"""Approximate nearest-neighbour search over vectors that are sorted by the cells of a SOM."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..som.model import SomModel
from .top_k_accumulator import TopKAccumulator

# A query probes one cell in `_CELLS_PER_PROBE`, within these limits.
_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 16, 56
_CELLS_PER_PROBE = 32

# Yields the vectors for each pair of a block's index and rows within that block.
type BlockReader = Callable[[Iterable[tuple[int, np.ndarray]]], Iterator[np.ndarray]]


@dataclass(frozen=True, eq=False)
class InvertedFileIndex:
    """The vectors of each cell are contiguous. They are read in blocks, which may divide a cell."""

    cell_sizes: np.ndarray
    # Its units are the cells. None if there is one cell, which makes the search exact.
    cell_som: SomModel | None
    block_spans: Sequence[slice]
    read_blocks: BlockReader

    def search(self, queries: np.ndarray, accumulator: TopKAccumulator) -> None:
        """Add the vectors of each query's nearest cells to `accumulator`, reading no others."""
        probes = self._select_probes(queries)
        probe_order = np.argsort(probes, axis=None, kind="stable")
        probe_counts = np.bincount(probes.ravel(), minlength=len(self.cell_sizes))
        probe_bounds, cell_ends = np.cumsum([0, *probe_counts]), np.cumsum(self.cell_sizes)

        # For each block with a probed cell: those cells, and their ranges within the block.
        segments = {}
        for block_index, span in enumerate(self.block_spans):
            starts = np.clip(cell_ends - self.cell_sizes, span.start, span.stop) - span.start
            stops = np.clip(cell_ends, span.start, span.stop) - span.start
            if len(cells := np.flatnonzero((stops > starts) & (probe_counts > 0))):
                segments[block_index] = cells, starts[cells], stops[cells]
        requests = (
            (block_index, np.concatenate(list(map(np.arange, starts, stops, strict=True))))
            for block_index, (_, starts, stops) in segments.items()
        )
        for block_index, vectors in zip(segments, self.read_blocks(requests), strict=True):
            cells, starts, stops = segments[block_index]
            cell_vectors = np.split(vectors, np.cumsum(stops - starts)[:-1])
            for cell, start, candidates in zip(cells, starts, cell_vectors, strict=True):
                cell_probes = probe_order[probe_bounds[cell] : probe_bounds[cell + 1]]
                first_position = self.block_spans[block_index].start + start
                accumulator.add_candidates(
                    candidates, first_position, cell_probes // probes.shape[1]
                )

    def _select_probes(self, queries: np.ndarray) -> np.ndarray:
        """Return the cells that each query searches, with shape (queries, probes)."""
        if self.cell_som is None:
            return np.zeros((len(queries), 1), int)
        occupied = np.flatnonzero(self.cell_sizes)
        probe_count = np.clip(len(occupied) // _CELLS_PER_PROBE, _MIN_PROBE_COUNT, _MAX_PROBE_COUNT)
        probe_count = min(int(probe_count), len(occupied))
        return occupied[self.cell_som.find_bmus_among(queries, occupied, probe_count)]
