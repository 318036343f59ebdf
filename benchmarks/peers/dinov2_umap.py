"""Cluster DINOv2-small's class tokens with UMAP and HDBSCAN.

It runs in the peers' environment, and does not import somvoc_dask.

    python dinov2_umap.py extract PATHS.txt TOKENS.npy
    python dinov2_umap.py cluster TOKENS.npy CATEGORIES.npy
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def load_on_white(path: str) -> Image.Image:
    """Return the image at `path` in RGB, composited on a white background."""
    image = Image.open(path).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def extract_tokens(paths_file: str, tokens_file: str) -> None:
    """Save the class token of each image that `paths_file` lists to `tokens_file`."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    paths = Path(paths_file).read_text().splitlines()
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    tokens = []
    with torch.inference_mode():
        for start in range(0, len(paths), 8):
            images = [load_on_white(path) for path in paths[start : start + 8]]
            tokens.append(model(**processor(images=images, return_tensors="pt")).pooler_output)
    np.save(tokens_file, torch.cat(tokens).numpy())


def cluster_tokens(tokens_file: str, categories_file: str) -> None:
    """Save HDBSCAN's cluster of each token, after UMAP on every core."""
    from sklearn.cluster import HDBSCAN
    from umap import UMAP

    points = UMAP(n_components=10, metric="cosine", min_dist=0).fit_transform(np.load(tokens_file))
    np.save(categories_file, HDBSCAN(min_cluster_size=10, copy=True).fit_predict(points))


if __name__ == "__main__":
    {"extract": extract_tokens, "cluster": cluster_tokens}[sys.argv[1]](*sys.argv[2:])
