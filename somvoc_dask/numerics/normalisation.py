"""Scaling vectors to unit length."""

import numpy as np


def normalise_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` as float32 with unit Euclidean norm. A zero row stays zero."""
    rows = rows.astype(np.float32, copy=False)
    return rows / np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-20)[:, None]
