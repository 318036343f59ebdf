"""Matrix products on ONNX Runtime."""

from collections.abc import Callable
from functools import cache

import numpy as np

from .onnx_graph import OnnxGraph


def compute_inner_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right.T` for float32 matrices, computed on one thread.

    NumPy's BLAS leaves AVX-512 unused on some processors that have it, at half the speed.
    """
    return _create_gemm_runner()(None, {"left": left, "right": right})[0]


@cache
def _create_gemm_runner() -> Callable[..., list[np.ndarray]]:
    from .onnx_runtime import create_session

    graph = OnnxGraph("left", "right")
    return create_session(
        graph.serialise_model(graph.add_node("Gemm", "left", "right", transB=1))
    ).run
