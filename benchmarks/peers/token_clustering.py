"""Cluster class tokens with k-means, UMAP and EVoC, with and without the number of classes.

It runs in the peers' environment, and does not import somvoc_dask. Each job of JOBS.json names a
tokens file, a class count, a seed and an output file, which gets one array for each method.

    python token_clustering.py JOBS.json
"""

import json
import sys
from pathlib import Path

import numpy as np
from evoc import EVoC
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.preprocessing import normalize
from umap import UMAP


def cluster_tokens(tokens: np.ndarray, class_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return each method's cluster of each of `tokens`. Noise is cluster -1."""
    tokens = normalize(tokens)
    reducer = UMAP(n_components=10, metric="cosine", min_dist=0, random_state=seed)
    points = reducer.fit_transform(tokens)
    return {
        "k-means": KMeans(class_count, n_init=3, random_state=seed).fit_predict(tokens),
        "UMAP + k-means": KMeans(class_count, n_init=10, random_state=seed).fit_predict(points),
        "EVoC, given": EVoC(approx_n_clusters=class_count, random_state=seed).fit_predict(tokens),
        "UMAP + HDBSCAN": HDBSCAN(min_cluster_size=10, copy=True).fit_predict(points),
        "EVoC, inferred": EVoC(random_state=seed).fit_predict(tokens),
    }


if __name__ == "__main__":
    for job in json.loads(Path(sys.argv[1]).read_text()):
        np.savez(job["output"], **cluster_tokens(np.load(job["tokens"]), job["count"], job["seed"]))
