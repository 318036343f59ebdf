"""The feature extractor interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

_DECODING_SECONDS_PER_BYTE = 1e-8


class ImageFeatures(NamedTuple):
    """The features of one image, in the stored dtypes, so that storing them changes no value.

    Attributes
    ----------
    keypoints : float16 ndarray of shape (n_keypoints, 3) or (n_keypoints, 6)
        x and y, from 0 to 1, and the keypoint's weight in the histogram. A keypoint detector adds
        the size, as a fraction of the square root of the image's area, the angle and the response.
    descriptors : uint8 ndarray of shape (n_keypoints, descriptor_length)
        The local descriptor of each keypoint.
    global_descriptor : float16 ndarray of shape (global_length,)
        A descriptor of the whole image. Its length is the same for every image, and may be 0.
    """

    keypoints: np.ndarray
    descriptors: np.ndarray
    global_descriptor: np.ndarray


@dataclass(frozen=True)
class ExtractorProfile:
    """The input size, the cost and the encoding parameters of a feature extractor.

    Attributes
    ----------
    input_side : int
        Images are decoded to at least the area of a square with this side, in pixels.
    seconds_per_image : float
        The approximate extraction time on one core, used to decide whether to start workers.
    sample_image_count : int
        The number of images on which the codebook is trained.
    words : int
        The default number of visual words.
    pyramid : int
        The default side of the spatial pyramid's grid, in cells, or 0 for no grid.
    power : float
        The default exponent of the word counts, which reduces the weight of frequent words.
    words_per_descriptor : int
        The number of nearest words to which each descriptor is assigned.
    has_quantised_search : bool
        Whether words are assigned with 8-bit products, which is faster and nearly exact.
    global_descriptor_weight : float
        The norm of the global descriptor when it is concatenated with a unit-norm histogram.
    global_descriptor_gain : float
        Multiplies that norm when a projection is fitted. The stored projection includes it, so
        tuning it does not affect the images that are added to an existing run.
    """

    input_side: int
    seconds_per_image: float
    sample_image_count: int
    words: int
    pyramid: int
    power: float
    words_per_descriptor: int
    has_quantised_search: bool = False
    global_descriptor_weight: float = 0.0
    global_descriptor_gain: float = 1.0

    def estimate_seconds(self, file_sizes: Sequence[int] | np.ndarray) -> float:
        """Estimate the time on one core to decode files and extract their features.

        Parameters
        ----------
        file_sizes : array-like of shape (n_files,)
            The size of each file, in bytes.

        Returns
        -------
        float
            The total time, in seconds.
        """
        return len(file_sizes) * self.seconds_per_image + estimate_decoding_seconds(file_sizes)


class FeatureExtractor(Protocol):
    """Computes local and global descriptors of images.

    An extractor is pickled with every task, so it must be small.
    """

    @property
    def profile(self) -> ExtractorProfile:
        """The input size, the cost and the encoding parameters."""

    @property
    def cache_key(self) -> str:
        """Identifies the output of `extract_batch`. Increment its version when that changes."""

    def extract_batch(self, images: Sequence[NDArray[np.uint8]]) -> list[ImageFeatures]:
        """Extract the features of each image.

        Parameters
        ----------
        images : sequence of uint8 ndarray of shape (height, width, 3)
            RGB images, which may differ in size.

        Returns
        -------
        list of ImageFeatures
            One item per image, in order. An item does not depend on the rest of the batch.
        """


@runtime_checkable
class ModelExtractor(FeatureExtractor, Protocol):
    """A feature extractor with model files, which the client can send to remote workers."""

    @property
    def model_hash(self) -> str:
        """The SHA-256 of the model's weights file."""

    @property
    def config_hash(self) -> str:
        """The SHA-256 of the fields of the model's configuration that affect its output."""

    def read_model_files(self) -> tuple[bytes, ...]:
        """Read the model's files, and verify them against `model_hash` and `config_hash`.

        Returns
        -------
        tuple of bytes
            The contents of the files, in the order that `load_model` expects.

        Raises
        ------
        SomvocError
            If a file is unavailable or does not match its hash.
        """

    def load_model(self, model_files: tuple[bytes, ...] | None = None) -> object:
        """Load the model into this process, unless it is already loaded.

        Parameters
        ----------
        model_files : tuple of bytes, optional
            The result of `read_model_files`. By default, this process reads the files itself.

        Returns
        -------
        object
            The loaded model, which later calls of `extract_batch` in this process use.

        Raises
        ------
        SomvocError
            If the files are unavailable or damaged, or the model cannot be run.
        """


def estimate_decoding_seconds(file_sizes: Sequence[int] | np.ndarray) -> float:
    """Estimate the time on one core to read and decode files of `file_sizes` bytes."""
    return float(np.sum(file_sizes)) * _DECODING_SECONDS_PER_BYTE


def compute_grid_positions(row_count: int, column_count: int) -> np.ndarray:
    """Return the (x, y) centres of a grid's cells, from 0 to 1, in row-major order."""
    y, x = ((np.arange(count) + 0.5) / count for count in (row_count, column_count))
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32)
