"""Write labelled collections as tar shards. Shards that already exist are reused."""

import io
import tarfile
from collections.abc import Iterable, Sequence
from math import ceil
from multiprocessing import Pool
from pathlib import Path

import cv2

from somvoc_dask.images.generate import get_image_name, render_jpeg

from ..support.datasets import load_fashion_mnist

MIN_SHARD_COUNT, MAX_SHARD_SIZE = 4, 5000

# The name and the content of a file in a shard.
type Member = tuple[str, bytes]


def write_generated_shards(parent: Path, image_count: int, class_count: int, seed: int = 0) -> Path:
    """Write generated images into a subdirectory of `parent`, and return that subdirectory."""
    directory = parent / f"generated-{image_count}-{class_count}-{seed}"
    tasks = [(directory, indices, class_count, seed) for indices in _split_indices(image_count)]
    with Pool() as pool:
        pool.starmap(_render_shard, tasks)
    return directory


def write_omniglot_shards(parent: Path, archive_file: Path) -> Path:
    """Repack the PNG files of `archive_file` into a subdirectory of `parent`, and return it."""
    with tarfile.open(archive_file) as archive:
        members = [
            (member.name, archive.extractfile(member).read())
            for member in archive
            if member.name.endswith(".png")
        ]
    return _write_shards(parent / "Omniglot", members)


def write_fashion_mnist_shards(parent: Path) -> Path:
    """Write both splits of Fashion-MNIST into a subdirectory of `parent`, and return it."""
    examples = (
        example
        for split in ("train", "t10k")
        for example in zip(*load_fashion_mnist(split), strict=True)
    )
    members = [
        (f"{label}/{index}.png", cv2.imencode(".png", pixels)[1].tobytes())
        for index, (pixels, label) in enumerate(examples)
    ]
    return _write_shards(parent / "Fashion-MNIST", members)


def _split_indices(image_count: int) -> list[range]:
    shard_size = min(MAX_SHARD_SIZE, ceil(image_count / MIN_SHARD_COUNT))
    starts = range(0, image_count, shard_size)
    return [range(start, min(image_count, start + shard_size)) for start in starts]


def _render_shard(directory: Path, indices: range, class_count: int, seed: int) -> None:
    members = (
        (get_image_name(index, class_count), render_jpeg(index, class_count, seed))
        for index in indices
    )
    _write_shard(directory, indices.start, members)


def _write_shards(directory: Path, members: Sequence[Member]) -> Path:
    for indices in _split_indices(len(members)):
        _write_shard(directory, indices.start, members[indices.start : indices.stop])
    return directory


def _write_shard(directory: Path, first_index: int, members: Iterable[Member]) -> None:
    shard_file, temporary_file = directory / f"{first_index:09}.tar", directory / f"._{first_index}"
    if shard_file.exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(temporary_file, "w") as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    temporary_file.rename(shard_file)
