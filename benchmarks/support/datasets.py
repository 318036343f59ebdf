"""List, sample and load the labelled collections that the benchmarks use."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from somvoc_dask.io.source_listing import list_source

# Installed by Debian's dataset-fashion-mnist.
FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


class NamedDirectory(NamedTuple):
    """A directory, and the label of its row in a table."""

    label: str
    path: Path


def parse_named_directory(argument: str) -> NamedDirectory:
    """Parse `[LABEL=]DIRECTORY`. The default label is the directory's name."""
    label, separator, path = argument.partition("=")
    if not separator or Path(argument).exists():
        return NamedDirectory(Path(argument).name, Path(argument))
    return NamedDirectory(label, Path(path))


def list_images(directory: Path) -> list[Path]:
    """Return the absolute paths of the images under `directory`, in sorted order."""
    names = sorted(list_source(str(directory)).files)
    return [Path(directory, name).absolute() for name in names]


def get_labels(paths: Iterable[Path]) -> NDArray[np.str_]:
    """Return the class label of each of `paths`, which is its parent directory."""
    return np.array([str(path.parent) for path in paths])


def sample_class_indices(
    labels: NDArray[np.str_], class_sizes: Iterable[int | None], seed: int
) -> NDArray[np.intp]:
    """Draw a class for each of `class_sizes`, and return the sorted indices of its first images.

    A size of None selects the whole class. Sizes beyond the number of classes are ignored.
    """
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    indices = [
        np.flatnonzero(labels == label)[:size]
        for label, size in zip(classes, class_sizes, strict=False)
    ]
    return np.sort(np.concatenate(indices))


def sample_classes(
    paths: Sequence[Path], class_sizes: Iterable[int | None], seed: int
) -> list[Path]:
    """Return the members of `paths` that `sample_class_indices` selects."""
    return [paths[index] for index in sample_class_indices(get_labels(paths), class_sizes, seed)]


def get_link_path(path: Path, directory: Path) -> Path:
    """Return the path at which `link_images` links `path`."""
    # Omniglot repeats the names of its class directories in each alphabet.
    return directory.joinpath(*path.parts[-3:])


def link_images(paths: Iterable[Path], directory: Path) -> Path:
    """Link `paths` into `directory`, with one subdirectory for each class, and return it."""
    for path in paths:
        link = get_link_path(path, directory)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return directory


@contextmanager
def make_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory as a `Path`."""
    with TemporaryDirectory() as directory:
        yield Path(directory)


def load_fashion_mnist(split: str = "train") -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the images, of shape (image, 28, 28), and labels of the split "train" or "t10k"."""

    def read_idx_file(name: str, header_size: int) -> NDArray[np.uint8]:
        content = (FASHION_MNIST_DIRECTORY / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(content), np.uint8)[header_size:]

    return read_idx_file("images-idx3", 16).reshape(-1, 28, 28), read_idx_file("labels-idx1", 8)
