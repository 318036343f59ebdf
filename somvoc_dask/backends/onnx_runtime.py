"""ONNX Runtime sessions, and weight quantisation for their integer operators."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

# Errors are raised as exceptions too.
_LOG_FATAL_ONLY = 4
# Seven bits, since AVX2 adds pairs of byte products in 16 bits and would overflow with eight.
_MAX_QUANTISED_WEIGHT = 63


def create_session(model: bytes, external_tensors: Mapping[str, np.ndarray] | None = None) -> Any:
    """Return a single-threaded CPU `InferenceSession` for the serialised `model`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_FATAL_ONLY
    if external_tensors:
        # The session copies these, so the arrays need not outlive this call.
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, external_tensors.values()))
        options.add_external_initializers(list(external_tensors), values)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def quantise_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an int8 matrix and one scale per column, whose product approximates `matrix`."""
    scales = np.maximum(np.abs(matrix).max(axis=0), 1e-20) / _MAX_QUANTISED_WEIGHT
    return np.rint(matrix / scales).astype(np.int8), scales
