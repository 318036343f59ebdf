"""Seeded samples that do not depend on how the rows are partitioned."""

import numpy as np


def sample_stratified_indices(
    row_count: int, sample_size: int, seed: int, sample_index: int, start: int, stop: int
) -> np.ndarray:
    """Sample `sample_size` of `row_count` indices, and return those in [`start`, `stop`).

    One index comes from each of `sample_size` equal strata, at an offset hashed from `seed` and
    `sample_index`. So a sample spans all rows, and each partition computes its part independently.
    """
    strata = np.arange(
        start * sample_size // row_count, min(sample_size, -(-stop * sample_size // row_count) + 1)
    )
    stratum_starts, stratum_stops = (
        strata * row_count // sample_size,
        (strata + 1) * row_count // sample_size,
    )
    key = np.random.SeedSequence([seed, sample_index]).generate_state(1, np.uint64)
    hashes = (_mix_bits(strata.astype(np.uint64) + key) >> 1).astype(np.int64)
    indices = stratum_starts + hashes % (stratum_stops - stratum_starts)
    return indices[(indices >= start) & (indices < stop)]


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's output function."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
