"""Data as scripts that the page can load."""

import json
from base64 import b64encode

import numpy as np


def encode_data_script(file_name: str, value: object) -> bytes:
    """Return an ASCII script that passes `value` to the page. Arrays become typed arrays."""
    text = json.dumps(value, default=_encode_binary, separators=(",", ":"))
    return f"received({json.dumps(file_name)},{text})".encode()


def _encode_binary(value: np.ndarray | bytes) -> str | dict[str, str | bytes]:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return {"type": value.dtype.name, "base64": value.tobytes()}
