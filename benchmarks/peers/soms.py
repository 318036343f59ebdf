"""Time one fit by another library, after a small warm-up fit.

python soms.py LIBRARY ROWS.npy SIDE EPOCHS RESULT.npz
"""

import sys
import time

import numpy as np


def fit_fastersom(rows: np.ndarray, side: int, epoch_count: int) -> np.ndarray:
    from fastersom import SOM

    return SOM(side, side, epoch_count, sigma_final=0.35, random_state=0).fit(rows).weights_


def fit_somoclu(rows: np.ndarray, side: int, epoch_count: int) -> np.ndarray:
    from somoclu import Somoclu

    som = Somoclu(side, side)
    som.train(rows, epochs=max(2, epoch_count))
    return som.codebook


def fit_minisom(rows: np.ndarray, side: int, epoch_count: int) -> np.ndarray:
    from minisom import MiniSom

    som = MiniSom(side, side, rows.shape[1], sigma=side / 8, random_seed=0)
    som.random_weights_init(rows)
    som.train_random(rows, epoch_count * len(rows))
    return som.get_weights()


def fit_faiss(rows: np.ndarray, side: int, epoch_count: int) -> np.ndarray:
    from faiss import Kmeans

    k_means = Kmeans(rows.shape[1], side**2, niter=epoch_count, min_points_per_centroid=1)
    k_means.train(rows)
    return k_means.centroids


if __name__ == "__main__":
    library, rows_file, side, epoch_count, result_file = sys.argv[1:]
    fit, rows = globals()[f"fit_{library}"], np.load(rows_file)
    fit(rows[:500], 8, 2)
    start_time = time.perf_counter()
    weights = fit(rows, int(side), int(epoch_count))
    np.savez(result_file, weights=weights, seconds=time.perf_counter() - start_time)
