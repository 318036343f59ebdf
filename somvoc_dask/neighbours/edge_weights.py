"""Weights of the edges of a k-NN graph."""

import numpy as np

from .top_k_accumulator import MISSING_SIMILARITY


def compute_edge_weights(similarities: np.ndarray) -> np.ndarray:
    """Return a weight in [0, 1] for each of `similarities`, whose rows are in descending order.

    The nearest neighbour has weight 1, and a missing one 0. Weights decay steeply, so that a class
    of four images is not smoothed into the unrelated images around it.
    """
    clipped = np.maximum(similarities.astype(np.float32), 1e-3)
    return (clipped / clipped[:, :1]) ** 3 * (similarities > MISSING_SIMILARITY)
