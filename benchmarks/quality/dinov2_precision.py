"""Compare DINOv2 at its production precision with our float32 graph, and that with transformers."""

import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from somvoc_dask.features.dinov2.extraction import Dinov2Extractor
from somvoc_dask.features.dinov2.model_config import parse_config
from somvoc_dask.features.dinov2.model_files import parse_weights, read_model
from somvoc_dask.features.dinov2.network import Transformer
from somvoc_dask.images.decoding import decode_image
from somvoc_dask.images.resizing import resize_pixels
from somvoc_dask.numerics.normalisation import normalise_rows

from ..reporting import Results, Row, Table
from ..support.datasets import list_images, make_scratch_directory
from ..support.peer_scripts import add_peer_argument, build_peer_command

MODELS = {"small": "facebook/dinov2-small", "base": "facebook/dinov2-base"}
MIN_CLASS_COSINE, MAX_DIFFERENCE = 0.98, 0.01
PRECISION_TABLE = Table(
    "dinov2-precision",
    [
        "model",
        "precision",
        "minimum class cosine",
        "median class cosine",
        "minimum mean patch cosine",
    ],
    page=None,
)
REFERENCE_TABLE = Table(
    "dinov2-reference", ["model", "maximum difference from transformers"], page=None
)

type Images = Sequence[NDArray[np.uint8]]


def compute_tokens(model_name: str, precision: str, images: Images) -> NDArray[np.floating]:
    """Return an array of shape (image, token, channel), with the class token first."""
    config_json, weights_file = read_model(model_name)
    config = parse_config(config_json, model_name)
    network = Transformer(config, parse_weights(weights_file), precision)
    return np.array([np.vstack(network.compute_tokens(pixels)) for pixels in images])


def compare_precisions(images: Images) -> Iterator[Row]:
    """Yield each model's row, and assert that no class cosine is below MIN_CLASS_COSINE."""
    for model_name in MODELS.values():
        production_precision = Dinov2Extractor.from_model_name(model_name).precision
        tokens = {
            precision: normalise_rows(np.vstack(compute_tokens(model_name, precision, images)))
            for precision in {production_precision, "float32"}
        }
        cosines = (tokens[production_precision] * tokens["float32"]).sum(axis=1)
        cosines = cosines.reshape(len(images), -1)
        class_cosines, patch_cosines = cosines[:, 0], cosines[:, 1:].mean(axis=1)
        statistics = class_cosines.min(), np.median(class_cosines), patch_cosines.min()
        yield model_name, production_precision, *(f"{value:.3f}" for value in statistics)
        assert class_cosines.min() >= MIN_CLASS_COSINE


def compare_with_transformers(images: Images, peer_python: str, scratch: Path) -> Iterator[Row]:
    """Yield each model's row, and assert that its difference is below MAX_DIFFERENCE."""
    np.save(scratch / "pixels.npy", images)
    subprocess.run(build_peer_command(peer_python, "dinov2_reference", scratch), check=True)
    for size, model_name in (MODELS | {"giant": str(scratch / "giant")}).items():
        expected = np.load(scratch / f"{size}.npy")
        difference = np.abs(compute_tokens(model_name, "float32", images) - expected).max()
        yield size, f"{difference:.4f}"
        assert difference < MAX_DIFFERENCE


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a directory, of which every 500th image is used")
    parser.add_argument("--without-peer", action="store_true", help="skip what needs PyTorch")
    add_peer_argument(parser)


def run_benchmark(arguments: Namespace) -> Results:
    images = [
        resize_pixels(decode_image(path.read_bytes(), 224)[0], 252, 196)
        for path in list_images(arguments.photos)[::500]
    ]
    yield PRECISION_TABLE.with_rows(compare_precisions(images))
    if not arguments.without_peer:
        with make_scratch_directory() as scratch:
            rows = compare_with_transformers(images, arguments.peer_python, scratch)
            yield REFERENCE_TABLE.with_rows(rows)
