"""DINOv2's vision transformer on ONNX Runtime, built from its published weights."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from ...backends.onnx_graph import OnnxGraph
from ...backends.onnx_runtime import create_session, quantise_columns
from .model_config import ModelConfig

# "mixed-int8" has one activation scale per tensor, so one outlier can erase the other values. Which
# layers have outliers depends on the weights: use it only for a model that was validated on photos.
type Precision = Literal["float32", "mixed-int8"]

# Measured on dinov2-small: the output is most sensitive to errors in the first MLP, and a few
# tokens have outliers at these `fc2` inputs.
_UNQUANTISED_PREFIX = "encoder.layer.0.mlp."
_PER_TOKEN_SCALE_LAYERS = {f"encoder.layer.{index}.mlp.fc2" for index in (2, 7, 9)}
# GELU is never below the negative of this, so a token divided by its scale lies in [-1, 1].
_MIN_TOKEN_SCALE = np.array([0.17], np.float32)

_PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_PIXEL_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)
# `cv2.resize` limits the number of channels.
_MAX_RESIZE_CHANNELS = 128


class Transformer:
    """The network. Patch embedding runs in NumPy, and the encoder in an ONNX Runtime session."""

    def __init__(
        self, config: ModelConfig, weights: Mapping[str, np.ndarray], precision: Precision
    ) -> None:
        builder = _EncoderBuilder(config, weights, precision)
        self._session = create_session(builder.build_model(), builder.graph.external_tensors)
        self.patch_size = config.patch_size
        # Broadcasting over three channels would be several times slower.
        self._patch_mean = np.tile(_PIXEL_MEAN, self.patch_size**2)
        kernel = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        self._projection = (kernel / _PIXEL_STD[:, None]).reshape(-1, kernel.shape[3])
        position_embeddings = weights["embeddings.position_embeddings"][0]
        class_position, patch_positions = np.split(position_embeddings, [1])
        self._class_token = class_position + weights["embeddings.cls_token"][0]
        patch_positions = patch_positions + weights["embeddings.patch_embeddings.projection.bias"]
        grid_side = round(len(patch_positions) ** 0.5)
        self._position_grid = patch_positions.reshape(grid_side, grid_side, -1)
        self._get_position_embeddings = lru_cache(64)(self._interpolate_position_embeddings)

    def compute_tokens(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class token, (n_channels,), and the patch tokens, (n_patches, n_channels).

        `pixels` is an RGB array whose height and width are multiples of `patch_size`.
        """
        row_count, column_count = (side // self.patch_size for side in pixels.shape[:2])
        patch_grid = pixels.reshape(row_count, self.patch_size, column_count, -1).swapaxes(1, 2)
        patches = patch_grid.reshape(row_count * column_count, -1)
        embeddings = (patches - self._patch_mean) @ self._projection
        positions = self._get_position_embeddings(row_count, column_count)
        input_tokens = np.vstack([self._class_token, embeddings + positions])
        class_output, token_outputs = self._session.run(None, {"tokens": input_tokens[None]})
        return class_output[0, 0], token_outputs[0, 1:]

    def _interpolate_position_embeddings(self, row_count: int, column_count: int) -> np.ndarray:
        chunk_count = -(-self._position_grid.shape[2] // _MAX_RESIZE_CHANNELS)
        resized_chunks = [
            cv2.resize(chunk, (column_count, row_count), interpolation=cv2.INTER_CUBIC)
            for chunk in np.array_split(self._position_grid, chunk_count, axis=2)
        ]
        return np.dstack(resized_chunks).reshape(row_count * column_count, -1)


class _EncoderBuilder:
    """Builds the encoder's ONNX graph. The `_add_*` methods take and return tensor names."""

    def __init__(
        self, config: ModelConfig, weights: Mapping[str, np.ndarray], precision: Precision
    ) -> None:
        self._config, self._weights, self._precision = config, weights, precision
        self.graph = OnnxGraph("tokens")

    def build_model(self) -> bytes:
        """Serialise a model that outputs the final class token and the penultimate tokens."""
        tokens = "tokens"
        *layers, last_layer = (
            f"encoder.layer.{index}" for index in range(self._config.num_hidden_layers)
        )
        for layer in layers:
            tokens = self._add_encoder_layer(tokens, tokens, layer)
        class_token = self.graph.add_node("Slice", tokens, *np.array([[0], [1], [1]], np.int64))
        outputs = self._add_encoder_layer(class_token, tokens, last_layer), tokens
        return self.graph.serialise_model(
            *(self._add_layer_norm(output, "layernorm") for output in outputs)
        )

    def _add_encoder_layer(self, tokens: str, context: str, layer: str) -> str:
        """Add a layer in which `tokens` attend to `context`."""
        tokens = self.graph.add_node("Add", tokens, self._add_attention(tokens, context, layer))
        return self.graph.add_node("Add", tokens, self._add_mlp(tokens, layer))

    def _add_attention(self, tokens: str, context: str, layer: str) -> str:
        names = [f"{layer}.attention.attention.{name}" for name in ("query", "key", "value")]
        normalised = self._add_layer_norm(context, f"{layer}.norm1")
        if tokens == context and self._is_quantised(names[0]):
            # One product quantises the activations once instead of three times.
            matrix, bias = map(np.concatenate, zip(*map(self._get_parameters, names), strict=True))
            product = self.graph.add_node(
                ".DynamicQuantizeMatMul", normalised, *quantise_columns(matrix.T), "", bias
            )
            projections = self._split_channels(product, len(bias), 3)
        else:
            queries = (
                normalised if tokens == context else self._add_layer_norm(tokens, f"{layer}.norm1")
            )
            inputs = queries, normalised, normalised
            projections = list(map(self._add_linear, inputs, names, strict=True))
        head_count = self._config.num_attention_heads
        output = self.graph.add_node(".MultiHeadAttention", *projections, num_heads=head_count)
        return self._add_linear(output, f"{layer}.attention.output.dense", f"{layer}.layer_scale1")

    def _add_mlp(self, tokens: str, layer: str) -> str:
        add, layer_scale = self.graph.add_node, f"{layer}.layer_scale2"
        normalised = self._add_layer_norm(tokens, f"{layer}.norm2")
        if not self._config.use_swiglu_ffn:
            # The tanh approximation's error is far below that of quantisation.
            gelu = ".FastGelu" if self._is_quantised(f"{layer}.mlp.fc2") else ".Gelu"
            hidden = add(gelu, self._add_linear(normalised, f"{layer}.mlp.fc1"))
            return self._add_linear(hidden, f"{layer}.mlp.fc2", layer_scale)
        projection = self._add_linear(normalised, f"{layer}.mlp.weights_in")
        channel_count = len(self._weights[f"{layer}.mlp.weights_in.bias"])
        gate, value = self._split_channels(projection, channel_count, 2)
        hidden = add("Mul", add(".QuickGelu", gate, alpha=1.0), value)
        return self._add_linear(hidden, f"{layer}.mlp.weights_out", layer_scale)

    def _add_layer_norm(self, tokens: str, name: str) -> str:
        scale, bias = (self._weights[f"{name}.{parameter}"] for parameter in ("weight", "bias"))
        epsilon = self._config.layer_norm_eps
        return self.graph.add_node("LayerNormalization", tokens, scale, bias, epsilon=epsilon)

    def _split_channels(self, tokens: str, channel_count: int, part_count: int) -> list[str]:
        size = channel_count // part_count
        return [
            self.graph.add_node(
                "Slice", tokens, *np.array([[start], [start + size], [2]], np.int64)
            )
            for start in range(0, channel_count, size)
        ]

    def _get_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix and the bias of the linear layer `name`."""
        matrix = self._weights[f"{name}.weight"]
        if name.endswith(("query", "key", "value")) and not self._config.qkv_bias:
            return matrix, np.zeros(len(matrix), np.float32)
        return matrix, self._weights[f"{name}.bias"]

    def _is_quantised(self, name: str) -> bool:
        return self._precision == "mixed-int8" and not name.startswith(_UNQUANTISED_PREFIX)

    def _add_linear(self, tokens: str, name: str, layer_scale: str = "") -> str:
        """Add the linear layer `name`, followed by the LayerScale `layer_scale` if one is named."""
        add, (matrix, bias) = self.graph.add_node, self._get_parameters(name)
        factors = self._weights[f"{layer_scale}.lambda1"] if layer_scale else None
        if not self._is_quantised(name):
            # Transposing and scaling in the graph avoids a copy of each matrix.
            product = add(".FusedMatMul", tokens, self.graph.add_external_tensor(matrix), transB=1)
            output = add("Add", product, bias)
            return output if factors is None else add("Mul", output, factors)
        if factors is not None:
            matrix, bias = matrix * factors[:, None], bias * factors
        quantised_weights = quantise_columns(matrix.T)
        if name not in _PER_TOKEN_SCALE_LAYERS:
            return add(".DynamicQuantizeMatMul", tokens, *quantised_weights, "", bias)
        token_scales = add("Max", add("ReduceMax", tokens, axes=(2,)), _MIN_TOKEN_SCALE)
        scaled_tokens = add("Mul", tokens, add("Reciprocal", token_scales))
        product = add(".DynamicQuantizeMatMul", scaled_tokens, *quantised_weights)
        return add("Add", add("Mul", product, token_scales), bias)
