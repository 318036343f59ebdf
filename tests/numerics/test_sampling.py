from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somvoc_dask.numerics.sampling import sample_stratified_indices


@given(st.integers(1, 5000), st.data())
def test_sample_is_independent_of_partition_bounds(row_count, data):
    sample_size = data.draw(st.integers(1, row_count))
    boundaries = sorted(data.draw(st.lists(st.integers(0, row_count), max_size=6)))
    expected = sample_stratified_indices(row_count, sample_size, 1, 2, 0, row_count)
    partition_samples = [
        sample_stratified_indices(row_count, sample_size, 1, 2, start, stop)
        for start, stop in pairwise([0, *boundaries, row_count])
    ]
    assert len(set(expected)) == sample_size
    assert np.array_equal(np.concatenate(partition_samples), expected)
