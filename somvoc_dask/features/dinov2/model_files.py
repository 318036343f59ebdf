"""Reading of a model's files from a directory, the Hugging Face cache or the hub."""

import hashlib
import os
from pathlib import Path

import numpy as np

from ...errors import SomvocError

MODEL_FILE_NAMES = "config.json", "model.safetensors"
# The contents of those files.
type ModelFiles = tuple[bytes, ...]

_FLOAT_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
# transformers saves the backbone of a fine-tuned classifier under this prefix.
_BACKBONE_PREFIX = "dinov2."


def read_model(model_name: str) -> ModelFiles:
    """Read the files of `model_name`: an absolute directory path or a Hugging Face model ID."""
    return tuple(read_model_file(model_name, file_name) for file_name in MODEL_FILE_NAMES)


def read_model_file(model_name: str, file_name: str) -> bytes:
    """Read one of MODEL_FILE_NAMES, or raise SomvocError if it is unavailable."""
    path = (
        Path(model_name, file_name)
        if os.path.isabs(model_name)
        else _fetch_from_hub(model_name, file_name)
    )
    try:
        return path.read_bytes()
    except OSError as error:
        raise SomvocError(
            f"cannot read {error.filename} ({error.strerror}); "
            f"give --features a directory with {' and '.join(MODEL_FILE_NAMES)}"
        ) from None


def hash_weights(model_files: ModelFiles) -> str:
    """Return the SHA-256 of model.safetensors, which equals the hash that the hub shows."""
    return hashlib.sha256(model_files[1]).hexdigest()


def parse_weights(safetensors_file: bytes) -> dict[str, np.ndarray]:
    """Return the floating-point tensors, converted to float32, by name."""
    from safetensors import deserialize

    weights, tensors = {}, deserialize(safetensors_file)
    while tensors:
        name, tensor = tensors.pop()
        if tensor["dtype"] == "BF16":
            # NumPy has no bfloat16, which is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _FLOAT_DTYPES:
            values = np.frombuffer(tensor["data"], _FLOAT_DTYPES[tensor["dtype"]])
        else:
            continue
        values = values.astype(np.float32, copy=False).reshape(tensor["shape"])
        weights[name.removeprefix(_BACKBONE_PREFIX)] = values
    return weights


def _fetch_from_hub(model_name: str, file_name: str) -> Path:
    """Return the path in the Hugging Face cache, after a download if that is necessary."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub

    if isinstance(cached_path := hub.try_to_load_from_cache(model_name, file_name), str):
        return Path(cached_path)
    try:
        # Fail fast without a network: `hf_hub_download` would retry many times.
        hub.get_hf_file_metadata(hub.hf_hub_url(model_name, file_name), timeout=5)
        return Path(hub.hf_hub_download(model_name, file_name))
    # The hub's HTTP library has its own exceptions, and differs between versions of the client.
    except Exception as error:
        raise SomvocError(
            f"cannot download {model_name} from the Hugging Face hub ({type(error).__name__}); "
            "check the name and the network, give --features a directory that contains the model, "
            "or use --features dense, which needs no download"
        ) from None
