import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somvoc_dask.storage.fingerprints import make_table_key
from somvoc_dask.storage.partitioned_table import PartitionedTable
from somvoc_dask.storage.schema import Array, TableKind
from somvoc_dask.storage.tables import TableStore

VALUES = np.arange(36, dtype=np.float16).reshape(12, 3)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    store, blocks = (
        TableStore.from_location(tmp_path_factory.mktemp("store")),
        np.split(VALUES, [0, 5, 5, 11]),
    )
    keys = tuple(make_table_key(TableKind.EMBEDDINGS, index) for index in range(len(blocks)))
    for key, block in zip(keys, blocks, strict=True):
        store.write_table(key, {Array.EMBEDDING: block})
    return PartitionedTable(store, keys, tuple(map(len, blocks)))


def test_dask_array_has_one_chunk_per_non_empty_block(table):
    array = table.to_dask_array(Array.EMBEDDING)
    assert (array.chunks, array.dtype) == (((5, 6, 1), (3,)), VALUES.dtype)
    np.testing.assert_array_equal(array.compute(), VALUES)


@given(positions=st.lists(st.integers(0, len(VALUES) - 1), min_size=1).map(np.array))
def test_selected_rows_match_numpy_indexing(table, positions):
    expected = VALUES[positions]
    np.testing.assert_array_equal(table.take_rows(Array.EMBEDDING, positions), expected)
    np.testing.assert_array_equal(table.to_dask_array(Array.EMBEDDING, positions), expected)
