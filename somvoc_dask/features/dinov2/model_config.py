"""The fields of a DINOv2 model's config.json that affect its output."""

import hashlib
import json
from dataclasses import asdict, dataclass

from ...errors import SomvocError


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are those that transformers gives to an absent field."""

    patch_size: int = 14
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    use_swiglu_ffn: bool = False
    qkv_bias: bool = True
    hidden_act: str = "gelu"

    def compute_hash(self) -> str:
        """Return a SHA-256 that is independent of the file's formatting and its other fields."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()


def parse_config(config_json: bytes, model_name: str) -> ModelConfig:
    """Parse `config_json`, or raise SomvocError if it describes an unsupported model."""
    try:
        values = json.loads(config_json)
    except ValueError:
        values = None
    model_type = values.get("model_type") if isinstance(values, dict) else None
    if model_type != "dinov2":
        raise SomvocError(
            f"{model_name} is a model of type {model_type}; give --features one of type dinov2, "
            "such as facebook/dinov2-base"
        )
    arguments = {}
    for name, default in asdict(ModelConfig()).items():
        value = arguments[name] = values.get(name, default)
        expected_type = type(default)
        if type(value) is not expected_type or (expected_type in (int, float) and not value > 0):
            raise SomvocError(
                f"config.json of {model_name} has {name}={value!r}; "
                f"expected a value such as {default!r}"
            )
    config = ModelConfig(**arguments)
    if config.hidden_act != "gelu" and not config.use_swiglu_ffn:
        raise SomvocError(
            f"config.json of {model_name} has hidden_act={config.hidden_act!r}; "
            "give --features a model with hidden_act='gelu'"
        )
    return config
