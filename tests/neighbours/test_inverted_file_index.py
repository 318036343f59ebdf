from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somvoc_dask.neighbours.inverted_file_index import InvertedFileIndex
from somvoc_dask.neighbours.top_k_accumulator import TopKAccumulator
from somvoc_dask.numerics.normalisation import normalise_rows


@given(st.lists(st.integers(0, 50), max_size=5))
def test_search_of_one_cell_is_exact_for_any_block_boundaries(boundaries):
    vectors = normalise_rows(np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32))
    spans = [slice(*bounds) for bounds in pairwise([0, *sorted(boundaries), 50])]

    def read_blocks(requests):
        return (vectors[spans[block_index]][rows] for block_index, rows in requests)

    queries = vectors[:6]
    accumulator = TopKAccumulator(queries, 4)
    InvertedFileIndex(np.array([50]), None, spans, read_blocks).search(queries, accumulator)
    indices, _ = accumulator.get_result()
    np.testing.assert_array_equal(indices, np.argsort(-queries @ vectors.T)[:, :4])
