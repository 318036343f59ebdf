"""The choice of search backend. No caller names an implementation."""

from .onnx_search import OnnxSearchBackend
from .search_protocol import SearchBackend

_BACKEND = OnnxSearchBackend()


def get_search_backend() -> SearchBackend:
    """Return the backend that runs every top-k search in this process."""
    return _BACKEND
