"""Cluster images with OpenCV's SIFT, 1,024 visual words and k-means, as a baseline.

python sift_kmeans.py PATHS.txt COUNT CATEGORIES.npy
"""

import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans


def extract_descriptors(path: str) -> np.ndarray:
    """Return the SIFT descriptors of `path`, or one row of zeros if it has no keypoint."""
    cv2.setNumThreads(1)
    _, descriptors = cv2.SIFT_create().detectAndCompute(
        cv2.imread(path, cv2.IMREAD_GRAYSCALE), None
    )
    return np.zeros((1, 128), np.float32) if descriptors is None else descriptors


def main(paths_file: str, cluster_count: str, output_file: str) -> None:
    with Pool(2) as pool:
        per_image = pool.map(
            extract_descriptors, Path(paths_file).read_text().splitlines(), chunksize=32
        )
    descriptors = np.concatenate(per_image)
    sample = descriptors[np.random.default_rng(0).permutation(len(descriptors))[:200_000]]
    codebook = MiniBatchKMeans(1024, batch_size=4096, n_init=1, random_state=0).fit(sample)
    boundaries = np.cumsum([len(block) for block in per_image])[:-1]
    words_per_image = np.split(codebook.predict(descriptors), boundaries)
    histograms = np.sqrt(
        [np.bincount(words, minlength=1024) / len(words) for words in words_per_image]
    )
    np.save(
        output_file, KMeans(int(cluster_count), n_init=1, random_state=0).fit_predict(histograms)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
