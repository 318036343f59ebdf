"""The DINOv2 extractor, and the per-process cache of its network."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import cv2
import numpy as np

from ...errors import SomvocError
from ...numerics.normalisation import normalise_rows
from ..extractor import ExtractorProfile, ImageFeatures, compute_grid_positions
from .model_config import ModelConfig, parse_config
from .model_files import (
    MODEL_FILE_NAMES,
    ModelFiles,
    hash_weights,
    parse_weights,
    read_model,
    read_model_file,
)

if TYPE_CHECKING:
    from .network import Precision, Transformer

_PATCH_COUNT = 256
_MAX_SQRT_ASPECT_RATIO = 2
# At this scale, 99.9% of the components of a unit-norm token fit in a byte.
_QUANTISATION_SCALE = 360

_DEFAULT_MODEL_HASH = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
_DEFAULT_CONFIG_HASH = ModelConfig(num_attention_heads=6).compute_hash()

# The most recently used network of this process, by cache key.
_network_cache: dict[str, Transformer] = {}
_network_cache_lock = threading.Lock()


@dataclass(frozen=True)
class Dinov2Extractor:
    """Patch tokens are the local descriptors, and the class token is the global descriptor."""

    model_hash: str
    config_hash: str
    # A directory or a hub model ID. Only the hashes determine the output.
    model_name: str

    profile: ClassVar[ExtractorProfile] = ExtractorProfile(
        input_side=224,
        seconds_per_image=0.08,
        sample_image_count=1024,
        words=1024,
        pyramid=0,
        power=1 / 2,
        words_per_descriptor=3,
        global_descriptor_weight=1.7,
        global_descriptor_gain=2,
    )

    @classmethod
    def from_model_name(cls, model_name: str) -> Dinov2Extractor:
        """Create an extractor by reading and hashing the files of `model_name`."""
        model_files = read_model(model_name)
        config_hash = parse_config(model_files[0], model_name).compute_hash()
        return cls(hash_weights(model_files), config_hash, model_name)

    @classmethod
    def from_hashes(cls, model_name: str, model_hash: str, config_hash: str) -> Dinov2Extractor:
        """Create an extractor from stored hashes, without reading the weights.

        `config_hash` is empty for a store that was written before it was recorded.
        """
        if not config_hash and model_hash == _DEFAULT_MODEL_HASH:
            config_hash = _DEFAULT_CONFIG_HASH
        elif not config_hash:
            config_json = read_model_file(model_name, MODEL_FILE_NAMES[0])
            config_hash = parse_config(config_json, model_name).compute_hash()
        return cls(model_hash, config_hash, model_name)

    @property
    def precision(self) -> Precision:
        """Only the default model is quantised: its error was measured on photos."""
        hashes = self.model_hash, self.config_hash
        is_default = hashes == (_DEFAULT_MODEL_HASH, _DEFAULT_CONFIG_HASH)
        return "mixed-int8" if is_default else "float32"

    @property
    def cache_key(self) -> str:
        return f"dinov2/1/{self.model_hash}/{self.config_hash}/{self.precision}"

    def read_model_files(self) -> ModelFiles:
        """Read config.json and the weights, and verify them against this extractor's hashes."""
        model_files = read_model(self.model_name)
        if hash_weights(model_files) != self.model_hash:
            raise SomvocError(
                f"the weights of {self.model_name} are not those that this run was made with; "
                "give `somvoc run` --features with the model to use"
            )
        if parse_config(model_files[0], self.model_name).compute_hash() != self.config_hash:
            raise SomvocError(
                f"the values in config.json of {self.model_name} are not those that this run was "
                "made with; give `somvoc run` --features with the model to use"
            )
        return model_files

    def load_model(self, model_files: ModelFiles | None = None) -> Transformer:
        """Return the cached network, or build it from `model_files` or `read_model_files()`."""
        with _network_cache_lock:
            if self.cache_key not in _network_cache:
                model_files = model_files or self.read_model_files()
                _network_cache.clear()
                _network_cache[self.cache_key] = self._build_network(model_files)
            return _network_cache[self.cache_key]

    def _build_network(self, model_files: ModelFiles) -> Transformer:
        from safetensors import SafetensorError

        from .network import Transformer

        config = parse_config(model_files[0], self.model_name)
        try:
            network = Transformer(config, parse_weights(model_files[1]), self.precision)
            # Tensor shapes that disagree with config.json fail only when the graph is run.
            tokens = network.compute_tokens(
                np.zeros((config.patch_size, config.patch_size, 3), np.uint8)
            )
        except (SafetensorError, KeyError) as error:
            raise SomvocError(
                f"the weights of {self.model_name} are damaged or of another model ({error}); "
                "download them again"
            ) from None
        # ONNX Runtime's exceptions, which include failed allocations, have no common base class.
        except Exception as error:
            reason = " ".join(str(error).split()) or type(error).__name__
            raise SomvocError(
                f"cannot run {self.model_name} ({reason}); check that its config.json matches "
                "its weights and that there is memory for three copies of them, or give "
                "--features another model"
            ) from None
        if not np.isfinite(np.vstack(tokens)).all():
            raise SomvocError(
                f"the weights of {self.model_name} give NaN or infinite outputs; "
                "give --features another model"
            )
        return network

    def extract_batch(self, images: Sequence[np.ndarray]) -> list[ImageFeatures]:
        return [self.extract_image(pixels) for pixels in images]

    def extract_image(self, pixels: np.ndarray) -> ImageFeatures:
        """Extract the features of one uint8 RGB image of shape (height, width, 3)."""
        network = self.load_model()
        # Keep the aspect ratio, so that the image is neither cropped nor padded.
        height, width = pixels.shape[:2]
        sqrt_aspect_ratio = min(
            max((width / height) ** 0.5, 1 / _MAX_SQRT_ASPECT_RATIO), _MAX_SQRT_ASPECT_RATIO
        )
        row_count = round(_PATCH_COUNT**0.5 / sqrt_aspect_ratio)
        column_count = round(_PATCH_COUNT / row_count)
        size = column_count * network.patch_size, row_count * network.patch_size
        interpolation = cv2.INTER_AREA if size[0] < width and size[1] < height else cv2.INTER_CUBIC
        resized = cv2.resize(pixels, size, interpolation=interpolation)
        class_token, patch_tokens = network.compute_tokens(resized)
        positions = compute_grid_positions(row_count, column_count)
        keypoints = np.column_stack([positions, np.ones(len(patch_tokens))])
        descriptors = np.rint(normalise_rows(patch_tokens) * _QUANTISATION_SCALE + 128).clip(0, 255)
        return ImageFeatures(
            keypoints.astype(np.float16),
            descriptors.astype(np.uint8),
            class_token.astype(np.float16),
        )
